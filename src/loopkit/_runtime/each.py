"""The pipeline behind `run --each`: it reads a table, and runs a file for each of its rows."""

import json
from collections.abc import Mapping
from typing import Any

from loopkit._language.loader import WRAPPED

TABLE_STEP = "table"


def read_step(action: str, params: Mapping[str, Any]) -> dict[str, Any]:
    params = {f"{name}__ref": quoted(value) for name, value in params.items()}
    return {"name": TABLE_STEP, "action": action, "params": params}


def over_table(read: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    rows = {"rows__ref": f"steps.{TABLE_STEP}.data", "pipeline": WRAPPED}
    return {"steps": [read, {"name": "each", "action": "loop.rows", "params": rows, **keys}]}


def table_of(pipeline: object) -> tuple[str, Any] | None:
    """Return the file and the sheet, if `over_table` made this pipeline."""
    match pipeline:
        case {"steps": [{"params": {"filename__ref": str(file), **rest}}, {"params": params}]}:
            if params.get("pipeline") == WRAPPED:
                return json.loads(file), json.loads(str(rest.get("sheet__ref", "null")))
    return None


def quoted(value: Any) -> str:
    """As a quoted string in an expression, no part of a value can be taken for one."""
    return json.dumps(value, ensure_ascii=False)
