import fcntl
import os
import select
import shutil
import signal
import struct
import termios

import pyte
import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Terminal:
    """The command line on a real pseudo-terminal, and the screen that a person would see."""

    def __init__(self, project, *arguments, columns=100, lines=30, env=None, **streams):
        self.screen = pyte.HistoryScreen(columns, lines, history=100_000)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self._near, far = os.openpty()
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        self.process = project.start(
            *arguments,
            env={"TERM": "xterm-256color", "NO_COLOR": "", "LC_ALL": "C.UTF-8"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(far, termios.TIOCSCTTY, 0),
            **{"stdout": far, "stderr": far} | streams,
        )
        os.close(far)

    @property
    def lines(self):
        """All that is on the screen or has scrolled off it."""
        columns = range(self.screen.columns)
        above = ["".join(line[x].data for x in columns) for line in self.screen.history.top]
        return "\n".join(line.rstrip() for line in above + self.screen.display).rstrip().split("\n")

    def _read(self):
        assert select.select([self._near], [], [], 60)[0], "\n".join(self.lines)
        try:
            chunk = os.read(self._near, 65536)
        except OSError:  # Linux's way to say that the other end has closed.
            chunk = b""
        self.raw += chunk
        self._stream.feed(chunk)
        return bool(chunk)

    def wait_for(self, *texts):
        """Give the lines of the first whole frame that shows all of these."""
        for _ in range(2000):
            shown = "\n".join(self.screen.display)
            if self.raw.endswith(b"A") and all(text in shown for text in texts):
                return self.lines
            if not self._read():
                break
        pytest.fail(f"{texts} never showed:\n" + "\n".join(self.lines))

    def type(self, keys):
        os.write(self._near, keys)

    def finish(self):
        while self._read():
            pass
        return self.process.wait(60)

    def close(self):
        with self.process:
            self.process.kill()
        os.close(self._near)


@pytest.fixture
def terminal(project):
    started = []

    def start(*arguments, **options):
        started.append(Terminal(project, *arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def gate(project):
    """Give the project the action `wait`, which lasts until the fixture is called."""
    project.write("loopkit.toml", 'plugins = ["gate.py"]')
    project.write(
        "gate.py",
        """
        import asyncio
        import loopkit

        @loopkit.action("wait")
        async def wait(ctx: loopkit.Context, name: str = "open"):
            while not (ctx.project / name).exists():
                await asyncio.sleep(0.01)
        """,
    )
    yield lambda name="open": project.write(name, "")
    project.write("open", "")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        pytest.skip("the page's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def serve(project):
    """Start `loopkit ui`, and give its process, which has its `address`."""
    started = []

    def start(*arguments, **options):
        started.append(server := project.start("ui", *arguments or ["--no-browser"], **options))
        server.address = server.stdout.readline().strip()
        return server

    yield start
    for server in started:
        server.send_signal(signal.SIGTERM)
        assert "Traceback" not in server.communicate(timeout=60)[1]
