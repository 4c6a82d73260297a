"""What the page can do to a run. Each action is a command, with its effects or its refusal."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from loopkit._cli.options import state_words
from loopkit._cli.page.cells import NAME_WIDTH, cut
from loopkit._cli.ui.launches import OUTPUT
from loopkit._language.errors import InvalidError, NotFoundError
from loopkit._language.project import shown_path
from loopkit._runtime.request import why_only_its_program_can_resume
from loopkit._store import queries
from loopkit._store.batch import with_peers
from loopkit._store.codec import Codec, why_unavailable
from loopkit._store.history import StoredRun
from loopkit._store.rows import SecretRow
from loopkit._store.secrets import Secrets, envs_of

_GOES_ON = "Unfinished and failed work runs again. What has succeeded is kept."
_OWN_PROCESS = "The run gets a process of its own, which goes on if this page is closed."


class Plan(NamedTuple):
    """`words` follow `loopkit`. With a `refusal`, they are for the user to type."""

    effects: list[str]
    words: list[str]
    refusal: str = ""

    def command(self, state: Path) -> str:
        return shlex.join(["loopkit", *self.words, *state_words(state)]) if self.words else ""


def plan(run: StoredRun, action: str, given: Mapping[str, str]) -> Plan:
    """`given` has the `path` of a loop or an item, and a new `parallel` and `rate`."""
    stored = json.loads(run.head.request) or {}
    match action:
        case "suspend":
            effect = "No further action starts, and those in flight end. You can resume it later."
            return _while_running(run, Plan([effect], ["suspend", run.id]))
        case "cancel" if stored.get("signal"):
            effect = "It is being cancelled already. This stops the actions in flight at once."
            return _while_running(run, Plan([effect], ["cancel", run.id]))
        case "cancel":
            effect = (
                "No further action starts. Those in flight get the run's grace time, and are then "
                "stopped, so a resume repeats them."
            )
            return _while_running(run, Plan([effect], ["cancel", run.id]))
        case "adjust":
            name = queries.step_name(run.database, given.get("path", ""))
            keys = [
                f"--{key}={given[key].strip()}" for key in ("parallel", "rate") if given.get(key)
            ]
            effect = f"The new pace of '{cut(name, NAME_WIDTH)}' holds now, and for later resumes."
            return _while_running(run, Plan([effect], ["adjust", run.id, f"--step={name}", *keys]))
        case "resume":
            return _resuming(run, [_GOES_ON], [])
        case "retry":
            effect = "Every failure runs again, also if it was ignored or tolerated."
            return _resuming(run, [effect, _GOES_ON], ["--retry-failed"])
        case "redo":
            return _redoing(run, given.get("path", ""))
    raise InvalidError("There is no such action.")


def _while_running(run: StoredRun, wanted: Plan) -> Plan:
    return wanted if run.is_live else Plan([], [], "The run is not running any more.")


def _redoing(run: StoredRun, path: str) -> Plan:
    row = queries.iteration_at(run.database, path)
    if row is None or not row.number:
        raise NotFoundError("The run no longer has this item.")
    name = queries.step_name(run.database, row.loop)
    item = f"Item {row.position:,} of '{cut(name, NAME_WIDTH)}'"
    effects = [f"{item} runs again from its start, past the cache."]
    if row.batch:
        effects.append(f"So may the rest of its batch of {len(with_peers(run.database, row)):,}.")
    effects.append("The steps after the loop are brought up to date.")
    if run.head.status != "success" or run.head.ignored:
        effects.append(
            "The failed items of its loop, and of any around that, run again too, also if they "
            "were ignored. So does the run's other unfinished work."
        )
    return _resuming(run, effects, [f"--redo={name}", f"--item={run.id}{path}"])


def _resuming(run: StoredRun, effects: list[str], options: list[str]) -> Plan:
    stored, words = json.loads(run.head.request), ["resume", run.id, *options]
    if run.is_live:
        return Plan([], words, "The run is running, and one process at a time may hold it.")
    if not stored:
        return Plan([], [], "The run never started. Start it anew.")
    secrets, rows = Secrets(run.head.salt, save=lambda _: None), run.database.rows(SecretRow)
    secrets.refill(rows, {})
    codec = Codec(run.id, run.database, secrets)
    if cause := why_only_its_program_can_resume(stored, codec):
        return Plan([], [], cause[0].upper() + cause[1:])
    values, envs = codec.unpack_partly(stored["vars"]), envs_of(rows)
    lost = [name for name in values if why_unavailable(values[name])]
    lost = [name for name in lost if not os.environ.get(envs.get(name, ""))]
    unset = {env for name, env in envs.items() if env and name not in values} - os.environ.keys()
    if lost or unset:
        names = ", ".join([*(f"'{name}'" for name in lost), *sorted(unset)])
        first = f"Set {' and '.join(sorted(unset))} in a terminal, and type:" if unset else ""
        cause = f"Secrets are never stored, and loopkit ui was started without {names}."
        words += [word for name in lost for word in ("--set", name)]
        return Plan([], words, f"{cause} {first or 'This command asks for it:'}")
    if stored.get("printing"):
        effects = [*effects, f"What it prints is added to {shown_path(run.folder / OUTPUT)}."]
    return Plan([*effects, _OWN_PROCESS], words)
