"""`loopkit.map` where people call it: in a real Jupyter kernel, and in a script on a terminal."""

import re
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest
from jupyter_client import KernelManager
from waiting import until

PAYING = """
    import time
    from pathlib import Path

    import loopkit

    def pay(call):
        with open("paid", "a") as file:
            file.write(f"{call}\\n")

    def square(number):
        pay(number)
        while number > 2 and not Path("open").exists():
            time.sleep(0.01)
        return number * number
"""
SQUARES = 'print(loopkit.map(square, range(1, 7), parallel=2, run_id="june"))'
PRINTED = "[1, 4, 9, 16, 25, 36]"
DRAINING = "for 2 calls in flight"


def paid():
    return sorted(Path("paid").read_text().split())


def wait_until_two_are_held():
    until(lambda: paid() == ["1", "2", "3", "4"])


class Cell:
    """A cell that has been sent to a kernel, and what a front end has got for it so far."""

    def __init__(self, client, code):
        self._client, self._id = client, client.execute(textwrap.dedent(code), stop_on_error=False)
        self.stdout = self.stderr = ""
        self.frames, self.error, self.is_over = [], None, False

    def wait_until(self, condition):
        while not condition():
            assert not self.is_over, (self.error, self.stderr, self.frames)
            self._take(self._client.get_iopub_msg(timeout=60))

    def _take(self, message):
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != self._id:
            return
        if kind == "stream":
            setattr(self, content["name"], getattr(self, content["name"]) + content["text"])
        elif kind in ("display_data", "update_display_data"):
            self.frames.append({"kind": kind, **content["transient"], **content["data"]})
        elif kind == "error":
            self.error = content["ename"], content["evalue"]
        elif kind == "status":
            self.is_over = content["execution_state"] == "idle"

    def finish(self):
        self.wait_until(lambda: self.is_over)
        return self


class Notebook:
    def __init__(self, manager, client):
        self.interrupt, self._client = manager.interrupt_kernel, client

    def start(self, code):
        return Cell(self._client, code)

    def run(self, code):
        cell = self.start(code).finish()
        assert (cell.error, cell.stderr) == (None, "")
        return cell.stdout.strip()


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    with pytest.MonkeyPatch.context() as patch, ExitStack() as exits:
        for name in "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
            patch.setenv(name, str(folder / name.lower()))
        patch.delenv("LOOPKIT_STATE_DIR", raising=False)
        # Another process could take a port between its choice and the kernel's start.
        manager = KernelManager(
            transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "kernel.json")
        )
        manager.start_kernel(cwd=folder)
        exits.callback(manager.shutdown_kernel, now=True)
        client = manager.client()
        client.start_channels()
        exits.callback(client.stop_channels)
        client.wait_for_ready(60)
        yield Notebook(manager, client)


@pytest.fixture
def notebook(kernel, project):
    project.write("paid", "")
    kernel.run(f"%reset -f\nimport os\nos.chdir({str(project.path)!r})")
    kernel.run(PAYING)
    yield kernel
    # A test that has failed may have left its cell waiting.
    project.write("open", "")


@pytest.fixture
def script(project, terminal):
    """Gives a function that starts a script of `SQUARES` on a terminal."""
    project.write("paid", "")
    project.write("job.py", textwrap.dedent(PAYING) + SQUARES)
    return lambda **options: terminal("job.py", executable=sys.executable, **options)


def test_a_notebook_shows_one_bar_that_moves_to_its_end(notebook, project):
    cell = notebook.start(SQUARES)
    cell.wait_until(lambda: any("2/6 (33%)" in it["text/plain"] for it in cell.frames))
    project.write("open", "")
    first, *later = cell.finish().frames
    assert (cell.stdout, cell.stderr) == (f"{PRINTED}\n", "")
    assert {(it["kind"], it["display_id"]) for it in later} == {
        ("update_display_data", first["display_id"])
    }
    assert later[-1]["text/plain"].startswith("6/6 (100%)")
    assert '<progress value="6" max="6"' in later[-1]["text/html"]


