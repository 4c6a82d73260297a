"""What the report holds, read from its data. test_report_browser.py drives the page itself."""

import asyncio
import json
import os
import pty
import re
import sys
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopkit._cli.page import charts, tree
from loopkit._cli.page.charts import MOST_SPANS, Histogram, Timeline
from loopkit._cli.report import content
from loopkit._cli.report.content import render
from loopkit._store import entry, item_entry, scan, step_entry
from loopkit._store.history import StoredRun
from loopkit._store.scan import Span, Spans

TENTH_FAILS = """
    vars: {n: 3}
    steps:
      - name: each
        action: loop.range
        params: {start: 1, end: "{{ n }}"}
        max_iterations: null
        steps:
          - {name: check, action: fail, condition: item % 10 == 0, params: {message: no route}}
"""
FAILS_WITH = """
    vars: {rows: []}
    steps:
      - {action: fail, params: {message: "{{ item.error }}"}, loop__ref: rows, pause: 0,
         on_error: finish}
"""


def page_of(project, result, path=""):
    with closing(StoredRun(project.state / "runs" / result.id)) as run:
        return render(run, path)


def data_of(page):
    """Give the view with a list of its `loops`, and the rows with their `details`."""
    data = json.loads(re.search(rb'type="application/json">(.*?)</script>', page)[1])
    loops = [node["loop"] for node in data["view"]["tree"] if "loop" in node]
    details = dict(data["details"])
    rows = [row | {"details": details.get(row["path"])} for row in data["rows"]]
    return data["view"] | {"loops": loops}, rows


def causes_of(view, loop=0):
    return {cause["text"]: cause["count"] for cause in view["loops"][loop]["causes"]}


async def report(project, pipeline, **variables):
    return data_of(page_of(project, await project.run(pipeline, **variables)))


def span(started, ended, status="success"):
    return Span(".each", 1, status, 1.8e9 + started, 1.8e9 + ended, 1, "", 0, "")


def test_the_page_goes_to_the_file_that_is_named_or_to_a_pipe(project):
    project.write("p.yaml", "steps: [{params: {output: hello}}]")
    project.cli("run", "p.yaml", "--run-id", "first")
    written = project.cli("report", "fir", "-o", "out.html")
    assert (written.returncode, written.stdout) == (0, "")
    assert "out.html" in written.stderr
    printed = [project.cli("report", *options).stdout for options in ([], ["-o", "-"])]
    assert not (project.path / "-").exists()
    for page in (project.path / "out.html").read_text(), *printed:
        assert page.startswith("<!doctype html>") and "<title>p · success · first</title>" in page


def test_a_terminal_gets_the_name_of_a_file_and_not_the_page(project):
    project.write("p.yaml", "steps: [{params: {output: hello}}]")
    project.cli("run", "p.yaml", "--run-id", "first")
    descriptors = pty.openpty()
    done = project.cli("report", stdout=descriptors[1])
    for descriptor in descriptors:
        os.close(descriptor)
    assert "report-first.html" in done.stderr
    assert (project.path / "report-first.html").read_text().startswith("<!doctype html>")


