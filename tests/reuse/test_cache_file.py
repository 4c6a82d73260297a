"""The cache's file: shared, killed, full, damaged, pruned, and as each format stored it.

A folder in `formats/` is never changed: it holds what a release wrote.
"""

import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from loopkit._store.cache import FORMAT, Cache, Stored

FORMATS = Path(__file__).parent / "formats"
SIZE = 400


@pytest.fixture
def job(project):
    """Give the cache's path. Each item of `p.yaml` pays, prints, and has a result of 400 bytes."""
    project.write(
        "jobs.py",
        """
        def ask(n):
            with open("paid", "a") as file:
                print(n, file=file)
            return f"{n:04}" * 100
        """,
    )
    project.write(
        "p.yaml",
        f"""
        steps:
          - loop__ref: range({SIZE})
            parallel: 4
            steps:
              - name: ask
                action: python.call
                cache: true
                params: {{function: "jobs:ask", args: {{n__ref: item}}}}
              - params: {{output: "{{{{ item }}}} {{{{ steps.ask.data }}}}"}}
        """,
    )
    return project.state / "cache.db"


def run_rightly(project, **options):
    done = project.cli("run", "p.yaml", **options)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == sorted(f"{n} {f'{n:04}' * 100}" for n in range(SIZE))
    return done.stderr


def test_processes_that_start_at_once_share_it(project, job, paid):
    processes = [project.start("run", "p.yaml", "-q") for _ in range(3)]
    assert [it.communicate(timeout=120)[1] for it in processes] == [""] * 3
    assert len(set(paid())) == SIZE
    run_rightly(project)
    assert paid() == []


def test_kill_9_loses_only_the_calls_in_flight(project, job, paid):
    for lines in (20, 90, 170):
        with project.start("run", "p.yaml") as process:
            for _ in range(lines):
                process.stdout.readline()
            process.kill()
    assert "warning" not in run_rightly(project)
    assert len(paid()) <= SIZE + 3 * 4


def test_a_full_disk_costs_a_warning_and_keeps_what_was_stored(project, job, paid):
    script = """
        import asyncio, resource, loopkit
        from jobs import ask
        async def main():
            async with loopkit.Runtime(state_dir=".loopkit") as runtime:
                # Only the cache is to feel it, so this map has no journal.
                runtime._host.is_durable = False
                hear = {loopkit.Logged: lambda it: print(it.message)}
                async with runtime.map(ask, range(400), cache=True, on_event=hear) as rows:
                    print(sum([row["output"] == f"{row['item']:04}" * 100 async for row in rows]))
                runtime._host.is_durable = True
        asyncio.run(main())
    """
    project.write("script.py", script)

    def run(most):
        limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))  # noqa: E731
        command = [sys.executable, "script.py"]
        return subprocess.run(command, preexec_fn=limit, capture_output=True, text=True).stdout

    warning, right = run(200_000).splitlines()
    assert ("cache.db cannot be written" in warning, right) == (True, "400")
    assert len(paid()) == 400
    assert run(resource.RLIM_INFINITY) == "400\n"
    assert 0 < len(paid()) < 400


def overwrite(file, at, content):
    with file.open("r+b") as stream:
        stream.seek(at)
        stream.write(content)


@pytest.mark.parametrize(
    ("spoil", "most_paid"),
    [
        (lambda file: file.write_text("Not a database at all. " * 99), SIZE),
        (lambda file: file.write_bytes(file.read_bytes()[:50_000]), SIZE),
        (lambda file: overwrite(file, 20 * 4096, random.Random(1).randbytes(4096)), 40),
        (lambda file: overwrite(file, file.read_bytes().rindex(b"00070007"), b"9"), 1),
        (lambda file: overwrite(file, file.read_bytes().rindex(b"00070007"), b"\xff"), 1),
    ],
    ids=["replaced", "cut", "page", "byte", "no text"],
)
def test_damage_costs_misses_and_a_warning_once(project, job, paid, spoil, most_paid):
    run_rightly(project)
    with closing(sqlite3.connect(job)) as cache:
        cache.execute("vacuum")  # No stale copy of a row stays.
    paid()
    spoil(job)
    assert "damaged" in run_rightly(project)
    assert 0 < len(paid()) <= most_paid
    assert "warning" not in run_rightly(project)
    assert (paid(), sorted(it.name for it in project.state.glob("cache*"))) == ([], ["cache.db"])


def test_a_newer_format_is_left_as_it_is(project, job):
    run_rightly(project)
    with closing(sqlite3.connect(job)) as cache:
        cache.execute(f"pragma user_version = {FORMAT + 1}")
    before = job.read_bytes()
    assert "from a newer release" in run_rightly(project)
    assert (project.cli("prune", "--cache").returncode, job.read_bytes()) == (2, before)


def test_prune_deletes_the_old_or_all_and_makes_room(project, job):
    assert "Deleted 0 cached results" in project.cli("prune", "--cache").stderr
    run_rightly(project)
    with closing(sqlite3.connect(job)) as cache, cache:
        old = cache.execute("update results set stored = stored - 86400 * 3 where call < '8'")
    pruned = project.cli("prune", "--cache", "--older-than", "2d").stderr
    assert f"Deleted {old.rowcount} cached results, and kept {SIZE - old.rowcount}" in pruned
    assert "such as 12h" in project.cli("prune", "--cache", "--older-than", "2").stderr
    project.cli("prune", "--cache")
    assert job.stat().st_size < 20_000
    assert len(project.cli("runs").stdout.splitlines()) == 2


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_cache_still_hits(project, paid, version):
    shutil.copytree(FORMATS / str(version), project.path, dirs_exist_ok=True)
    project.write("empty.db", b"")
    with closing(sqlite3.connect(project.write(".loopkit/cache.db", b""))) as cache:
        cache.executescript(stored := (project.path / "cache.sql").read_text())
    done = project.cli("run", "main.yaml", "--json", env={"API_TOKEN": "hunter2"})
    is_same, drawn = json.loads(done.stdout)["output"]
    assert (is_same, str(drawn) in stored, paid()) == (True, True, [])


async def test_mending_keeps_the_results_beside_a_damaged_page(tmp_path):
    """These keys start alike, so that one query of the mending meets them all."""
    cache, warned = Cache(tmp_path / "cache.db"), []
    keys = [f"abc{n:05x}" for n in range(SIZE)]
    cache.open(warned.append, create=True)
    for key in keys:
        cache.store(Stored(key, "", 1.0, "x" * 400), warned.append)
    cache.close()
    overwrite(cache.file, 20 * 4096, random.Random(1).randbytes(4096))
    cache.open(warned.append, create=True)
    found = [[key for key in keys if cache.find(key, warned.append)] for _ in range(2)]
    cache.close()
    assert (set(found[0]) <= set(found[1]), len(warned)) == (True, 1)
    assert SIZE - 12 < len(found[1]) < SIZE
