"""What a loop does locally, it does on a scheduler with two workers."""

import json
import sys

import pytest

pytestmark = pytest.mark.usefixtures("cluster")

IDLE = "steps: [{action: vars.set, params: {a: 1}}]\n"


def journal(project):
    files = (project.path / ".loopkit").rglob("journal.db*")
    return b"".join(file.read_bytes() for file in files)


def test_both_workers_run_a_copy_of_the_code_that_they_load_once(project, cluster):
    project.write(
        "jobs.py",
        """
        import os
        LOAD = os.urandom(8).hex()
        def where(): return [os.getpid(), __file__, LOAD]
        """,
    )
    project.loop(
        """
        steps: [{name: a, action: python.call, params: {function: "jobs:where"}}]
        output: "{{ steps.a.data }}"
        """,
        end=40,
    )
    places = {tuple(row["output"]) for row in project.rows()}
    assert sorted(pid for pid, *_ in places) == sorted(worker.pid for worker in cluster.workers)
    assert all(file.startswith(str(cluster.folder)) for _, file, _ in places)
    assert not list(cluster.folder.glob("*/tmp/loopkit-*"))


def test_parallel_children_run_at_once_whatever_the_workers_threads(project):
    meet = "touch {{ n }}.here; until [ $(ls *.here | wc -l) = 6 ]; do sleep 0.05; done"
    project.loop(
        f"steps: [{{action: shell.run, params: {{command: '{meet}'}}}}]", end=6, parallel=6
    )
    assert [row["status"] for row in project.rows()] == ["success"] * 6


def test_the_scheduler_holds_only_the_children_that_are_under_way(project, cluster, wait_until):
    hold = "[ {{ n }} != 60 ] || { touch held; until [ -e go ]; do sleep 0.05; done; }"
    project.loop(f"steps: [{{action: shell.run, params: {{command: '{hold}'}}}}]", end=60)
    running = project.start("run", "p.yaml", "--json")
    wait_until((project.path / "held").exists)
    # The last child's task, the two plugins, and the folder of each worker.
    wait_until(lambda: len(cluster.leftovers()) == 1 + 2 + 2)
    (project.path / "go").touch()
    assert len(project.rows(running)) == 60
    wait_until(lambda: not cluster.leftovers())


def test_a_timeout_stops_the_child_and_a_retry_starts_afresh(project, wait_until):
    project.loop(
        """
        steps:
          - {action: file.write, params: {record: "{{ iteration.attempt }}.txt", text: x}}
          - action: shell.run
            condition: n == 2 and iteration.attempt == 1
            params: {command: "echo $$ > pid; exec sleep 600"}
          - action: shell.run
            condition: n == 2
            params: {command: "while kill -0 $(cat pid); do sleep 0.05; done"}
          - {action: fail, condition: n == 3 and iteration.attempt == 1}
        """,
        timeout=4,
        retries=1,
        retry_delay=0,
    )
    assert [row["attempts"] for row in project.rows()] == [1, 2, 2, 1]
    records = project.cli("records").stdout.split()
    assert [record[-5:] for record in sorted(records)] == ["1.txt", "2.txt", "2.txt", "1.txt"]


def test_timeouts_in_a_crowd_harm_no_other_child(project):
    project.loop(
        IDLE + "output: '{{ n }}'",
        end=300,
        parallel=30,
        timeout="{{ 0.001 * (n % 150 + 1) if n % 2 else 100 }}",
        on_error="ignore",
        silent=True,
    )
    rows = project.rows()
    assert [row["output"] for row in rows[1::2]] == list(range(2, 301, 2))
    assert {row["error"][:9] for row in rows if row["error"]} == {"timed out"}


def test_on_error_stop_starts_nothing_new_beyond_what_is_tolerated(project):
    project.loop(
        "steps: [{action: fail, condition: n is even, params: {message: 'no {{ n }}'}}]",
        end=9,
        parallel=1,
        on_error="stop",
        tolerate=1,
    )
    done = project.cli("run", "p.yaml", "--json")
    counts = json.loads(done.stdout)["steps"]["l"]["counts"]
    assert (done.returncode, counts["started"], counts["failed"]) == (1, 4, 2)
    assert "child.yaml:1:9: item 4 of 'l' (4) failed: no 4" in done.stderr


def test_secrets_reach_the_child_and_no_log_or_journal(project, cluster):
    project.environ |= {"TOKEN": "opensesame", "OTHER": "abracadabra"}
    project.loop(
        """
        vars: {token: {secret: true, env: TOKEN}}
        steps:
          - params: {output: "{{ token }} {{ secret('OTHER') }}"}
          - {action: fail, on_error: ignore, params: {message: "bad {{ token }}"}}
        output: "{{ token | reverse }} {{ secret('OTHER') | length }} {{ token }}"
        """,
        end=1,
    )
    done = project.cli("run", "p.yaml", "--json")
    assert json.loads(done.stdout)["output"][0]["output"] == "emasesnepo 11 ***"
    assert "*** ***" in done.stderr and "bad ***" in done.stderr
    logs = b"".join(process.log.read_bytes() for process in cluster.processes)
    everything = journal(project) + logs + done.stderr.encode()
    assert b"opensesame" not in everything and b"abracadabra" not in everything


