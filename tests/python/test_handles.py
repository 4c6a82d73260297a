"""Runs that go on by themselves: handles, labels, and what outlives a runtime."""

import asyncio
import dataclasses
import gc
import uuid
import weakref
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import pytest

import loopkit

SLOW = {"steps": [{"name": "nap", "action": "sleep", "params": {"seconds": 600}}]}


class Work:
    """Takes a second for an item."""

    def __init__(self):
        self.paid = []

    async def __call__(self, item):
        self.paid.append(item)
        await asyncio.sleep(1)
        return item


@pytest.fixture
def work(clock):
    return Work()


def runtime_of(project, **options):
    return loopkit.Runtime(state_dir=project.state, on_event=project.events.append, **options)


def outputs(result):
    return [row["output"] for row in result.steps["map"].data]


async def test_a_handle_shows_a_run_and_changes_its_pace(project, work, clock):
    async with project.runtime() as runtime:
        handle = await runtime.start(work, items=iter(range(21)))
        assert [run.status for run in await runtime.runs()] == ["running"]
        await asyncio.sleep(1.5)
        assert (handle.progress.total, handle.progress.succeeded) == (21, 1)
        assert runtime.handle(handle.id) is handle
        with pytest.raises(loopkit.InvalidError, match="parallel"):
            handle.adjust(parallel=0)
        handle.adjust(parallel=20)
        assert (outputs(await handle.result()), clock()) == ([*range(21)], 2.5)
        with pytest.raises(loopkit.InvalidError, match="not running"):
            handle.adjust(rate="1/s")
        ended = runtime.handle(handle.id)
        assert (ended.progress.succeeded, ended.progress.finished) == (21, True)
        assert [event.status async for event in ended.events()] == ["success"]
        assert (await ended.cancel()).status == "success"


async def test_giving_up_on_a_result_leaves_the_run_running(project, clock):
    async with project.runtime() as runtime:
        handle = await runtime.start(SLOW)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle.result(), 1)
        assert (await handle.result()).status == "success"


async def test_each_reader_gets_all_events_with_their_paths_and_times(project, work):
    async def read(handle):
        return [event async for event in handle.events()]

    async with project.runtime() as runtime:
        handle = await runtime.start(work, items=["a", "b"])
        first, second = await asyncio.gather(read(handle), read(handle))
    assert first == second == project.events
    assert [event.path for event in first] == ["", ".map", ".map", ".map.1", ".map.2", ".map", ""]
    assert all(timedelta() <= datetime.now(UTC) - it.time < timedelta(hours=1) for it in first)


async def test_a_run_that_someone_awaits_has_a_handle_too(project, probe):
    async with project.runtime() as runtime:
        step = {"action": "probe", "params": {"seconds": 1}, "loop": [1, 2, 3], "pause": 0}
        task = asyncio.create_task(runtime.run({"steps": [step]}, run_id="r"))
        await asyncio.sleep(1.5)
        events = [event async for event in runtime.handle("r").events()]
        assert [it.index for it in events if type(it) is loopkit.IterationFinished] == [2, 3]
        assert (await task).status == "success"


async def test_a_reader_that_lags_or_has_gone_holds_no_more_than_recent_events(project):
    first, many = [], 12_000

    async def quick(item):
        return item

    def hear(event):
        first.extend([weakref.ref(event)] * (event.index == 5))

    async with loopkit.Runtime(on_event={loopkit.IterationFinished: hear}) as runtime:
        handle = await runtime.start(quick, items=range(many), parallel=64)
        lagging, gone = handle.events(), handle.events()
        await anext(gone)
        assert (await handle.result()).status == "success"
        gc.collect()
        assert first[0]() is None
        notice, *events = [event async for event in lagging]
    missed = int(notice.message.split()[0].replace(",", ""))
    assert missed + len(events) == many + 5 and type(events[-1]) is loopkit.RunFinished


async def test_labels_are_stored_and_runs_are_found_by_them(project):
    tenant = uuid.uuid4()
    async with project.runtime() as runtime:
        for run_id, action, labels in [
            ("a", "echo", {"tenant": tenant, "month": 6}),
            ("b", "fail", {"tenant": tenant}),
            ("c", "fail", None),
        ]:
            steps = [{"action": action, "params": {"output": ""} if action == "echo" else {}}]
            result = await runtime.run({"steps": steps}, run_id=run_id, labels=labels)

        async def found(**filters):
            return "".join(run.id for run in await runtime.runs(**filters))

        assert result.labels == {}
        assert (await runtime.resume("b")).labels == {"tenant": str(tenant)}
        assert await found(labels={"tenant": tenant}) == "ba"
        assert await found(labels={"tenant": tenant, "month": 6}) == "a"
        assert await found(status="failure", limit=1) == "c"
        assert await found(status=["success", "running"]) == "a"
        with pytest.raises(TypeError, match="Did you mean 'failure'"):
            await found(status="failed")
        with pytest.raises(TypeError, match="the label 'when'"):
            await runtime.start(SLOW, labels={"when": object()})


