import pytest

import loopkit


def column(result, name):
    return [row[name] for row in result.steps["l"].data]


def over(items, keys, params="value__ref: item"):
    call = f"action: probe, params: {{{params}}}"
    return f"steps: [{{name: l, loop: {items}, pause: 0, {call}, {keys}}}]"


async def test_where_sees_one_item_and_each_row_gets_its_entry(project, probe):
    result = await project.run(over("[1, 2, 3, 4, 5, 6]", "batch: 2, where: item != 2, key: item"))
    assert probe.take() == [[1, 3], [4, 5], [6]]
    assert column(result, "output") == [1, None, 3, 4, 5, 6]
    assert result.steps["l"].counts == {
        "total": 6,
        "started": 5,
        "succeeded": 5,
        "failed": 0,
        "skipped": 1,
    }


async def test_an_output_that_is_no_list_goes_to_all(project, probe):
    result = await project.run(over("[1, 2, 3]", "batch: 2", "value__ref: item | sum"))
    assert column(result, "output") == [3, 3, 3]


async def test_a_list_of_another_length_fails_all_is_logged_and_is_not_cached(project, probe):
    text = over("[1, 2, 3]", "batch: 2, retries: 1, on_error: finish, cache: true", "value: [paid]")
    result = await project.run(text.replace("[1, 2, 3]", "[1, 2]"))
    assert (column(result, "status"), column(result, "attempts")) == (["failure"] * 2, [2, 2])
    assert "a list of 1 for a batch of 2" in result.error
    assert any('does not fit its batch: ["paid"]' in it for it in project.logged("debug"))
    assert column(await project.run(text), "status") == ["failure", "failure", "success"]


async def test_the_pace_counts_batches(project, probe):
    await project.run(over([*range(9)], "batch: 2, parallel: 2, rate: 1/s", "seconds: 10"))
    assert (probe.times, probe.most) == ([0, 1, 10, 11, 20], 2)


async def test_until_ends_after_the_batch_also_on_a_resume(project, probe):
    text = over("[1, 2, 3, 4, 5]", "batch: 2, until: output == 3").replace(
        "}]", "}, {action: fail}]"
    )
    for run in (project.run(text), project.resume(update=True)):
        assert column(await run, "output") == [1, 2, 3, 4]
    assert probe.take() == [[1, 2], [3, 4]]


TWO_STEPS = """
    vars: {total: {default: 0, shared: true}}
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - name: l
        action: loop.rows
        params: {rows__ref: steps.t.data}
        batch: 2
        on_error: finish
        steps:
          - {name: ids, action: probe, params: {value__ref: "row | map(attribute='n') | join"}}
          - {action: vars.set, params: {total__ref: total + (row | length)}}
          - {name: next, action: probe, params: {value: "next {{ steps.ids.data }}"}}
    output: "{{ total }}"
"""


def rows(project, letters):
    project.write("t.csv", "\n".join(["n", *letters, ""]))


async def test_a_half_done_batch_stays_together_and_keeps_its_steps_and_key(project, probe):
    rows(project, "abcde")
    probe.failing = {"ab", "next cd"}
    await project.run(TWO_STEPS)
    keys, probe.keys = dict(zip(probe.take(), probe.keys, strict=True)), []
    rows(project, "bcxde")
    probe.failing = set()
    assert (await project.resume()).output == 5
    again = dict(zip(probe.take(), probe.keys, strict=True))
    assert [*again] == ["bx", "next bx", "next cd"]
    assert again["next cd"] == keys["next cd"] and again["bx"] not in keys.values()


async def test_an_item_cannot_leave_a_sum_of_its_batch_without_an_update(project, probe):
    rows(project, "abcde")
    probe.failing = {"e"}
    await project.run(TWO_STEPS)
    rows(project, "bcde")
    probe.failing, probe.calls = set(), []
    with pytest.raises(loopkit.PipelineError, match=r"item 1 of 'l' is no longer .*--update"):
        await project.resume()
    assert (await project.resume(update=True)).output == 4
    assert probe.take() == ["be", "next be"]


async def test_an_update_regroups_only_the_stale_items_of_one_call(project, probe):
    await project.run(over("[{a: 1}, {a: 2}, {a: 3, b: 1}]", "batch: 2, key: item.a"))
    project.write("p.yaml", over("[{a: 1, b: 2}, {a: 2}, {a: 3, b: 2}]", "batch: 2, key: item.a"))
    probe.take()
    await project.resume(update=True)
    assert probe.take() == [[{"a": 1, "b": 2}, {"a": 3, "b": 2}]]


async def test_a_batch_has_one_child_whose_records_are_merged_once(project):
    for name in "xy":
        text = f"{name}{{{{ row | map(attribute='n') | join }}}}"
        project.write(
            f"{name}.yaml",
            f'steps: [{{action: file.write, params: {{record: r, text: "{text}"}}}}]',
        )
    await project.run(
        """
        steps:
          - name: l
            action: loop.rows
            batch: 2
            params:
              rows: [{n: 1, p: x}, {n: 2, p: y}, {n: 3, p: x}, {n: 4, p: x}]
              pipeline_column: p
          - {action: records.merge, params: {step: l, name: r, filename: all}}
        """
    )
    assert (project.path / "all").read_text().split() == ["x13", "y2", "x4"]


async def test_map_gives_lists_and_a_repeat_only_the_new_items(project):
    calls = []

    def squares(numbers):
        calls.append(numbers)
        return tuple(n * n for n in numbers)

    for size in (4, 6):
        async with (
            project.runtime() as runtime,
            runtime.map(squares, iter(range(size)), batch=3, run_id="r") as found,
        ):
            assert [row["output"] async for row in found] == [n * n for n in range(size)]
    assert calls == [[0, 1, 2], [3], [4, 5]]


def test_a_bad_size_is_refused(project):
    assert "batch: 0 is less than 1" in project.problems("steps: [{loop: [1], batch: 0}]")
    assert "batch needs a loop" in project.problems("steps: [{batch: 2}]")


async def test_a_batchs_work_is_not_taken_for_one_items_once_the_key_is_gone(project, probe):
    steps = [
        f"{{name: {it}, action: probe, params: {{value: '{it} {{{{ item }}}}'}}}}" for it in "ab"
    ]
    text = f"steps: [{{name: l, loop: [1, 2], pause: 0, %s steps: [{', '.join(steps)}]}}]"
    probe.failing = {"b [1, 2]"}
    await project.run(text % "batch: 2,")
    project.write("p.yaml", text % "")
    await project.resume()
    assert probe.take()[2:] == ["a 1", "b 1", "a 2", "b 2"]


async def test_no_hidden_item_shows_in_the_error_of_another(project, probe):
    probe.failing = {"['alice', 'bobby']"}
    result = await project.run(over("[alice, bobby]", "batch: 2, record_values: false"))
    assert column(result, "error") == ["RuntimeError: no ['***', '***']"] * 2