def test_record_values_keeps_items_out_of_the_history(project):
    project.write("people.csv", "name\nRumpelstiltskin\n")
    project.write("child.yaml", "steps: [{action: fail, params: {message: 'not {{ name }}'}}]")
    project.write(
        "p.yaml",
        """
        steps:
          - {name: t, action: csv.read, params: {filename: people.csv}}
          - action: loop.rows
            backend: dask
            record_values: false
            params: {rows__ref: steps.t.data, pipeline: child}
        """,
    )
    done = project.cli("run", "p.yaml")
    assert "failed: not ***" in done.stderr
    assert b"Rumpel" not in journal(project) + done.stderr.encode()


def test_a_trigger_has_the_logs_of_its_children(project):
    project.write("child.yaml", "vars: {who: ''}\nsteps: [{params: {output: 'hi {{ who }}'}}]")
    project.write(
        "p.yaml",
        """
        steps:
          - name: t
            action: pipeline.trigger
            backend: dask
            parallel: 2
            silent: true
            params: {rows: [{who: a}, {who: b}], pipeline: child, set: who}
        output: "{{ steps.t.data }}"
        """,
    )
    done = project.cli("run", "p.yaml", "--json")
    assert [row["logs"] for row in json.loads(done.stdout)["output"]] == [["hi a"], ["hi b"]]
    assert "hi a" not in done.stderr


def test_nested_children_bring_back_their_records_steps_and_logs(project):
    project.write(
        "leaf.yaml",
        """
        steps:
          - {name: say, params: {output: "leaf {{ n }}{{ m }}"}}
          - {action: csv.write, params: {record: a.csv, rows: [{n: "{{ n }}", m: "{{ m }}"}]}}
        """,
    )
    both = """
        steps:
          - name: l
            action: loop.range
            as: %s
            backend: dask
            parallel: 2
            params: {start: 1, end: 2, pipeline: %s}
          - {action: records.merge, params: {step: l, name: a.csv, %s: a.csv}}
        output: "{{ steps.l.data }}"
        """
    project.write("child.yaml", both % ("m", "leaf", "record"))
    project.write("p.yaml", both % ("n", "child", "filename"))
    child = project.rows()[1]
    leaf = child["output"][0]["run_id"]
    assert project.lines("a.csv") == ["n,m", "1,1", "1,2", "2,1", "2,2"]
    shown = json.loads(project.cli("show", leaf, "--json").stdout)
    assert (shown["parent_id"], shown["steps"]["say"]["status"]) == (child["run_id"], "success")
    assert "leaf 21" in project.cli("logs", leaf).stdout
    assert len(project.cli("records").stdout.split()) == 6


def test_large_values_travel_without_a_word_from_dask(project):
    project.write("child.yaml", IDLE + "output: '{{ text | length }}'")
    project.write(
        "main.py",
        """
        import asyncio, loopkit

        async def main():
            rows = [{"text": "x" * 4_000_000}] * 4
            async with loopkit.Runtime(".") as runtime:
                async with runtime.map("child", rows, backend="dask", parallel=4) as results:
                    print(sum([row["output"] async for row in results]))

        asyncio.run(main())
        """,
    )
    done = project.cli("main.py", program=sys.executable)
    assert (done.stdout.split(), done.stderr) == (["16000000"], "")


def test_batches_are_paid_for_once_over_runs_an_update_and_a_redo(project):
    paid = repr(str(project.path / "paid"))
    project.write("jobs.py", f"def f(n):\n    print(*n, file=open({paid}, 'a'))\n    return n")
    child = """
        steps:
          - {name: fetch, action: shell.run, params: {command: "echo >> fetched"}}
          - {name: ask, action: python.call, cache: true,
             params: {function: "jobs:f", args: {n__ref: n}}}
        output: "{{ steps.ask.data }}"
    """
    project.loop(child, batch=2)
    assert project.cli("run", "p.yaml", "--limit", "2").returncode == 0
    assert [row["output"] for row in project.rows()] == [1, 2, 3, 4]
    project.loop(child, end=6, batch=2)
    assert len(project.rows(project.start("resume", "--update", "--json"))) == 6
    assert project.cli("resume", "--redo", "ask", "--item", "4").returncode == 0
    assert (project.lines("paid"), len(project.lines("fetched"))) == (
        ["1 2", "3 4", "5 6", "3 4"],
        4,
    )
