import asyncio
import contextvars
import json
import re
import subprocess
import sys
from pathlib import Path

import loopkit_otel
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import loopkit

SECRET = "hunter2-correct-horse"
ERROR = trace.StatusCode.ERROR


class Spans(SpanProcessor):
    def __init__(self):
        self.started, self.exporter, self.provider = 0, InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(self)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    def on_start(self, span, parent_context=None):
        self.started += 1

    @property
    def all(self):
        return self.exporter.get_finished_spans()

    def lines(self):
        """Give each span's name after those of its ancestors, sorted."""
        by_id = {it.context.span_id: it for it in self.all}

        def line(span):
            return f"{line(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(line, self.all))

    def statuses(self):
        return [(it.name, it.attributes["loopkit.status"]) for it in self.all]

    def errors(self):
        return [it.name for it in self.all if it.status.status_code is ERROR or it.events]


@pytest.fixture(autouse=True)
def spans(monkeypatch, tmp_path, caplog):
    """`set_tracer_provider` cannot be undone, and would have all later tests record spans."""
    found = Spans()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", found.provider)
    yield found
    assert found.started == len(found.all)
    assert [it for it in caplog.get_records("call") if it.name.startswith("opentelemetry")] == []


def span(name):
    return trace.get_tracer("test").start_as_current_span(name)


def written(**keys):
    Path("p.yaml").write_text(json.dumps(keys))
    return "p.yaml"


def pipeline(action="echo", vars=None, **keys):
    keys = {"params": {"output": "hello"}, **keys} if action == "echo" else keys
    return written(vars=vars or {}, steps=[{"name": "s", "action": action, **keys}])


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Gate:
    def __init__(self):
        self.arrivals, self.open = asyncio.Queue(), asyncio.Event()

    @loopkit.action("gate")
    async def gate(self):
        self.arrivals.put_nowait(None)
        await self.open.wait()


def test_the_readmes_example_prints_what_it_shows():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    Path("traced.py").write_text(re.search(r"```python\n(.*?)```", readme, re.S)[1])
    assert python("traced.py") == re.search(r"\$ python traced.py\n(.*?)```", readme, re.S)[1]


def test_without_tracing_it_imports_nothing_and_adds_no_hook():
    code = """
import sys, loopkit
loopkit.map(abs, [1])
plugin = sys.modules["loopkit_otel"]
print(plugin.loopkit_listeners(), plugin.loopkit_middleware(), "opentelemetry" in sys.modules)
"""
    assert python("-c", code) == "None None False\n"


def test_the_command_is_traced_by_a_plugin_of_the_project():
    Path("loopkit.toml").write_text('plugins = ["tracing.py"]')
    Path("tracing.py").write_text("""
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + "\\n")
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
""")
    Path("p.yaml").write_text("steps: [{name: s, params: {output: hello}}]")
    printed = python(Path(sys.executable).with_name("loopkit"), "run", "p.yaml")
    assert printed == "hello\nattempt s\nrun p\n"


@pytest.mark.parametrize("provider", [None, trace.NoOpTracerProvider()])
def test_without_a_global_provider_the_callers_span_stays_current(spans, monkeypatch, provider):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    with spans.provider.get_tracer("test").start_as_current_span("caller") as own:
        assert loopkit.map(lambda _: trace.get_current_span() is own, [1]) == [True]
    assert spans.lines() == ["caller"]


