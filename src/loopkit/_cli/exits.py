"""How a run at the command line ends: by signals, and with which exit code."""

import asyncio
import math
import os
import signal
import sys
import threading
import time

from loopkit._cli.main import FAILED
from loopkit._runtime.live_run import LiveRun
from loopkit._store.history import RunInfo
from loopkit._work.options import DEFAULT_GRACE

SUSPENDED = 3

# `timeout`, `uv run` and the like pass on a signal that the whole process group has had already.
_SECONDS_OF_AN_ECHO = 0.03
# A command that is stopped has 2 s to end.
_SECONDS_TO_STOP = 3


def exit_code(run: RunInfo, number: int | None) -> int:
    """`number` is that of the signal which has cancelled the run. `--limit` gives no reason."""
    if run.status == "cancelled":
        return 128 + (number or signal.SIGTERM)
    if run.status == "suspended":
        return SUSPENDED if run.error else 0
    return 0 if run.status in ("success", "skipped") else FAILED


def drain_on_signals(handle: LiveRun, grace: float | None) -> None:
    """The first signal drains the run, the second stops it, and the third ends the process."""
    loop, times = asyncio.get_running_loop(), list[float]()
    usual = DEFAULT_GRACE if grace is None else grace
    at_keyboard = math.inf if grace is None and sys.stderr.isatty() else usual

    # Not the event loop's handlers, which could not end an action that never gives way.
    def on_signal(number: int, _: object) -> None:
        if times and (
            number == signal.SIGHUP or time.monotonic() - times[-1] < _SECONDS_OF_AN_ECHO
        ):
            return
        times.append(time.monotonic())
        if len(times) > 2:
            os._exit(128 + number)
        if len(times) == 2:
            threading.Thread(target=_exit_if_stuck, args=(handle, number), daemon=True).start()
        wait = at_keyboard if number == signal.SIGINT else usual
        loop.call_soon_threadsafe(handle.interrupt, number, wait)

    # Python runs a handler only when the main thread is awake, and a signal may land on another.
    # Once the loop has had a handler of its own, every signal wakes it.
    loop.add_signal_handler(signal.SIGTERM, object)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, on_signal)


def _exit_if_stuck(handle: LiveRun, number: int) -> None:
    end = time.monotonic() + _SECONDS_TO_STOP
    while time.monotonic() < end:
        time.sleep(0.1)
        if handle.is_cleaning_up:
            end = time.monotonic() + _SECONDS_TO_STOP
    os._exit(128 + number)
