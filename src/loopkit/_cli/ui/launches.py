"""Runs the commands that the page's actions stand for."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopkit._cli.main import FAILED, REFUSED
from loopkit._cli.page.cells import cut_message
from loopkit._cli.ui.jobs import stamp_of
from loopkit._language.errors import BusyError
from loopkit._store.history import StoredRun

OUTPUT, MESSAGES = "resumed.out", "resumed.err"

_MESSAGE_WIDTH = 2000


def command_line(words: list[str], folder: Path) -> list[str]:
    """With `-P`, no file in the working directory can pass for a module."""
    return [sys.executable, "-P", "-m", "loopkit", *words, f"--state-dir={folder.parent.parent}"]


def last_words(stderr: bytes) -> str:
    return cut_message(stderr.decode(errors="replace").strip(), _MESSAGE_WIDTH)


@dataclass
class _Launch:
    command: str
    #: These come when its process has ended.
    code: int | None = None
    said: str = ""
    stamp: str = ""


class Launches:
    """The last resume that the page has started, for each run."""

    def __init__(self) -> None:
        #: How many it has started. One that is refused leaves no other trace in its run.
        self.count = 0
        self._launches: dict[Path, _Launch] = {}
        self._lock = threading.Lock()

    def start(self, run: StoredRun, words: list[str], command: str) -> None:
        """Only the output of `each` is kept. Other output may hold items that are hidden."""
        folder = run.folder
        output = folder / OUTPUT if json.loads(run.head.request).get("printing") else os.devnull
        with self._lock, Path(output).open("ab") as stdout:
            if (last := self._launches.get(folder)) and last.code is None:
                raise BusyError("The run is being resumed already.")
            with (folder / MESSAGES).open("wb") as stderr:
                process = subprocess.Popen(
                    command_line(words, folder),
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            launch = self._launches[folder] = _Launch(command)
            self.count += 1
        threading.Thread(target=_wait, args=(process, launch, folder), daemon=True).start()

    def describe(self, run: StoredRun) -> dict[str, Any] | None:
        """Say that a resume is about to begin, or what went wrong where the journal does not."""
        if (launch := self._launches.get(run.folder)) is None or run.is_live:
            return None
        if launch.code is None:
            return {"isStarting": True}
        is_untold = launch.code == REFUSED or (launch.code, run.head.status) == (FAILED, "success")
        if is_untold and launch.stamp == stamp_of(run.folder):
            return {"problem": launch.said, "command": launch.command}
        return None


def _wait(process: "subprocess.Popen[bytes]", launch: _Launch, folder: Path) -> None:
    code = process.wait()
    try:
        with (folder / MESSAGES).open("rb") as stderr:
            stderr.seek(max(stderr.seek(0, os.SEEK_END) - _MESSAGE_WIDTH, 0))
            launch.said = last_words(stderr.read())
    except OSError as error:
        launch.said = f"{error.filename}: {error.strerror}."
    launch.stamp, launch.code = stamp_of(folder), code
