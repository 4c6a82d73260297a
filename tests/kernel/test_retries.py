"""Which failures are tried again, when, and what is said of them."""

import asyncio
import threading

import pytest

import loopkit


@pytest.fixture
def answers(project, clock):
    """The answers that the action `ask` has yet to give."""
    left = []

    @loopkit.action("ask")
    async def ask():
        return left.pop(0)

    project.plugins.append(ask)
    return left


@pytest.mark.parametrize(
    ("bad", "use"),
    [
        ("Sure!", "{params: {output: '{{ steps.a.data | from_json }}'}}"),
        ("{}", "{condition: (steps.a.data | from_json).n > 1}"),
        ("Sure!", "{params: {output: '${ JSON.parse(steps.a.data) }'}}"),
        ("Sure!", "{action: vars.set, params: {answer__ref: steps.a.data}}"),
        ("{\"n\": \"x\"}", "{action: sleep, params: {seconds__ref: (steps.a.data | from_json).n}}"),
    ],
)  # fmt: skip
async def test_an_expression_that_fails_on_data_is_retried(project, answers, bad, use):
    answers += [bad, '{"n": 2}']
    result = await project.run(f"""
        vars: {{answer: {{type: dict}}}}
        steps: [{{retries: 1, steps: [{{name: a, action: ask}}, {use}]}}]
    """)
    assert (result.error, answers) == (None, [])


@pytest.mark.parametrize("slip", ["outptu | length", "'${ outptu.length }'"])
async def test_an_unknown_name_is_not_retried(project, answers, slip):
    answers += ["a", "b"]
    result = await project.run(f"steps: [{{action: ask, retries: 1, fail_when: {slip}}}]")
    assert ("outptu" in result.error, answers) == (True, ["b"])


@pytest.mark.parametrize("fail_when", ["true", "output | from_json"])
async def test_the_log_has_both_ends_of_what_fail_when_refused(project, answers, fail_when):
    answers.append(f"start{'x' * 100_000}end")
    await project.run(f"steps: [{{action: ask, fail_when: {fail_when}}}]")
    [line] = project.logged("debug")
    assert ": startx" in line and line.endswith("xend") and len(line) < 66_000
    assert "xend" in project.cli("logs").stdout


async def test_the_log_has_the_rows_of_a_table_that_fail_when_refused(project):
    await project.run("steps: [{action: sql.query, params: {query: select 7 n}, fail_when: true}]")
    assert project.logged("debug")[0].endswith('[{"n": 7}]')


async def test_a_retry_names_its_item_and_counts_in_the_progress(project, probe, clock):
    run = asyncio.create_task(
        project.run("""
            steps:
              - name: tenants
                loop: [acme, globex]
                parallel: 2
                steps:
                  - &a {level: 1, action: probe, params: {fails: 1}, retries: 1, retry_delay: 120}
                  - {<<: *a, name: b}
        """)
    )
    await asyncio.sleep(60)
    [progress] = [it.progress for it in project.events if isinstance(it, loopkit.LoopStarted)]
    assert progress.retrying == 2
    await run
    assert progress.retrying == 0
    line = "'b' in item 2 of 'tenants' (globex) failed attempt 1 of 2, and is tried again in 120 s"
    assert f"{line}: RuntimeError: no None" in project.logged("info")


@pytest.mark.parametrize(
    "step",
    ["action: slow, timeout: 5", "loop: [1], steps: [{action: slow, timeout: 5}]"],
)
@pytest.mark.parametrize("ends", [True, False])
async def test_no_retry_starts_while_the_timed_out_thread_runs(project, monkeypatch, step, ends):
    loop, skipped = asyncio.get_running_loop(), 0
    real_time, calls = loop.time, []
    has_started, may_end = asyncio.Event(), threading.Event()
    monkeypatch.setattr(loop, "time", lambda: real_time() + skipped)

    @loopkit.action("slow")
    def slow(ctx):
        calls.append("start")
        loop.call_soon_threadsafe(has_started.set)
        may_end.wait()
        calls.append("end")

    async def skip(seconds):
        nonlocal skipped
        for _ in range(seconds):
            skipped += 1
            for _ in range(10):
                await asyncio.sleep(0)

    project.plugins.append(slow)
    run = asyncio.create_task(project.run(f"steps: [{{{step}, retries: 1, retry_delay: 0}}]"))
    await has_started.wait()
    await skip(9)
    assert calls == ["start"]
    if ends:
        may_end.set()
        assert ((await run).error, calls) == (None, ["start", "end"] * 2)
    else:
        await skip(9)
        assert ("its thread was still running" in (await run).error, calls) == (True, ["start"])
        may_end.set()


async def test_a_dry_run_lists_a_wide_loop_whose_keys_are_not_known_yet(project):
    project.write(
        "p.yaml",
        """
        steps:
          - {name: t, action: shell.run, params: {command: echo 5}}
          - loop: [a, b]
            parallel: 2
            timeout: "{{ steps.t.data }}"
            steps: [{action: sleep, params: {seconds: 1}}]
          - {loop: [a, b], parallel: 2, key: steps.t.data, action: sleep, params: {seconds: 2}}
        """,
    )
    done = project.cli("run", "p.yaml", "--dry-run")
    assert (done.returncode, done.stdout.count("would run sleep seconds=1")) == (0, 2)
    assert "would run 'step_3', which needs" in done.stdout


async def test_an_item_keeps_its_idempotency_key_though_a_retry_meets_it_in_another_order(
    project, probe
):
    result = await project.run("""
        steps:
          - retries: 1
            steps:
              - name: l
                loop__ref: "['a', 'b', 'c'] if iteration.attempt == 1 else ['b', 'a']"
                action: probe
                params: {value__ref: item}
              - {action: fail, condition: iteration.attempt == 1}
    """)
    assert probe.keys[3:] == [probe.keys[1], probe.keys[0]]
    assert [row["item"] for row in result.steps["l"].data] == probe.calls[3:] == ["b", "a"]
