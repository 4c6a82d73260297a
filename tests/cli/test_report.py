"""What the report holds, read from its data. test_report_browser.py drives the page itself."""

import json
import os
import pty
import re
import tracemalloc
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopkit._cli.report import content, tree
from loopkit._cli.report.charts import MOST_SPANS, Histogram, Timeline
from loopkit._cli.report.page import render
from loopkit._store.history import StoredRun
from loopkit._store.scan import IterationFacts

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
    data = json.loads(re.search(rb'type="application/json">(.*?)</script>', page)[1])
    return data["summary"], data["entries"]


async def report(project, pipeline, **variables):
    return data_of(page_of(project, await project.run(pipeline, **variables)))


def span(started, ended, status="success"):
    return IterationFacts(".each", 1, 1, status, 1.8e9 + started, 1.8e9 + ended, 1, "", "", "")


def test_the_page_goes_to_the_file_that_is_named_or_to_a_pipe(project):
    project.write("p.yaml", "steps: [{params: {output: hello}}]")
    project.cli("run", "p.yaml", "--run-id", "first")
    written = project.cli("report", "fir", "-o", "out.html")
    assert (written.returncode, written.stdout) == (0, "")
    assert "out.html" in written.stderr
    for page in (project.path / "out.html").read_text(), project.cli("report").stdout:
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
    monkeypatch.setattr(content, "MOST_ENTRIES", 250)
    summary, entries = await report(project, TENTH_FAILS, n=2000)
    [loop] = summary["loops"]
    assert loop["statuses"] == {"success": 1800, "failure": 200}
    for bars in loop["timeline"]["slices"], loop["histogram"]["bins"]:
        assert [sum(bar[-2] for bar in bars), sum(bar[-1] for bar in bars)] == [1800, 200]
    assert loop["causes"] == [{"text": "no route", "count": 200}]
    failed = sorted(entry["index"] for entry in entries[1:] if entry["status"] == "failure")
    assert (len(entries), failed) == (251, list(range(10, 2001, 10)))


async def test_memory_does_not_follow_the_number_of_iterations(project, monkeypatch):
    monkeypatch.setattr(content, "MOST_ENTRIES", 100)
    peaks = []
    for count in 3000, 15_000:
        result = await project.run(TENTH_FAILS, n=count)
        tracemalloc.start()
        page_of(project, result)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 500_000


@pytest.mark.parametrize(
    ("errors", "causes"),
    [
        (["order 17 is late", "order 4a is late"], {"order … is late": 2}),
        (["no file 'a b'", 'no file "c"'], {"no file …": 2}),
        (["host 10.0.0.1 is down", "host 10.0.0.22 is down"], {"host … is down": 2}),
        (["acme has no plan", "big-shop has no plan"], {"… has no plan": 2}),
        (["timed out after 30 s"] * 2, {"timed out after 30 s": 2}),
        (["exit code 1", "exit code 2"], {"exit code 1": 1, "exit code 2": 1}),
        (["answered 404", "answered 503"], {"answered 404": 1, "answered 503": 1}),
        (["acme", "big-shop"], {"acme": 1, "big-shop": 1}),
        (["404", "503"], {"404": 1, "503": 1}),
        (["item 3 of 'a': full", "2 of 9 items failed. First, item 1 of 'b': full"], {"full": 2}),
    ],
)
async def test_failures_are_grouped_by_what_they_say(project, errors, causes):
    pipeline = FAILS_WITH.replace("item.error", "errors[iteration.index - 1]")
    pipeline = pipeline.replace("rows: []", "rows: [{shop: acme}, {shop: big-shop}], errors: []")
    summary, entries = await report(project, pipeline, errors=errors)
    found = summary["loops"][0]["causes"]
    assert {cause["text"]: cause["count"] for cause in found} == causes
    assert {entry["cause"] for entry in entries[1:]} == set(range(len(causes)))


async def test_a_common_cause_is_found_after_a_flood_of_rare_ones(project):
    words = ["".join(chr(97 + int(digit)) for digit in str(n)) for n in range(1000)]
    rows = [{"error": word} for word in [*words, *["disk full"] * 50]]
    summary, _ = await report(project, FAILS_WITH, rows=rows)
    assert summary["loops"][0]["causes"][0] == {"text": "disk full", "count": 50}


