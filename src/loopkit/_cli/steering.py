"""The commands that watch and steer a run from another terminal."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from loopkit._cli.console import ENDINGS
from loopkit._cli.exits import exit_code
from loopkit._cli.follower import Follower
from loopkit._cli.loop_options import KEYS, take, with_options
from loopkit._cli.options import run_argument, state_option
from loopkit._display import text
from loopkit._display.causes import Causes
from loopkit._display.progress import display, plain_line
from loopkit._language.errors import PipelineError
from loopkit._runtime import mailbox
from loopkit._runtime.mailbox import PATIENCE, PROGRESS, Message, NoAnswer
from loopkit._runtime.steering import spelt
from loopkit._store.history import StoredRun, find_run, open_run, run_names
from loopkit._store.state import default_state, is_held, run_folder

_PACE = {names: traits for names, traits in KEYS.items() if names.endswith((" parallel", " rate"))}
_ENDINGS = ENDINGS | {
    "interrupted": "was interrupted, as its process died",
    "running": "has just been resumed",
}


@click.command()
@run_argument
@state_option
def watch(run_id: str | None, state_dir: Path | None) -> None:
    """Show a run's progress until it ends, and exit with its code.

    RUN is an id or the start of one. The default is the latest that is running. Ctrl-C leaves the
    run alone.

    \b
    Example:
      loopkit watch 3fa9
    """
    folder = _find(state_dir, run_id)
    text.say(f"The run {folder.name} is {'' if is_held(folder) else 'not '}running.")
    while is_held(folder):
        _follow(folder)
    sys.exit(_sum_up(folder))


def _follow(folder: Path) -> None:
    follower = Follower()
    with closing(display(follower.loops, Causes(), follower.holds.copy)):
        for answer in _until_it_ends(folder):
            if follower.hear(answer) and not text.is_terminal(sys.stderr):
                text.say(plain_line(follower.loops.active(time.monotonic()), follower.holds))


def _until_it_ends(folder: Path) -> Iterator[Message]:
    """Yield the run's progress, ten times a second."""
    is_said = False
    while answer := _send(folder, {"command": PROGRESS}):
        if answer["awaits_input"] and not is_said:
            is_said = True
            text.say(
                "The run has stopped, and keeps the rest of its piped input for a resume. To do "
                f"without, type: loopkit cancel {folder.name}"
            )
        yield answer


@click.command()
@run_argument
@state_option
def suspend(run_id: str | None, state_dir: Path | None) -> None:
    """Have a run start nothing new, and wait until it has stopped.

    The actions in flight end, however long they take. RUN is an id or the start of one. The default
    is the latest that is running.

    \b
    Example:
      loopkit suspend 3fa9
    """
    _stop(_find(state_dir, run_id), "suspend")


@click.command()
@run_argument
@state_option
def cancel(run_id: str | None, state_dir: Path | None) -> None:
    """Cancel a run as SIGTERM does, and wait until it has stopped.

    The actions in flight get the run's --grace, unless it is cancelled a second time. RUN is an id
    or the start of one. The default is the latest that is running.

    \b
    Example:
      loopkit cancel 3fa9
    """
    _stop(_find(state_dir, run_id), "cancel")


def _stop(folder: Path, command: str) -> None:
    if calls := ask(folder, {"command": command})["calls"]:
        text.say(f"Waiting for {text.counted(calls, 'call')} in flight in the run {folder.name}.")
    for _ in _until_it_ends(folder):
        pass
    _sum_up(folder)


@click.command()
@run_argument
@click.option("--step", metavar="NAME", help="The loop, if the run has several.")
@with_options(_PACE)
@state_option
def adjust(run_id: str | None, step: str | None, state_dir: Path | None, **options: Any) -> None:
    """Change the pace of a run's loop, now and for later resumes.

    RUN is an id or the start of one. The default is the latest that is running.

    \b
    Example:
      loopkit adjust 3fa9 -j 20 --rate 50/s
    """
    if not (keys := take(options, _PACE)):
        raise click.UsageError("Give -j N, --rate R or both.")
    folder = _find(state_dir, run_id)
    answer = ask(folder, {"command": "adjust", "step": step, "keys": keys})
    if "problems" in answer:
        raise PipelineError(*answer["problems"])
    text.say(f"'{answer['step']}' of the run {folder.name} now has {spelt(keys)}.")


def _find(state_dir: Path | None, run_id: str | None) -> Path:
    """A resumed run may be the only one that is running, though others have started since."""
    state, started = state_dir or default_state(), {}
    if run_id is None:
        for folder in filter(is_held, (run_folder(state, it) for it in run_names(state))):
            started[folder] = time.time()
            with suppress(PipelineError), closing(StoredRun(folder)) as run:
                started[folder] = run.head.started
    return (
        max(started, key=started.__getitem__) if started else find_run(state, run_id, text.warn)[0]
    )


def ask(folder: Path, request: Message) -> Message:
    """Raises `PipelineError` if the run is not running, or does not answer."""
    return _send(folder, request) or _refuse(folder, request["command"])


def _send(folder: Path, request: Message) -> Message | None:
    """Returns None if the run is not running."""
    try:
        return mailbox.send(folder, request) if is_held(folder) else None
    except NoAnswer:
        outcome = "" if request["command"] == PROGRESS else ", so nothing was changed"
        raise PipelineError(
            f"the run {folder.name} does not answer within {PATIENCE} s{outcome}. Its process may "
            "be stopped, as by Ctrl-Z, or an action may be blocking it. Continue it, or kill it."
        ) from None


def _refuse(folder: Path, command: str) -> NoReturn:
    with open_run(folder.parent.parent, folder.name, text.warn) as (run, _):
        status = run.status(run.head.status)
    cause = f"the run {folder.name} is not running: it {_ENDINGS[status]}."
    options = " -j N --rate R" * (command == "adjust")
    remedy = "" if status == "success" else f" To go on: loopkit resume {folder.name}{options}"
    raise PipelineError(cause + remedy)


def _sum_up(folder: Path) -> int:
    """Say how a run has ended, and return its exit code."""
    with open_run(folder.parent.parent, folder.name, text.warn) as (run, _):
        info, stored = run.info(), json.loads(run.head.request)
        rows = [(step.name, counts) for step in run.steps("") if (counts := run.counts(step))]
    ending = text.painted(_ENDINGS[info.status], info.status, sys.stderr)
    lines = [f"{text.one_line(info.pipeline)} {ending} (run {info.id})"]
    cells = [(text.one_line(name), text.outcomes(counts)) for name, counts in rows]
    lines += [f"  {line}" for line in text.aligned(cells)]
    lines += [f"  {text.indented(info.error)}"] if info.error else []
    text.write_stderr("".join(f"{line}\n" for line in lines))
    return exit_code(info, stored.get("signal"))