async def test_unknown_busy_and_invalid_are_kinds_of_their_own(project, clock):
    project.write("locked.yaml", "lock: fail\nsteps: [{action: sleep, params: {seconds: 9}}]")
    project.write("wrong.yaml", "steps: [{action: sleep}]")
    async with project.runtime() as runtime:
        await runtime.start("locked", run_id="r")
        for kind, refused in [
            (loopkit.NotFoundError, lambda: runtime.start("nothing")),
            (loopkit.NotFoundError, lambda: runtime.result("nothing")),
            (loopkit.NotFoundError, lambda: runtime.handle("../r")),
            (loopkit.BusyError, lambda: runtime.resume("r")),
            (loopkit.BusyError, lambda: runtime.start("locked")),
            (loopkit.InvalidError, lambda: runtime.start("wrong")),
            (loopkit.InvalidError, lambda: runtime.check("wrong")),
            (loopkit.InvalidError, lambda: runtime.check({"steps": 1})),
            (loopkit.InvalidError, lambda: runtime.start("locked", vars={"n": 1})),
            (loopkit.InvalidError, lambda: runtime.start(str, items=[object()])),
            (loopkit.InvalidError, lambda: runtime.start(str, items="text")),
            (loopkit.InvalidError, lambda: runtime.start(str, items=[1], record_values=False)),
        ]:
            with pytest.raises(kind):
                await refused()
        await runtime.check("locked")
        assert [run.id for run in await runtime.runs()] == ["r"] and not project.warnings


async def test_prune_deletes_what_the_command_would(project, clock):
    async with project.runtime() as runtime:
        for run_id in "abc":
            await runtime.run(SLOW, run_id=run_id)
        await runtime.start(SLOW, run_id="d")
        assert await runtime.prune(older_than=timedelta(days=1)) == []
        assert await runtime.prune(keep=1) == ["b", "a"]
        assert await runtime.prune(cache=True) == []
        with pytest.raises(TypeError, match="give keep"):
            await runtime.prune()


@pytest.mark.parametrize(("grace", "twice"), [(5, []), (0, [2, 3])])
async def test_leaving_with_grace_suspends_and_recover_goes_on(project, work, grace, twice):
    async with runtime_of(project, grace=grace) as runtime:
        first = await runtime.start(work, items=range(9), parallel=2, labels={"tenant": "acme"})
        pipeline = await runtime.start(SLOW)
        await asyncio.sleep(1.5)
    assert [(await it.result()).status for it in (first, pipeline)] == ["suspended"] * 2
    async with runtime_of(project) as runtime:
        handles = await runtime.recover([print, work])
        assert [it.id for it in handles] == [first.id, pipeline.id]
        assert await runtime.recover([work]) == []
        result = await handles[0].result()
    assert (outputs(result), result.labels) == ([*range(9)], {"tenant": "acme"})
    assert sorted(work.paid) == sorted([*range(9), *twice])


async def test_recover_leaves_a_run_that_was_cancelled_in_any_state(project, work):
    async with runtime_of(project, grace=1) as runtime:
        running, suspended, draining = [await runtime.start(SLOW) for _ in range(3)]
        assert (await running.cancel()).status == "cancelled"
        cancelling = asyncio.create_task(draining.cancel(grace=60))
        await asyncio.sleep(1)
    assert (await cancelling).status == "cancelled"
    async with runtime_of(project) as runtime:
        assert (await runtime.handle(suspended.id).cancel()).status == "cancelled"
        assert await runtime.recover() == []
        assert (await runtime.resume(suspended.id)).status == "success"


async def test_a_handle_reaches_a_run_of_another_runtime(project):
    async with runtime_of(project) as owner, runtime_of(project) as other:
        step = {"action": "sleep", "params": {"seconds": 0.01}, "loop": "{{ range(9999) }}"}
        own = await owner.start({"steps": [step | {"pause": 0}]})
        assert (await other.handle(own.id).suspend()).status == "suspended"
        await other.recover()
        assert (await own.cancel()).status == "cancelled"


@dataclasses.dataclass
class Order:
    id: int
    lines: tuple[str, ...]


def is_wanted(order):
    return order.id != 1


async def test_recovery_gives_back_items_as_annotated_and_keys_that_are_functions(project, clock):
    async def ship(order: Order, prefix):
        await asyncio.sleep(1)
        return f"{prefix}{order.id} {order.lines}"

    async def orders():
        for number in range(4):
            yield Order(number, ("a",))

    own, other = partial(ship, prefix="#"), partial(ship, prefix="no. ")
    async with runtime_of(project, grace=5) as runtime:
        await runtime.start(own, items=orders(), where=is_wanted, retry_on=(KeyError,))
    async with runtime_of(project) as runtime:
        assert await runtime.recover([other]) == []
        assert "ship, and the one that was given is bound to other values" in project.warnings[-1]
        [handle] = await runtime.recover([other, own])
        assert outputs(await handle.result()) == ["#0 ('a',)", None, "#2 ('a',)", "#3 ('a',)"]


