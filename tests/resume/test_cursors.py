"""Loop actions that say where they would go on."""

import asyncio

import pytest

import loopkit


class Pages:
    """Four pages of two items. `faults` are the pages, or the items, at which it fails once."""

    def __init__(self):
        self.fetched, self.faults = [], []

    def _pages(self, start, twins):
        for page in range(start or 0, 4):
            self.fetched.append(page)
            for item in (f"{page}a", f"{page}b"):
                if item in self.faults:
                    self.faults.remove(item)
                    raise ConnectionError(item)
                cursor = {"page": page + 1} if item[1] == "b" else None
                yield loopkit.Iteration(item[1] if twins else item, cursor=cursor)

    @loopkit.loop_action("pages.plain")
    def plain(self, ctx, twins: bool = False, size: int = 2):
        yield from self._pages((ctx.cursor or {}).get("page"), twins)

    @loopkit.loop_action("pages.async")
    async def awaited(self, ctx, twins: bool = False):
        for item in self._pages((ctx.cursor or {}).get("page"), twins):
            await asyncio.sleep(0)
            yield item

    @loopkit.loop_action("pages.list")
    def listed(self, ctx, twins: bool = False):
        return [*self._pages((ctx.cursor or {}).get("page"), twins)]

    def take(self):
        fetched, self.fetched = self.fetched, []
        return fetched


ALL = [f"{page}{half}" for page in range(4) for half in "ab"]


@pytest.fixture
def pages(project, probe):
    project.plugins.append(found := Pages())
    return found


def loop(kind="async", keys="", params="", seconds=0):
    body = f"{{action: probe, params: {{value: '{{{{ item }}}}', seconds: {seconds}}}}}"
    action = f"action: pages.{kind}, params: {{{params}}}"
    return f"steps: [{{name: l, {action}, steps: [{body}], {keys}}}]"


def items(result):
    assert result.status == "success", result.error
    assert result.steps["l"].counts["total"] == result.steps["l"].counts["succeeded"] == 8
    return [row["item"] for row in result.steps["l"].data]


@pytest.mark.parametrize("kind", ["plain", "async", "list"])
async def test_each_resume_goes_on_from_the_last_finished_page(project, pages, probe, kind):
    probe.failing = {"1b", "3a"}
    await project.run(loop(kind))
    probe.failing = {"3a"}
    pages.take()
    await project.resume()
    probe.failing = set()
    assert pages.take() == [1, 2, 3]
    assert (items(await project.resume()), pages.take()) == (ALL, [3])
    assert probe.calls == sorted([*ALL, "1b", "3a"])


async def test_a_cursor_does_not_pass_an_item_that_is_slow_or_has_failed(project, pages, probe):
    probe.failing = {"1a"}
    slow = "'{{ 9 if item == \"1a\" else 1 }}'"
    await project.run(loop(keys="parallel: 4, on_error: finish", seconds=slow))
    probe.failing, _ = set(), (pages.take(), probe.take())
    assert (items(await project.resume()), pages.take(), probe.calls) == (ALL, [1, 2, 3], ["1a"])


async def test_an_item_after_the_cursor_is_not_taken_for_its_twin_before_it(project, pages, probe):
    pages.faults = ["2a"]
    await project.run(loop(params="twins: true"))
    assert items(await project.resume()) == probe.calls == [*"ab"] * 4


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize("parallel", [1, 3])
async def test_a_source_that_fails_is_retried_from_its_cursor(
    project, pages, probe, kind, parallel
):
    pages.faults = ["0a", "1b", "3b"]
    result = await project.run(loop(kind, f"retries: 1, parallel: {parallel}", seconds=5))
    assert items(result) == probe.calls == ALL and pages.fetched == [0, 0, 1, 1, 2, 3, 3]


async def test_a_source_that_keeps_failing_uses_up_its_retries(project, pages, probe):
    pages.faults = ["1b"] * 3
    result = await project.run(loop(keys="retries: 2"))
    assert "ConnectionError: 1b" in result.error and pages.take() == [0, 1, 1, 1]
    assert items(await project.resume()) == probe.calls == ALL and pages.take() == [1, 2, 3]


@pytest.mark.parametrize(
    ("first", "second", "update"),
    [
        ({}, {"params": "size: 5"}, False),
        ({}, {}, True),
        ({"keys": "where: item != '0a'"}, {"keys": "where: item != ''"}, False),
        ({"keys": "record_values: false"}, {"keys": "record_values: false"}, False),
    ],
)
async def test_a_cursor_is_not_used_where_it_may_not_hold(project, pages, first, second, update):
    pages.faults = ["2a"]
    await project.run(loop("plain", **first))
    project.write("p.yaml", loop("plain", **second))
    pages.take()
    assert len(items(await project.resume(update=update))) == 8 and pages.take() == [0, 1, 2, 3]


async def test_a_retried_source_knows_its_items_by_their_key(project, probe):
    fetches = []

    @loopkit.loop_action("pages.live")
    def live(ctx):
        fetches.append(ctx.cursor)
        yield {"id": 1, "fetch": len(fetches)}
        yield {"id": 2 // (len(fetches) - 1)}

    project.plugins.append(live)
    await project.run(loop("live", "retries: 1, key: item.id"))
    assert [it["id"] for it in probe.calls] == [1, 2]


@pytest.mark.parametrize("ahead", [0, 1])
@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("fault", ALL[2:])
@pytest.mark.parametrize("is_of_source", [False, True])
async def test_all_items_of_a_page_may_have_its_cursor_or_the_next(
    project, probe, ahead, retries, fault, is_of_source
):
    starts, probe.failing = [], set() if is_of_source else {fault}

    @loopkit.loop_action("pages.all")
    def all_with_cursors(ctx):
        starts.append(ctx.cursor or 0)
        for item in ALL[2 * starts[-1] :]:
            if is_of_source and item == fault and len(starts) == 1:
                raise ConnectionError
            yield loopkit.Iteration(item, cursor=int(item[0]) + ahead)

    project.plugins.append(all_with_cursors)
    await project.run(loop("all", f"retries: {retries}"))
    probe.failing = set()
    assert items(await project.resume()) == ALL and starts[1] >= int(fault[0]) - 2
    assert [it for it in probe.calls if it != fault] == [it for it in ALL if it != fault]
