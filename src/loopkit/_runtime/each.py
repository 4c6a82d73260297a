"""The pipelines behind `run --each` and `loopkit each`: a loop over a table, or over lines."""

import json
from collections.abc import Mapping
from typing import Any

TABLE_STEP, LOOP_STEP, COMMAND_STEP = "table", "each", "command"
PIPE = "-"

_PIPED_FILE = "run.input.path"


def over_table(
    file: str, options: Mapping[str, Any], keys: Mapping[str, Any], **params: str
) -> dict[str, Any]:
    """`options` are the reader's. The loop's body is among `keys`, or else among its `params`."""
    given = {"filename__ref": _PIPED_FILE if file == PIPE else quoted(file)}
    given |= {f"{name}__ref": quoted(value) for name, value in options.items()}
    params = {"rows__ref": f"steps.{TABLE_STEP}.data", **params}
    return {
        "steps": [
            {"name": TABLE_STEP, "action": "table.read", "params": given},
            {"name": LOOP_STEP, "action": "loop.rows", "params": params, **keys},
        ]
    }


def over_lines(separator: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    source = f"run.input.lines({quoted(separator)})"
    return {"steps": [{"name": LOOP_STEP, "loop__ref": source, **keys}]}


def command_body(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of a loop that runs one command, and has its stdout as output."""
    data = f"steps.{COMMAND_STEP}.data"
    output = f"{data}.stdout if 'stdout' in {data} else {data}.get('stdout_bytes', '')"
    return {
        "steps": [{"name": COMMAND_STEP, "action": "shell.run", **keys}],
        "output": f"{{{{ {output} }}}}",
    }


def without_command(pipeline: Any) -> dict[str, Any]:
    *others, loop = pipeline["steps"]
    return {**pipeline, "steps": [*others, {**loop, "steps": []}]}


def table_of(pipeline: object) -> tuple[str, Any] | None:
    """Return the file and the sheet, if `over_table` made this pipeline."""
    match pipeline:
        case {
            "steps": [
                {"name": "table", "params": {"filename__ref": file, **rest}},
                {"name": "each"},
            ]
        }:
            if file == _PIPED_FILE:
                return PIPE, None
            if str(file).startswith('"'):
                return json.loads(file), json.loads(str(rest.get("sheet__ref", "null")))
    return None


def quoted(value: Any) -> str:
    """As a quoted string in an expression, no part of a value can be taken for one."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
