import asyncio
import os
import signal
import threading

import pytest

import loopkit


def making(command, keys="", path="out/a.tar.gz"):
    params = f'{{command: "echo x >> paid; {command}"}}'
    return f"steps: [{{name: s, action: shell.run, creates: '{path}', params: {params}, {keys}}}]"


def files(project):
    return {it.name: it.read_text() for it in (project.path / "out").iterdir()}


async def test_a_file_is_made_once_under_a_name_with_its_suffix(project, paid):
    text = making("basename {{ target }} > {{ target }}; test ! -e out/a.tar.gz")
    first, second = [(await project.run(text)).steps["s"].data for _ in range(2)]
    assert (first["path"], first["exit_code"], second) == (
        "out/a.tar.gz",
        0,
        {"path": first["path"]},
    )
    assert (files(project), paid()) == ({"a.tar.gz": "a.tar.gz\n"}, ["x"])


@pytest.mark.parametrize("path", ["{{ target }}", "out/a.tar.gz"])
@pytest.mark.parametrize(
    ("rest", "keys"), [("exit 1", ""), ("sleep 60", "timeout: 0.3"), ("true", "fail_when: true")]
)
async def test_a_failure_leaves_no_file(project, path, rest, keys):
    result = await project.run(making(f"echo half > {path}; {rest}", keys))
    assert (result.status, files(project)) == ("failure", {})


@pytest.mark.parametrize("path", ["{{ target }}", "out/a.tar.gz"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_half_a_file_never_passes_for_a_whole_one(project, path, number):
    wait = "test -e quick || { echo > started; sleep 60; }"
    project.write("p.yaml", making(f"echo half >> {path}; {wait}; echo whole >> {path}"))
    os.mkfifo(started := project.path / "started")
    with project.start("run", "p.yaml", "--grace", "0") as process:
        started.read_text()
        process.send_signal(number)
    project.write("quick", "")
    assert project.cli("run", "p.yaml").returncode == 0
    assert files(project) == {"a.tar.gz": "half\nwhole\n"}


async def test_with_a_cache_the_call_must_be_equal_and_the_file_unchanged(project, paid):
    project.write("out/a.tar.gz", "another's")
    for word, calls in [("one", 1), ("one", 0), ("two", 1), ("one", 1)]:
        await project.run(making(f"echo {word} > {{{{ target }}}}", "cache: true"))
        assert (files(project), len(paid())) == ({"a.tar.gz": f"{word}\n"}, calls)
    for command in ("true", "exit 1"):
        assert (await project.run(making(command, "cache: true"))).status == "failure"
        assert files(project) == {"a.tar.gz": "one\n"}


async def test_two_runs_take_turns_at_one_file(project, paid):
    project.write("p.yaml", making("echo whole > {{ target }}"))
    async with project.runtime() as runtime:
        results = await asyncio.gather(runtime.run("p"), runtime.run("p"))
    assert ([it.status for it in results], paid()) == (["success"] * 2, ["x"])


@pytest.mark.parametrize(
    ("items", "message"), [("[a, a]", "is also the file of item 1"), ("[../a]", "leads out of")]
)
async def test_an_item_cannot_take_the_file_of_another_or_leave_its_folder(project, items, message):
    text = making("touch {{ target }}", f"loop: {items}, pause: 0", "out/{{ item }}")
    assert message in (await project.run(text)).error


async def test_a_writer_and_a_folder_can_be_the_target(project):
    write = "{action: file.write, creates: out/a, params: {filename__ref: target, text: b}}"
    assert (await project.run(f"steps: [{write}]")).steps["step_1"].data == {"path": "out/a"}
    await project.run(making("mkdir {{ target }}; touch {{ target }}/part", path="parts"))
    assert (files(project), (project.path / "parts/part").exists()) == ({"a": "b"}, True)


def test_refresh_redo_and_update_make_it_anew_and_a_dry_run_does_not(project, paid, edit):
    project.write("p.yaml", making("echo one > {{ target }}"))
    assert "would run" in project.cli("run", "p.yaml", "--dry-run").stdout
    assert not (project.path / "out").exists()
    for order in (["run", "p.yaml"], ["run", "p.yaml", "--refresh"], ["resume", "--redo", "s"]):
        project.cli(*order)
        assert paid() == ["x"]
    assert project.cli("run", "p.yaml", "--dry-run").stdout == ""
    edit("p.yaml", "one", "two")
    project.cli("resume", "--update")
    assert files(project) == {"a.tar.gz": "two\n"}
    (project.path / "out/a.tar.gz").unlink()
    project.cli("resume", "--update")
    assert paid() == ["x", "x"]


async def test_map_gives_its_function_the_target(project):
    def shout(word, target):
        return target.write_text(word.upper())

    project.write("out/a", "old")
    async with (
        loopkit.Runtime(project.path) as runtime,
        runtime.map(shout, ["a", "b"], creates=lambda word: f"out/{word}") as rows,
    ):
        outputs = [row["output"] async for row in rows]
    assert outputs == [{"path": "out/a"}, {"path": "out/b", "value": 1}]
    assert files(project) == {"a": "old", "b": "B"}


async def test_a_folder_hits_only_while_its_files_are_unchanged(project):
    for word in ("one", "two", "one"):
        command = f"mkdir {{{{ target }}}}; echo {word} > {{{{ target }}}}/f; echo {{{{ target }}}}"
        result = await project.run(making(command, "cache: true", "out"))
        assert (files(project), result.steps["s"].data["stdout"]) == ({"f": f"{word}\n"}, "out")


async def test_what_a_timed_out_thread_writes_is_not_taken_for_the_file(project, monkeypatch):
    go_on, has_written = threading.Event(), threading.Event()
    loop = asyncio.get_running_loop()
    now = loop.time

    @loopkit.action("late")
    def late(ctx, is_late: bool):
        if is_late:
            # The time is up only now: a call that had not begun would never be made.
            loop.call_soon_threadsafe(monkeypatch.setattr, loop, "time", lambda: now() + 3600)
            go_on.wait(60)
        (ctx.project / "out/a").write_text("half" if is_late else "whole")
        has_written.set()

    project.plugins.append(late)
    text = "steps: [{action: late, creates: out/a, %s}]"
    result = await project.run(text % "params: {is_late: true}, timeout: 3600")
    assert "timed out" in result.error
    go_on.set()
    assert has_written.wait(60)
    await project.run(text % "params: {is_late: false}")
    assert files(project) == {"a": "whole"}
