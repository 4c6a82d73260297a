"""A run that is suspended or drained at any commit resumes whole."""

import asyncio
import itertools
import shutil
import signal

import pytest

from loopkit._runtime.arguments import new_request, of_pipeline
from loopkit._store.database import Database

PARENT = """
    vars: {total: {default: 0, shared: true}}
    steps:
      - {action: probe, params: {value: open}, rerun: true}
      - name: shops
        loop: [a, b]
        as: shop
        parallel: %d
        steps:
          - {action: vars.set, params: {total: "{{ total + 100 }}"}}
          - name: days
            action: loop.rows
            params: {rows: [{day: 1}, {day: 2}, {day: 3}], pipeline: day}
            parallel: %d
            rate: 10/s
          - {action: probe, params: {value: "{{ shop }}{{ item }}"}, loop: [x, y, z], batch: 2}
          - {action: probe, params: {value: "tidy {{ shop }}"}, run_on: finally}
        output: "{{ steps.days.data | sum(attribute='output') }}"
      - {action: probe, params: {value: "end {{ total }}"}, run_on: always}
      - {action: probe, params: {value: close}, run_on: finally}
    output: "{{ [total, steps.shops.data | map(attribute='output') | list] }}"
"""
CHILD = """
    steps:
      - {action: probe, params: {value: "{{ shop }}{{ day }}", seconds: "{{ day }}"}, limit: api}
      - {action: probe, params: {value: "{{ shop }}{{ day }} again"}}
    output: "{{ day }}"
"""
HALTS = {
    "suspended": lambda handle: handle.suspend(),
    "cancelled": lambda handle: handle.interrupt(signal.SIGTERM, 60),
}


def paid(calls):
    return sorted(it for it in calls if not it.startswith(("open", "tidy", "close")))


@pytest.mark.parametrize("wide", [1, 2])
@pytest.mark.parametrize("status", HALTS)
async def test_a_halt_at_any_commit_repeats_no_call(project, probe, monkeypatch, wide, status):
    project.write("loopkit.toml", "[limits.api]\nparallel = 3")
    project.write("day.yaml", CHILD)
    unbroken = await project.run(PARENT % (wide, wide))
    expected, write, halted = probe.take(), Database.write, 0
    assert (unbroken.output, len(paid(expected))) == ([200, [6, 6]], 17)

    def counted_write(*arguments):
        write(*arguments)
        if next(commits) == last:
            asyncio.get_running_loop().call_soon(HALTS[status], handle)

    monkeypatch.setattr(Database, "write", counted_write)
    for last in itertools.count(1):
        shutil.rmtree(project.state)
        commits = itertools.count(1)
        async with project.runtime() as runtime:
            handle = runtime._host.start(
                of_pipeline(new_request(run_id="r"), runtime._host.projects, "p")
            )
            first = await handle.result()
        if next(commits) <= last:
            break
        calls, commits = probe.take(), itertools.repeat(0)
        halted += first.status == status
        assert first.status in (status, "success")
        assert "open" not in calls or calls[-1] == "close"
        assert {it[0] for it in paid(calls) if it[0] in "ab"} <= {it[5:] for it in calls}
        result = await project.resume()
        assert (result.output, paid(calls + probe.take())) == (unbroken.output, paid(expected))
    assert halted > 15
