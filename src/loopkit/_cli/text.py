"""How the command line spells things."""

import re
from typing import Any

from loopkit._language.values import jsonable
from loopkit._store.history import RunResult

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape the characters with which data could steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def result_json(result: RunResult) -> dict[str, Any]:
    fields = ("id", "pipeline", "status", "parent_id", "started", "ended", "output", "error")
    steps = {
        name: {"status": step.status, "error": step.error, "counts": step.counts}
        for name, step in result.steps.items()
    }
    return {name: jsonable(getattr(result, name)) for name in fields} | {"steps": steps}