async def test_a_provider_may_be_set_once_the_runtime_is_in_use(spans, monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    async with loopkit.Runtime() as runtime:
        await runtime.run(pipeline())
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", spans.provider)
        await runtime.run(pipeline())
    assert spans.lines() == ["run p", "run p > attempt s"]


def test_a_run_that_is_not_sampled_keeps_its_results_and_errors(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", TracerProvider(sampler=ALWAYS_OFF))
    assert loopkit.map(abs, [-1]) == [1]
    with pytest.raises(loopkit.RunFailed, match="TypeError"):
        loopkit.map(abs, ["text"])


@pytest.mark.parametrize("plugins", [[], ["loopkit_otel"], [loopkit_otel]])
def test_a_run_and_its_attempt_have_one_span_each(spans, plugins):
    with span("caller"):
        loopkit.run(pipeline(), run_id="june", plugins=plugins)
    assert spans.lines() == ["caller", "caller > run p", "caller > run p > attempt s"]
    both = {"loopkit.run_id": "june", "loopkit.status": "success"}
    own = {"loopkit.step": "s", "loopkit.action": "echo", "loopkit.attempt": 1}
    assert [dict(it.attributes) for it in spans.all[:2]] == [
        {**both, "loopkit.path": ".s", **own},
        {**both, "loopkit.path": "", "loopkit.pipeline": "p"},
    ]
    assert spans.errors() == []


async def test_each_way_to_start_a_run_puts_it_under_its_caller(spans):
    async with loopkit.Runtime() as runtime:
        with span("run") as own:
            await runtime.run(pipeline())
            assert trace.get_current_span() is own
        with span("start"):
            handle = await runtime.start(pipeline())
        await handle.result()
        with span("map") as own:
            async with runtime.map(abs, [1]) as rows:
                async for _ in rows:
                    assert trace.get_current_span() is own
    assert [it for it in spans.lines() if "attempt" in it] == [
        "map > run map > attempt map",
        "run > run p > attempt s",
        "start > run p > attempt s",
    ]


def test_children_stand_under_their_parent_and_not_under_each_other(spans):
    Path("child.yaml").write_text("steps: [{name: inner, params: {output: hi}}]")
    three = {"start": 1, "end": 3, "pipeline": "child.yaml"}
    steps = [
        {"name": "one", "action": "pipeline.run", "params": {"pipeline": "child.yaml"}},
        {"name": "many", "action": "loop.range", "params": three, "parallel": 2},
        {"name": "after", "params": {"output": "hi"}},
    ]
    assert loopkit.run(written(steps=steps)).status == "success"
    assert spans.lines() == [
        "run p",
        "run p > attempt after",
        "run p > attempt many",
        "run p > attempt one",
        "run p > attempt one > run child",
        "run p > attempt one > run child > attempt inner",
        *["run p > run child"] * 3,
        *["run p > run child > attempt inner"] * 3,
    ]


@pytest.mark.parametrize(
    ("kind", "wait", "place"),
    [("async def", "await", ""), ("def", "", ""), ("def", "", ", in_='process'")],
    ids=["async", "thread", "process"],
)
def test_a_step_stands_under_the_attempt_that_calls_it(
    spans, monkeypatch, tmp_path, kind, wait, place
):
    Path("traced_steps.py").write_text(f"""
import loopkit

@loopkit.step
{kind} inner(n):
    return n

@loopkit.step
{kind} outer(n):
    return {wait} inner(n)

{kind} work(n):
    return {wait} outer(n)

def main():
    return loopkit.map(work, [1, 2], parallel=2{place})
""")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert __import__("traced_steps").main() == [1, 2]
    finally:
        del sys.modules["traced_steps"]
    assert spans.lines() == [
        "run map",
        *["run map > attempt map"] * 2,
        *["run map > attempt map > attempt outer"] * 2,
        *["run map > attempt map > attempt outer > attempt inner"] * 2,
    ]
    assert len({it.parent.span_id for it in spans.all if it.name == "attempt inner"}) == 2


def test_a_span_of_the_functions_own_stands_under_its_attempt(spans):
    @loopkit.step
    def inner():
        pass

    def work(_):
        with span("own"):
            inner()

    loopkit.map(work, [1])
    assert spans.lines()[-1] == "run map > attempt map > own > attempt inner"


def test_a_failure_is_recorded_with_its_secrets_masked(spans):
    @loopkit.action("login")
    def login(token):
        try:
            raise KeyError(token)
        except KeyError as error:
            raise ValueError(f"bad token {token}") from error

    secrets, params = {"token": {"secret": True}}, {"token": "{{ token }}"}
    given = pipeline("login", secrets, params=params, retries=1, retry_delay=0)
    loopkit.run(given, vars={"token": SECRET}, plugins=[login])
    first, second, run = spans.all
    assert [it.attributes["loopkit.attempt"] for it in (first, second)] == [1, 2]
    for it in spans.all:
        assert (it.status.status_code, it.attributes["loopkit.status"]) == (ERROR, "failure")
        assert [event.name for event in it.events] == ["exception"]
        assert "bad token ***" in it.status.description
        assert SECRET not in it.to_json()
    event = first.events[0].attributes
    assert (event["exception.type"], event["exception.message"]) == ("ValueError", "bad token ***")
    assert "KeyError: '***'" in event["exception.stacktrace"]
    assert run.events[0].attributes["exception.message"] == run.status.description


def test_a_secret_of_many_lines_is_masked_in_a_group_of_exceptions(spans):
    def work(_, ctx):
        ctx.add_secret(key := f"first-{SECRET}\nsecond-{SECRET}")
        raise ExceptionGroup("all failed", [ValueError(key)])

    with pytest.raises(loopkit.RunFailed):
        loopkit.map(work, [1])
    assert spans.errors() == ["attempt map", "run map"]
    assert all(SECRET not in it.to_json() for it in spans.all)


def test_no_span_holds_an_item_an_argument_or_a_result(spans):
    @loopkit.step
    def shout(text):
        return text.upper()

    def work(text):
        return shout(text)

    loopkit.map(work, ["private"], key=str, run_id="june")
    assert len(spans.all) == 3 and all("private" not in it.to_json().lower() for it in spans.all)


def test_an_exit_is_a_failure(spans):
    with pytest.raises(loopkit.RunFailed):
        loopkit.map(sys.exit, [3])
    assert spans.errors() == ["attempt map", "run map"]


async def test_a_timeout_is_an_error_of_the_run(spans):
    async with loopkit.Runtime(plugins=[Gate()]) as runtime:
        await runtime.run(pipeline("gate", timeout=0.01))
    assert spans.statuses() == [("attempt s", "stopped"), ("run p", "failure")]
    assert spans.errors() == ["run p"]


async def test_a_cancellation_is_no_error(spans):
    async with loopkit.Runtime(plugins=[gate := Gate()]) as runtime:
        handle = await runtime.start(pipeline("gate"))
        await gate.arrivals.get()
        await handle.cancel()
    assert spans.statuses() == [("attempt s", "stopped"), ("run p", "cancelled")]
    assert spans.errors() == []


async def test_a_suspension_is_no_error_and_the_resume_has_its_own_span(spans):
    gate = Gate()

    @loopkit.step
    async def first():
        await gate.gate()

    @loopkit.step
    async def second():
        pass

    @loopkit.action("work")
    async def work():
        await first()
        await second()

    async with loopkit.Runtime(plugins=[work], state_dir="state") as runtime:
        handle = await runtime.start(pipeline("work"))
        await gate.arrivals.get()
        asyncio.get_running_loop().call_soon(gate.open.set)
        await handle.suspend()
        assert spans.statuses()[1:] == [("attempt s", "stopped"), ("run p", "suspended")]
        with span("resume"):
            await runtime.resume(handle.id)
    assert spans.errors() == []
    assert spans.lines() == [
        "resume",
        "resume > run p",
        "resume > run p > attempt s",
        "resume > run p > attempt s > attempt second",
        "run p",
        "run p > attempt s",
        "run p > attempt s > attempt first",
    ]


async def test_two_runtimes_may_have_runs_of_one_id(spans):
    gate = Gate()
    async with loopkit.Runtime(plugins=[gate]) as one, loopkit.Runtime(plugins=[gate]) as two:
        handles = []
        for name, runtime in [("one", one), ("two", two)]:
            with span(name):
                handles.append(await runtime.start(pipeline("gate"), run_id="same"))
            await gate.arrivals.get()
        await handles[0].cancel()
        gate.open.set()
        await handles[1].result()
    names = {it.context.trace_id: it.name for it in spans.all[:2]}
    ends = [(names[it.context.trace_id], it.attributes["loopkit.status"]) for it in spans.all[2:]]
    assert ends == [("one", "stopped"), ("one", "cancelled"), *[("two", "success")] * 2]


def test_a_run_within_an_attempt_may_have_the_outer_runs_id(spans):
    @loopkit.action("nest")
    def nest():
        loopkit.run(pipeline(), run_id="same")

    loopkit.run(pipeline("nest"), run_id="same", plugins=[nest])
    assert spans.lines()[-1] == "run p > attempt s > run p > attempt s"


def test_a_refused_run_has_no_span(spans):
    with pytest.raises(loopkit.PipelineError, match="no_such_action"):
        loopkit.run(pipeline("no_such_action"))
    assert spans.started == 0


def test_an_attempt_that_is_closed_in_another_context_ends_quietly(spans):
    listeners, middleware = loopkit_otel.loopkit_listeners(), loopkit_otel.loopkit_middleware()
    work = middleware(loopkit.Attempt("id", ".s", "s", "a", 1, str), lambda _: asyncio.sleep(0))
    own = contextvars.copy_context()
    own.run(listeners[loopkit.RunStarted], loopkit.RunStarted("id", "p", None))
    own.run(work.send, None)
    work.close()
    ended = loopkit.RunFinished("id", "p", None, "cancelled", None, 0)
    own.run(listeners[loopkit.RunFinished], ended)
    assert spans.statuses() == [("attempt s", "stopped"), ("run p", "cancelled")]