def test_an_interrupted_cell_pays_only_for_the_rest_when_it_is_run_again(notebook, project):
    cell = notebook.start(SQUARES)
    wait_until_two_are_held()
    notebook.interrupt()
    cell.wait_until(lambda: DRAINING in cell.stderr)
    project.write("open", "")
    assert cell.finish().error[0] == "KeyboardInterrupt" and cell.stdout == ""
    assert paid() == ["1", "2", "3", "4"]
    assert notebook.run("import asyncio\nprint(await asyncio.sleep(0, 'usable'))") == "usable"
    assert notebook.run(SQUARES) == PRINTED
    assert paid() == ["1", "2", "3", "4", "5", "6"]


def test_a_second_interrupt_gives_up_the_calls_in_flight(notebook, project):
    cell = notebook.start(SQUARES)
    wait_until_two_are_held()
    notebook.interrupt()
    cell.wait_until(lambda: DRAINING in cell.stderr)
    notebook.interrupt()
    assert cell.finish().error[0] == "KeyboardInterrupt"
    project.write("open", "")
    assert notebook.run(SQUARES) == PRINTED
    assert paid() == ["1", "2", "3", "3", "4", "4", "5", "6"]


def test_a_cached_step_hits_when_its_cell_is_run_again_and_misses_once_edited(notebook):
    cell = """
        @loopkit.step(cache=True)
        def scale(number: int) -> int:
            pay(number)
            return number * 10

        print(loopkit.map(lambda number: scale(number) + 1, [1, 2]))
    """
    assert (notebook.run(cell), paid()) == ("[11, 21]", ["1", "2"])
    assert (notebook.run(cell), paid()) == ("[11, 21]", ["1", "2"])
    edited = cell.replace("* 10", "* 100")
    assert (notebook.run(edited), paid()) == ("[101, 201]", ["1", "1", "2", "2"])


def test_a_data_frame_gets_a_column(notebook):
    cell = """
        import pandas

        orders = pandas.DataFrame({"units": [3, 1, 2], "price": [1.5, 4, 10]}, index=[30, 10, 20])
        orders["total"] = loopkit.map(lambda row: row["units"] * row["price"], orders, parallel=3)
        print(orders["total"].to_dict(), orders["total"].dtype)
    """
    assert notebook.run(cell) == "{30: 4.5, 10: 4.0, 20: 20.0} float64"


def test_a_terminal_has_a_bar_that_is_erased_at_the_end(script, project):
    run = script()
    assert re.search(r"━+─+ +2/6 \(33%\)", run.wait_for("2/6")[-1])
    project.write("open", "")
    assert run.finish() == 0
    assert run.lines == [PRINTED] and not run.screen.cursor.hidden


def test_ctrl_c_lets_the_calls_in_flight_end_and_keeps_them(script, project):
    run = script()
    wait_until_two_are_held()
    run.wait_for("2/6")
    run.type(b"\x03")
    run.wait_for(DRAINING)
    project.write("open", "")
    assert run.finish() == -signal.SIGINT
    assert run.lines[-1] == "KeyboardInterrupt" and not re.search("[━─]", "".join(run.lines))
    assert paid() == ["1", "2", "3", "4"]
    again = script()
    assert (again.finish(), again.lines) == (0, [PRINTED])
    assert paid() == ["1", "2", "3", "4", "5", "6"]


def test_there_is_no_bar_when_stderr_is_piped(script, project):
    run = script(stderr=subprocess.PIPE)
    wait_until_two_are_held()
    # A bar comes after a delay, which is over once a map that began later shows its own.
    project.write("later/job.py", Path("job.py").read_text())
    script(cwd=project.path / "later").wait_for("2/6")
    project.write("open", "")
    assert run.finish() == 0
    assert (run.raw, run.process.stderr.read()) == (f"{PRINTED}\r\n".encode(), "")