def test_bad_input_gets_a_line_that_says_what_to_do(project):
    def refusal(*arguments):
        done = project.cli("report", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr

    assert "loopkit run FILE" in refusal()
    project.write("p.yaml", "steps: [{params: {output: hello}}]")
    project.cli("run", "p.yaml")
    assert "there is no run 'nope'" in refusal("nope")
    assert "nowhere/r.html cannot be written: No such file" in refusal("-o", "nowhere/r.html")


async def test_charts_count_every_row_and_the_table_takes_failures_first(project, monkeypatch):
    monkeypatch.setattr(content, "MOST_ROWS", 250)
    view, rows = await report(project, TENTH_FAILS, n=2000)
    [loop] = view["loops"]
    assert loop["statuses"] == {"success": 1800, "failure": 200}
    for bars in loop["timeline"]["slices"], loop["histogram"]["bins"]:
        assert [sum(bar[-2] for bar in bars), sum(bar[-1] for bar in bars)] == [1800, 200]
    assert causes_of(view) == {"no route": 200}
    failed = sorted(row["place"][0] for row in rows if row["status"] == "failure")
    assert (len(rows), failed) == (250, list(range(10, 2001, 10)))


async def test_memory_does_not_follow_the_number_of_iterations(project, monkeypatch):
    monkeypatch.setattr(content, "MOST_ROWS", 100)
    monkeypatch.setattr(scan, "_PAGE", 200)
    monkeypatch.setattr(charts, "_MOST_TRACKED", 200)
    peaks = []
    for count in 5000, 17_000:
        result = await project.run(TENTH_FAILS, n=count)
        tracemalloc.start()
        page_of(project, result)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 500_000


async def test_tracebacks_are_grouped_by_their_exceptions_and_keep_both_ends(project):
    project.write(
        "job.py",
        """
        import sys
        def down(n, kind):
            if n:
                return [down][0](n - 1, kind)  # A long line, so that the traceback is long too.
            raise getattr(__builtins__, kind)(f"no use {'x' * 700}")
        down(int(sys.argv[2]), sys.argv[1])
        """,
    )
    kinds = ["OSError", "TypeError", "ValueError"]
    view, rows = await report(
        project,
        """
        vars: {rows: [], python: ""}
        steps:
          - {action: shell.run, loop__ref: rows, pause: 0, on_error: finish,
             params: {command: ["{{ python }}", job.py, "{{ item.kind }}", "{{ item.depth }}"]}}
        """,
        rows=[{"kind": kind, "depth": depth} for kind in kinds for depth in (0, 9)],
        python=sys.executable,
    )
    causes = view["loops"][0]["causes"]
    assert [it["text"].split(": ")[1] for it in causes] == kinds
    for row in rows:
        kind = dict(row["item"])["kind"]
        assert row["error"].startswith("the command ended") and f"{kind}: no use" in row["error"]
        assert row["gist"].startswith(f"the command ended with exit code 1: {kind}: no use")
        assert row["cause"] == causes[kinds.index(kind)]["id"]


async def test_exit_codes_differ_though_items_equal_them(project):
    view, _ = await report(
        project,
        """
        steps:
          - {action: loop.range, params: {start: 1, end: 30}, on_error: finish,
             steps: [{action: shell.run, params: {command: "exit {{ (item - 1) % 3 + 1 }}"}}]}
        """,
    )
    assert causes_of(view) == {f"the command ended with exit code {n}.": 10 for n in (1, 2, 3)}


async def test_the_words_of_outer_and_inner_items_split_no_cause(project):
    view, rows = await report(
        project,
        """
        steps:
          - loop: [{shop: Acme, parts: [front]}, {shop: Big Shop, parts: [back]}]
            pause: 0
            on_error: finish
            steps:
              - {name: shop, action: vars.set, params: {shop__ref: item.shop}}
              - {name: parts, loop__ref: item.parts, action: fail,
                 params: {message: "{{ shop | lower }} has no {{ item }} page"}}
        """,
    )
    assert [causes_of(view, loop) for loop in (0, 1)] == [{"… has no … page": 2}] * 2
    inner = [(row["place"], row["outer"][0][0]) for row in rows if "outer" in row]
    assert inner == [([1, 1], ["shop", "Acme"]), ([2, 1], ["shop", "Big Shop"])]


async def test_each_cause_has_rows_in_a_page_that_is_full(project, monkeypatch):
    monkeypatch.setattr(content, "MOST_ROWS", 100)
    errors = [{"error": "disk full"}] * 500 + [{"error": f"too long {'ab ' * 3000}"}]
    view, rows = await report(project, FAILS_WITH, rows=errors)
    assert [it["count"] for it in view["loops"][0]["causes"]] == [500, 1]
    assert {row["cause"] for row in rows} == {it["id"] for it in view["loops"][0]["causes"]}


async def test_an_outer_row_shows_the_failure_that_it_has_let_pass(project):
    pipeline = """
        steps:
          - loop: [0, 1]
            pause: 0
            steps: [{action: fail, condition: item, params: {message: no way}, on_error: ignore}]
    """
    view, rows = await report(project, pipeline)
    assert (view["run"]["ignored"], view["loops"][0]["withFailures"]) == (1, 1)
    assert {row["path"][-1]: row.get("below") for row in rows} == {"1": None, "2": "no way"}


async def test_a_loops_time_covers_its_tries_and_not_the_wait_between(project, probe, monkeypatch):
    now = asyncio.get_running_loop().time
    for module in entry, step_entry, item_entry:
        monkeypatch.setattr(module, "time", lambda: 1e9 + now())
    probe.failing = {"3"}
    step = "{loop: [1, 2, 3], pause: 0, action: probe, params: {value__ref: item, seconds: 5}}"
    await project.run(f"steps: [{step}]")
    await asyncio.sleep(1000)
    await project.resume()
    probe.failing = set()
    view, _ = data_of(page_of(project, await project.resume()))
    assert (view["resumes"], view["tree"][0]["seconds"]) == (2, pytest.approx(25))


async def test_the_members_of_a_group_follow_it_as_in_the_file(project):
    steps = "[{name: a#, steps: [{name: b#}, {name: c#}]}, {name: d#}]"
    outer = steps.replace("#", "").replace("name: d", f"name: d, loop: [1], steps: {steps}")
    view, _ = await report(project, f"steps: {outer.replace('#', '2')}")
    assert [node["name"] for node in view["tree"]] == [*"abcd", "a2", "b2", "c2", "d2"]


async def test_details_go_before_any_row_does(project, monkeypatch):
    monkeypatch.setattr(content, "MOST_BYTES", 500_000)
    project.write("child.yaml", """steps: [{params: {output: "{{ 'word ' * 100 }}"}}]""")
    table = [{f"column{c}": f"{n}-{c}" for c in range(13)} for n in range(400)]
    pipeline = """
        vars: {rows: []}
        steps: [{action: loop.rows, params: {rows__ref: rows, pipeline: child}}]
    """
    page = page_of(project, await project.run(pipeline, rows=table))
    rows = sorted(data_of(page)[1], key=lambda row: row["place"])
    assert [dict(row["item"]) for row in rows] == table
    assert 100 < sum(row["details"] is not None for row in rows) < 400
    assert len(page) < 600_000


async def test_long_values_in_any_script_are_whole_and_never_in_their_stored_form(project):
    russian, note = "привет " * 2000, "n" * 200
    pipeline = """
        vars: {token: {secret: true}, russian: "", rows: []}
        steps:
          - {loop__ref: rows, steps: [{name: a}], output: "{{ russian }}"}
          - {loop: [1], steps: [{name: b}], output: "{{ 'x' * 70000 }} {{ token }}."}
    """
    item = {f"column{n}": note for n in range(40)}
    _, rows = await report(project, pipeline, token="hunter2-key", russian=russian, rows=[item])
    assert [row["output"] for row in rows] == [russian, f"{'x' * 70000} ***."]
    assert dict(rows[0]["item"]) == item


async def test_the_end_of_a_long_error_keeps_no_part_of_a_cookie(project):
    error = f"{'a ' * 20000}\nCookie: {'s3cret' * 300}\nthe end"
    result = await project.run(
        FAILS_WITH.replace("item.error", "error").replace("rows: []", 'rows: [1], error: ""'),
        error=error,
    )
    page = page_of(project, result)
    assert b"s3cret" not in page and data_of(page)[1][0]["error"].endswith("the end")


async def test_huge_values_are_cut_and_the_page_stays_small(project):
    pipeline = """
        steps:
          - {name: big, action: fail, params: {message: "{{ '<' * 3000000 }}"}, on_error: ignore}
          - name: each
            action: loop.range
            params: {start: 1, end: 2500}
            steps: [{action: sleep, params: {seconds: 0}}]
            output: "{{ '<' * 2000 }}"
          - {name: wide, loop: ["{{ {'id': 7, 'blob': 'x' * 3000000} }}"], params: {output: ''}}
        output: {rows: ["{{ steps.each.data }}"]}
    """
    page = page_of(project, await project.run(pipeline))
    view, rows = data_of(page)
    assert len(page) < 10_000_000 and 500 < len(rows) < 2500
    assert view["run"]["output"] == [["rows", '["a table of 2,500 rows"]']]
    [wide] = (row["item"] for row in rows if row["path"] == ".wide.1")
    assert wide[0] == ["id", "7"] and re.fullmatch("x{1400,}…", wide[1][1])


async def test_of_too_many_steps_and_loops_those_that_failed_are_kept(project, monkeypatch):
    monkeypatch.setattr(tree, "MOST_NODES", 6)
    monkeypatch.setattr(tree, "MOST_LOOPS", 3)
    steps = [{"name": f"ok{n}", "loop": [1]} for n in range(9)]
    steps.append({"name": "bad", "loop": [1], "action": "fail", "params": {"message": "no"}})
    view, _ = await report(project, json.dumps({"steps": steps}))
    charted = [node["name"] for node in view["tree"] if "loop" in node]
    assert charted == ["ok0", "ok1", "bad"]
    assert (view["stepsLeftOut"], view["loopsLeftOut"]) == (4, 7)


async def test_a_loop_inside_a_loop_is_summed_up_once(project):
    project.write("inner.yaml", TENTH_FAILS)
    view, rows = await report(
        project,
        """
        steps:
          - name: outer
            action: loop.rows
            params: {rows: [{n: 9}, {n: 20}, {n: 10}], pipeline: inner}
            on_error: finish
        """,
    )
    nodes = [(node["name"], node["depth"], node["items"]) for node in view["tree"]]
    assert nodes == [("outer", 0, 3), ("each", 1, 39), ("check", 2, None)]
    assert view["loops"][1]["statuses"] == {"success": 36, "failure": 3}
    assert len(rows) == 3 + 39


async def test_the_report_of_a_child_holds_that_child_alone(project):
    project.write("inner.yaml", TENTH_FAILS)
    result = await project.run(
        "steps: [{name: outer, action: loop.range, params: {start: 1, end: 12, pipeline: inner}}]"
    )
    view, rows = data_of(page_of(project, result, ".outer.1"))
    assert (view["id"], view["parent"]) == (result.id, "")
    assert view["loops"][0]["statuses"] == {"success": 3}
    paths = [f".outer.1.each.{n}" for n in (1, 2, 3)]
    assert sorted(row["path"] for row in rows) == paths


async def test_what_a_resume_dropped_is_not_counted(project):
    project.write("inner.yaml", TENTH_FAILS)
    pipeline = """
        steps:
          - {name: each, action: loop.rows, params: {rows: ROWS, pipeline: inner}}
    """
    old = "      - {name: old, loop: [1], steps: [{name: inside}]}\n"
    first = pipeline.replace("steps:\n", f"steps:\n    {old}").replace("ROWS", "[{n: 4}, {n: 10}]")
    assert (await project.run(first)).status == "failure"
    project.write("p.yaml", pipeline.replace("ROWS", "[{n: 2}]"))
    view, rows = data_of(page_of(project, await project.resume()))
    assert [node["name"] for node in view["tree"]] == ["each", "each", "check"]
    assert [loop["statuses"] for loop in view["loops"]] == [{"success": 1}, {"success": 2}]
    assert len(rows) == 1 + 2


async def test_secrets_unrecorded_items_and_the_project_folder_stay_out(project):
    result = await project.run(
        """
        vars: {token: {secret: true}}
        steps:
          - {action: fail, params: {message: "{{ item }}"}, loop: ["{{ token }}"], on_error: ignore}
          - {action: sleep, params: {seconds: 0}, loop: [patient-x], record_values: false}
          - {action: file.write, params: {record: note.txt, text: hello}}
        """,
        token="hunter2-key",
    )
    page = page_of(project, result)
    for private in "hunter2", "patient-x", str(project.path):
        assert private.encode() not in page
    assert [row["item"] for row in data_of(page)[1]] == ["***", "(not recorded)"]


async def test_a_long_log_keeps_both_ends_and_many_records_are_cut(project):
    view, _ = await report(
        project,
        """
        steps:
          - loop: "{{ range(1, 301) }}"
            pause: 0
            steps:
              - {params: {output: "line {{ item }}"}}
              - {action: file.write, params: {record: "{{ item }}.txt", text: abc}}
        """,
    )
    run = view["run"]["details"]
    printed = [message for _, level, message in run["log"] if level == "print"]
    assert (printed[0], printed[-1], len(run["log"])) == ("line 1", "line 300", 200)
    assert run["logLeftOut"] == 300 - len(printed)
    assert len(run["records"]) == 200 and run["hasMoreRecords"]


@pytest.mark.parametrize("count", [10, MOST_SPANS])
def test_the_wait_before_a_resume_is_cut_out_of_the_timeline(count):
    timeline = Timeline()
    for start in 0, 86_400:
        timeline.add("success", Spans.of([span(start + n, start + n + 0.5) for n in range(count)]))
    lengths = [last - first for first, last in timeline.describe()["periods"]]
    assert lengths == pytest.approx([count, count], rel=0.06)


def test_a_time_in_which_an_item_runs_is_never_cut_out():
    timeline = Timeline()
    timeline.add("success", Spans.of([span(0, 1), span(0, 86_400)]))
    assert len(timeline.describe()["periods"]) == 1


@given(st.lists(st.tuples(st.floats(0, 1e7), st.floats(0, 1e5)), min_size=1, max_size=30))
def test_charts_hold_every_iteration_in_a_few_bars(times):
    spans = [span(start, start + length) for start, length in times] * (MOST_SPANS + 1)
    timeline, histogram = Timeline(), Histogram()
    timeline.add("success", Spans.of(spans))
    histogram.add("success", [it.ended - it.started for it in spans])
    drawn, durations = timeline.describe(), histogram.describe()
    assert len(drawn["slices"]) <= 130 and len(durations["bins"]) <= 34
    inside = [
        count
        for time, count, _ in drawn["slices"]
        for first, last in drawn["periods"]
        if first < time + drawn["width"] / 2 < last
    ]
    assert sum(inside) == sum(bar[2] for bar in durations["bins"]) == len(spans)
    lengths = sorted(each.ended - each.started for each in spans)
    assert durations["median"] == pytest.approx(lengths[(len(spans) - 1) // 2], 0.01, 2e-6)
