"""Works out how to go on with stored runs. All of it blocks."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from loopkit._language.errors import InvalidError, PipelineError
from loopkit._runtime.job import find_functions, functions_in_modules
from loopkit._runtime.map import MAP_STEP
from loopkit._runtime.request import is_recoverable
from loopkit._store.history import StoredRun, list_runs


class StoredJob(NamedTuple):
    function: Callable[..., Any]
    keys: dict[str, Any]


def unfinished_runs(state: Path, warn: Callable[[str], None]) -> list[str]:
    """Return the ids of the suspended and the interrupted runs, oldest first."""
    found = []
    for info in reversed(list_runs(state, warn)):
        if info.status in ("suspended", "interrupted"):
            with suppress(PipelineError), closing(StoredRun(state / "runs" / info.id)) as run:
                found += [info.id] if is_recoverable(run.head) else []
    return found


def stored_job(folder: Path, functions: Sequence[Any], function: Any = None) -> StoredJob | None:
    """Returns None if `start` was given no function. Raises `PipelineError`.

    Without a `function`, that is one of `functions` too, as those of its keys may be.
    """
    with closing(StoredRun(folder)) as run:
        stored, salt = json.loads(run.head.request), run.head.salt
    if stored.get("printing") or stored.get("piped"):
        raise InvalidError(f"it belongs to a terminal. Type: loopkit resume {folder.name}")
    if not (job := stored.get("job")):
        return None
    function = function or find_functions(job["function"], functions, salt)
    keys = find_functions(job["keys"], [*functions, *functions_in_modules(job["keys"])], salt)
    return StoredJob(function, keys | stored["keys_by_loop"].get(MAP_STEP, {}))