async def test_a_failed_run_of_a_function_goes_on_with_its_stored_items(project):
    broken = {2}

    def work(n):
        return 1 // (n not in broken)

    async with project.runtime() as runtime:
        handle = await runtime.start(work, items=[1, 2, 3], on_error="finish")
        assert (await handle.result()).status == "failure" and not await runtime.recover([work])
        with pytest.raises(loopkit.InvalidError, match=r"runtime\.start with run_id"):
            await runtime.resume(handle.id)
        broken.clear()
        handle = await runtime.start(work, run_id=handle.id)
        assert (outputs(await handle.result()), handle.progress.kept) == ([1, 1, 1], 2)


class Tenant:
    def __init__(self, name):
        self.name = name

    async def bill(self, item):
        await asyncio.sleep(1)
        return self.name


async def test_a_run_is_recovered_only_with_its_own_object(project, clock):
    async with runtime_of(project, grace=5) as runtime:
        for name in ("acme", "globex"):
            await runtime.start(Tenant(name).bill, items=[1, 2, 3], run_id=name)
    async with runtime_of(project) as runtime:
        [handle] = await runtime.recover([Tenant("globex").bill])
        assert outputs(await handle.result()) == ["globex"] * 3
        assert any("acme is not recovered" in it for it in project.warnings)
        [handle] = await runtime.recover([Tenant(it).bill for it in ("globex", "acme")])
        assert outputs(await handle.result()) == ["acme"] * 3


async def test_items_that_are_added_just_before_a_deploy_are_recovered(project, work):
    async with runtime_of(project, grace=5) as runtime:
        await (await runtime.start(work, range(2), run_id="r")).result()
        await runtime.start(work, range(4), run_id="r")
    async with runtime_of(project) as runtime:
        [handle] = await runtime.recover([work])
        assert outputs(await handle.result()) == work.paid == [0, 1, 2, 3]


async def test_recovery_keeps_an_adjusted_pace_and_does_not_rerun(project, work, clock):
    async with runtime_of(project, grace=5) as runtime:
        handle = await runtime.start(work, range(8), parallel=4, rerun=True, timeout=Decimal(9))
        await asyncio.sleep(0.5)
        handle.adjust(parallel=2)
    async with runtime_of(project) as runtime:
        await (await runtime.recover([work]))[0].result()
    assert (sorted(work.paid), clock()) == ([*range(8)], 3)


async def test_recovery_waits_for_no_lock_and_takes_no_items_that_lack_a_secret(project, work):
    project.write("locked.yaml", "lock: wait\nsteps: [{action: sleep, params: {seconds: 600}}]")
    for start in [("locked",), ("locked",), (work, ["postgresql://me:hunter22@db/x"] * 9)]:
        async with runtime_of(project, grace=0) as runtime:
            await runtime.start(*start)
    async with runtime_of(project, grace=0) as runtime:
        assert len(await runtime.recover([work])) == 1
        statuses = sorted(run.status for run in await runtime.runs())
    assert statuses == ["running", "suspended", "suspended"]
    for cause in ("holds the lock", "its items hold a secret"):
        assert any(cause in it for it in project.warnings)


async def test_a_start_whose_items_never_end_can_be_given_up(project, work):
    async def stalled():
        yield 1
        await asyncio.Event().wait()

    async with runtime_of(project, grace=1) as runtime:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runtime.start(work, stalled()), 5)
        starting = asyncio.create_task(runtime.start(work, stalled()))
        await asyncio.sleep(5)
        assert await runtime.runs() == []
    assert (await (await starting).result()).status == "cancelled"


async def test_a_pruned_run_is_not_found(project, work):
    async with project.runtime() as runtime:
        handle = await runtime.start(work, range(9))
        await asyncio.sleep(1.5)
        result = await handle.suspend()
        await runtime.prune(keep=0, all=True)
        with pytest.raises(loopkit.NotFoundError):
            outputs(result)
        with pytest.raises(loopkit.NotFoundError):
            await handle.cancel()


async def test_a_known_id_with_another_label_is_refused(project):
    async with project.runtime() as runtime:
        await (
            await runtime.start(str, items=[1], run_id="june", labels={"tenant": "acme"})
        ).result()
        with pytest.raises(loopkit.InvalidError, match="another value of the label 'tenant'"):
            await runtime.start(str, items=[2], run_id="june", labels={"tenant": "globex"})
        assert outputs(await runtime.result("june")) == ["1"]
    assert next(it for it in project.events if isinstance(it, loopkit.RunStarted)).labels == {
        "tenant": "acme"
    }