async def test_huge_values_are_cut_and_the_page_stays_small(project):
    pipeline = """
        steps:
          - {name: big, action: fail, params: {message: "{{ '<' * 3000000 }}"}, on_error: ignore}
          - name: each
            action: loop.range
            params: {start: 1, end: 1500}
            steps: [{action: sleep, params: {seconds: 0}}]
            output: "{{ '<' * 2000 }}"
          - {name: wide, loop: ["{{ {'id': 7, 'blob': 'x' * 3000000} }}"], params: {output: ''}}
        output: {rows: ["{{ steps.each.data }}"]}
    """
    page = page_of(project, await project.run(pipeline))
    _, entries = data_of(page)
    assert len(page) < content.MOST_BYTES + 200_000 and 500 < len(entries) < 1500
    assert entries[0]["output"] == [["rows", '["a table of 1,500 rows"]']]
    [wide] = (entry["item"] for entry in entries if entry["path"] == ".wide.1")
    assert re.fullmatch(r'\{"id":7,"blob":"x{900,1000}…', wide)


async def test_of_too_many_steps_and_loops_those_that_failed_are_kept(project, monkeypatch):
    monkeypatch.setattr(tree, "MOST_NODES", 6)
    monkeypatch.setattr(tree, "MOST_LOOPS", 3)
    steps = [{"name": f"ok{n}", "loop": [1]} for n in range(9)]
    steps.append({"name": "bad", "loop": [1], "action": "fail", "params": {"message": "no"}})
    summary, _ = await report(project, json.dumps({"steps": steps}))
    charted = [node["name"] for node in summary["tree"] if node["loop"] is not None]
    assert charted == ["ok0", "ok1", "bad"]
    assert (summary["stepsLeftOut"], summary["loopsLeftOut"]) == (4, 7)


async def test_a_loop_inside_a_loop_is_summed_up_once(project):
    project.write("inner.yaml", TENTH_FAILS)
    summary, entries = await report(
        project,
        """
        steps:
          - name: outer
            action: loop.rows
            params: {rows: [{n: 9}, {n: 20}, {n: 10}], pipeline: inner}
            on_error: finish
        """,
    )
    nodes = [(node["name"], node["depth"], node["items"]) for node in summary["tree"]]
    assert nodes == [("outer", 0, 3), ("each", 1, 39), ("check", 2, None)]
    assert summary["loops"][1]["statuses"] == {"success": 36, "failure": 3}
    assert len(entries) == 1 + 3 + 39


async def test_the_report_of_a_child_holds_that_child_alone(project):
    project.write("inner.yaml", TENTH_FAILS)
    result = await project.run(
        "steps: [{name: outer, action: loop.range, params: {start: 1, end: 12, pipeline: inner}}]"
    )
    summary, entries = data_of(page_of(project, result, ".outer.1"))
    assert summary["parentId"] == result.id
    assert summary["loops"][0]["statuses"] == {"success": 3}
    paths = [".outer.1", *(f".outer.1.each.{n}" for n in (1, 2, 3))]
    assert sorted(entry["path"] for entry in entries) == paths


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
    summary, entries = data_of(page_of(project, await project.resume()))
    assert [node["name"] for node in summary["tree"]] == ["each", "each", "check"]
    assert [loop["statuses"] for loop in summary["loops"]] == [{"success": 1}, {"success": 2}]
    assert len(entries) == 1 + 1 + 2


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
    assert [entry["item"] for entry in data_of(page)[1][1:]] == ["***", "(not recorded)"]


async def test_a_long_log_keeps_both_ends_and_many_records_are_cut(project):
    _, [run, *_] = await report(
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
    printed = [message for _, level, message in run["log"] if level == "print"]
    assert (printed[0], printed[-1], len(run["log"])) == ("line 1", "line 300", 200)
    assert run["logLeftOut"] == 300 - len(printed)
    assert len(run["records"]) == 200 and run["hasMoreRecords"]


@pytest.mark.parametrize("count", [10, MOST_SPANS])
def test_the_wait_before_a_resume_is_cut_out_of_the_timeline(count):
    timeline = Timeline()
    for start in 0, 86_400:
        timeline.add([span(start + n, start + n + 0.5) for n in range(count)])
    lengths = [last - first for first, last in timeline.describe()["periods"]]
    assert lengths == pytest.approx([count, count], rel=0.06)


def test_a_time_in_which_an_item_runs_is_never_cut_out():
    timeline = Timeline()
    timeline.add([span(0, 1), span(0, 86_400)])
    assert len(timeline.describe()["periods"]) == 1


@given(st.lists(st.tuples(st.floats(0, 1e7), st.floats(0, 1e5)), min_size=1, max_size=30))
def test_charts_hold_every_iteration_in_a_few_bars(times):
    spans = [span(start, start + length) for start, length in times] * (MOST_SPANS + 1)
    timeline, histogram = Timeline(), Histogram()
    timeline.add(spans)
    histogram.add(spans)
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
