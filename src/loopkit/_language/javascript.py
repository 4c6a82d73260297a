"""One JavaScript expression on an embedded engine, which loads at first use."""

import json
import re
from collections.abc import Mapping
from typing import Any

from loopkit._language.table import Table
from loopkit._language.values import PositionalRow, as_text, jsonable

MAX_SECONDS = 1
MAX_BYTES = 64 * 1024 * 1024

GLOBALS = frozenset({
    "Array", "BigInt", "Boolean", "Date", "Error", "JSON", "Map", "Math", "Number", "Object",
    "RegExp", "Set", "String", "Symbol",
})  # fmt: skip
"""The engine's own names, for which a column such as `date` must not be taken."""

_PATH = re.compile(r"(?<![\w$])(?<![^.]\.)[^\W\d]\w*(?:\??\.[\w$]+)*")
_STEP_USE = re.compile(
    r"""(?<![\w$])(?<![^.]\.)steps\b(?:\s*\??\.\s*(\w+)|\[["']([^"']+)["']\])?"""
)
_QUOTED = re.compile(r"""(?<!\[)('(?:[^'\\`]|\\.)*'|"(?:[^"\\`]|\\.)*")""")
_KEYWORDS = frozenset({"true", "false", "null", "undefined", "this", "NaN", "Infinity"})
_TOO_LARGE = f"it passed the limit of {MAX_BYTES >> 20} MB. Use python.call for large data"

# The engine cuts integers to 32 bits, so values cross as JSON. That would round those past 53
# bits, so they cross as text behind this mark, and are BigInts there.
_BIG = "\uffffbigint"
_PROGRAM = """{
  const values = JSON.parse(given, given.includes("\\\\uffffbigint") && ((key, value) =>
    typeof value == "string" && /^\\uffffbigint/.test(value)
      ? BigInt(value.slice(7)) : value));
  delete globalThis.given;
  JSON.stringify([(function () {
    with (Object.setPrototypeOf(arguments[0], null)) return (() => { "use strict"; return (%s
    ) })();
  })(values)], (key, value) => {
    if (typeof value == "bigint") return "\\uffffbigint" + value;
    if (typeof value == "function") throw Error("the result is a function. Call it");
    if (typeof value == "number" && !isFinite(value)) throw Error("the result is " + value);
    if (value instanceof Promise) throw Error("the result is a promise, which nothing awaits");
    if (value instanceof Map) return Object.fromEntries(value);
    return value instanceof Set ? [...value] : value;
  });
}"""


def is_bare_name(code: str) -> bool:
    return code.isidentifier() and code not in _KEYWORDS


def names_in(code: str) -> set[str]:
    """Return each word that could be a variable."""
    return {path[0] for path in paths_in(code)} - _KEYWORDS


def paths_in(code: str) -> list[list[str]]:
    return [path.replace("?", "").split(".") for path in _PATH.findall(code)]


def steps_in(code: str) -> set[str | None]:
    """Return the steps that the code names. None stands for one that only a run can tell."""
    return {use[1] or use[2] for use in _STEP_USE.finditer(_QUOTED.sub("", code))}


def check(code: str) -> None:
    """Parse the code and run none of it. Raises `ValueError`."""
    if not code:
        raise ValueError("${ } is empty. For the text ${ itself, write $${.")
    _run("void new Function(given)", f'"use strict"; return ({code}\n)')


def evaluate(values: Mapping[str, Any], code: str) -> Any:
    """Evaluate the code with `values` as its variables. Raises `ValueError`."""
    given = _crossing(values, [path for path in paths_in(code) if path[0] in values])
    return _returned(json.loads(_run(_PROGRAM % code, json.dumps(given, default=float)))[0])


def _crossing(value: Any, paths: list[list[str]]) -> Any:
    """Return as much of a value as dotted paths can reach: a loop's counts without its rows."""
    value = value.aliases() | value if isinstance(value, PositionalRow) else value
    if isinstance(value, Mapping) and all(path and path[0] in value for path in paths):
        return {
            key: _crossing(value[key], [path[1:] for path in paths if path[0] == key])
            for key in {path[0] for path in paths}
        }
    return _whole(value)


def _whole(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {as_text(key): _whole(entry) for key, entry in value.items()}
    if isinstance(value, Table | list):
        rows, room = [], MAX_BYTES // 2
        for row in value:
            rows.append(_whole(row))
            if (room := room - len(str(rows[-1]))) < 0:
                raise ValueError(f"JavaScript failed: {_TOO_LARGE}.")
        return rows
    value = jsonable(value)
    return f"{_BIG}{value}" if type(value) is int and abs(value) > 2**53 else value


def _returned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _returned(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_returned(entry) for entry in value]
    return int(value[len(_BIG) :]) if isinstance(value, str) and value.startswith(_BIG) else value


def _run(program: str, given: str) -> Any:
    import quickjs

    # A context keeps its globals and belongs to one thread, so each evaluation has its own.
    engine = quickjs.Context()
    engine.set_memory_limit(MAX_BYTES)
    engine.set_time_limit(MAX_SECONDS)
    try:
        if len(given) > MAX_BYTES // 2:
            raise MemoryError
        engine.set("given", given)
        return engine.eval(program)
    except (quickjs.JSException, MemoryError) as error:
        cause = str(error).partition("\n")[0]
    if "interrupted" in cause:
        cause = f"it passed the limit of {MAX_SECONDS} s. Use python.call for heavy work"
    elif cause in ("", "null") or "out of memory" in cause:
        cause = _TOO_LARGE
    elif "convert BigInt" in cause:
        cause += ". An integer past 2**53 is a BigInt: write 1n for 1, or Number(x) to round it"
    raise ValueError(f"JavaScript failed: {cause}.")
