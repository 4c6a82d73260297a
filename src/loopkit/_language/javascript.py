"""One JavaScript expression on an embedded engine, which loads at first use."""

import json
import re
from collections.abc import Mapping
from typing import Any

from loopkit._language.values import PositionalRow, jsonable

MAX_SECONDS = 1
MAX_BYTES = 64 * 1024 * 1024

_NAME = re.compile(r"(?<![\w$])(?<![^.]\.)[^\W\d]\w*")
_STEP_USE = re.compile(r"""\bsteps\b(?:\s*\??\.\s*(\w+)|\[["']([^"']+)["']\])?""")
_QUOTED = re.compile(r"""(?<!\[)('(?:[^'\\`]|\\.)*'|"(?:[^"\\`]|\\.)*")""")
_KEYWORDS = frozenset({"true", "false", "null", "undefined", "this", "NaN", "Infinity"})

# The engine cuts integers to 32 bits, so values cross as JSON.
_PROGRAM = """"use strict";
Object.assign(globalThis, JSON.parse(globalThis.given)), JSON.stringify([(%s
)], (key, value) => {
  if (typeof value == "bigint") return {$bigint: String(value)};
  if (typeof value == "function") throw Error("the result is a function. Call it");
  if (typeof value == "number" && !isFinite(value)) throw Error("the result is " + value);
  if (value instanceof Map) return Object.fromEntries(value);
  return value instanceof Set ? [...value] : value;
})"""


def is_bare_name(code: str) -> bool:
    return code.isidentifier() and code not in _KEYWORDS


def names_in(code: str) -> set[str]:
    """Give each word that could be a variable; only those cross to the engine."""
    return set(_NAME.findall(code)) - _KEYWORDS


def steps_in(code: str) -> set[str | None]:
    """Give the steps that the code names. None stands for one that only a run can tell."""
    return {use[1] or use[2] for use in _STEP_USE.finditer(_QUOTED.sub("", code))}


def check(code: str) -> None:
    """Parse the code and run none of it. Raises `ValueError`."""
    if not code:
        raise ValueError("${ } is empty. For the text ${ itself, write $${.")
    _run("void new Function(globalThis.given)", f'"use strict"; return ({code}\n)')


def evaluate(values: Mapping[str, Any], code: str) -> Any:
    """Evaluate the code with `values` as its globals. Raises `ValueError`."""
    given = {name: _crossing(value) for name, value in values.items()}
    answer = _run(_PROGRAM % code, json.dumps(given))
    return json.loads(answer, object_hook=lambda o: int(o["$bigint"]) if "$bigint" in o else o)[0]


def _crossing(value: Any) -> Any:
    return jsonable(value.aliases() | value if isinstance(value, PositionalRow) else value)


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
        cause = f"it passed the limit of {MAX_BYTES >> 20} MB. Use python.call for large data"
    raise ValueError(f"JavaScript failed: {cause}.")
