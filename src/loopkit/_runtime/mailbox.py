"""How another process reaches a run: a request is a file in the run's folder, and so is its answer.

Whichever side deletes a request has it. So one that its sender has given up is never carried out.
"""

import asyncio
import json
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from loopkit._store.state import is_held

Message = dict[str, Any]

PROGRESS = "progress"
PATIENCE = 5
"""The seconds that a sender waits for an answer."""

_REQUEST, _ANSWER = ".request", ".answer"
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_CHECKS = 0.1, 0.02


class NoAnswer(Exception):
    pass


def send(run: Path, request: Message) -> Message | None:
    """Returns None if nothing holds the run any more. Raises `NoAnswer`. This blocks."""
    file = run / f"{time.time_ns()}-{os.getpid()}{_REQUEST}"
    answer, end = file.with_suffix(_ANSWER), time.monotonic() + PATIENCE
    _write(file, request)
    try:
        while True:
            is_live = is_held(run)  # Asked first, as a run may answer and then end.
            with suppress(FileNotFoundError):
                return json.loads(answer.read_bytes())  # type: ignore[no-any-return]
            if not is_live:
                return None
            if time.monotonic() > end and (_take(file) or time.monotonic() > end + PATIENCE):
                raise NoAnswer
            time.sleep(_SECONDS_BETWEEN_CHECKS)
    finally:
        _take(file)
        _take(answer)


def _write(file: Path, message: Message) -> None:
    (draft := file.with_suffix(".tmp")).write_text(json.dumps(message))
    draft.replace(file)


def _take(file: Path) -> bool:
    with suppress(OSError):
        file.unlink()
        return True
    return False


class Receiver(Protocol):
    @property
    def holds_folder(self) -> bool: ...

    def answer(self, request: Message) -> Message:
        """`PROGRESS` is asked on another thread, so that a busy event loop can still be watched."""


class Mailboxes:
    """One thread looks for the requests to all runs of a runtime, so no run pays for that."""

    def __init__(self) -> None:
        self._folders: dict[Receiver, Path] = {}
        self._is_closed: threading.Event | None = None

    def open(self, run: Path, receiver: Receiver) -> None:
        self._folders[receiver] = run
        if self._is_closed is None:
            self._is_closed = threading.Event()
            arguments = asyncio.get_running_loop(), self._is_closed
            threading.Thread(target=self._look, args=arguments, name="loopkit", daemon=True).start()

    def forget(self, receiver: Receiver) -> None:
        self._folders.pop(receiver, None)
        if not self._folders and self._is_closed:
            self._is_closed.set()
            self._is_closed = None

    def _look(self, loop: asyncio.AbstractEventLoop, is_closed: threading.Event) -> None:
        # With many runs it looks less often, which keeps its share of the time small.
        while not is_closed.wait(min(_SECONDS_BETWEEN_LOOKS + len(self._folders) / 1000, 2)):
            for receiver, folder in self._folders.copy().items():
                if not receiver.holds_folder:
                    continue
                for name in _requests_in(folder):
                    with suppress(OSError, ValueError, KeyError, RuntimeError):
                        _deliver(folder / name, receiver, loop)


def _requests_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return sorted(it.name for it in folder.iterdir() if it.name.endswith(_REQUEST))
    return []


def _deliver(file: Path, receiver: Receiver, loop: asyncio.AbstractEventLoop) -> None:
    def answer() -> None:
        if receiver.holds_folder and _take(file):
            with suppress(OSError):  # The sender says that there is no answer.
                _write(file.with_suffix(_ANSWER), receiver.answer(request))

    request = json.loads(file.read_bytes())
    if time.time() - file.stat().st_mtime > 4 * PATIENCE:  # Its sender was killed.
        _take(file)
    elif request["command"] == PROGRESS:
        answer()
    else:
        loop.call_soon_threadsafe(answer)
