"""One JavaScript expression on an embedded engine, which loads at first use."""

import json
import re
from collections.abc import Mapping
from typing import Any

from loopkit._language.javascript_values import MARK, MAX_BYTES, REVIVER, TOO_LARGE, Given, returned

MAX_SECONDS = 1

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

_PROGRAM = """{
  const values = JSON.parse(given, %s);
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
    given = Given(values, paths_in(code), code)
    while True:
        text = given.as_json()
        reviver = REVIVER if "\\uffff" in text else "undefined"
        result, request = _run(_PROGRAM % (reviver, code), text)
        if request is None:
            return returned(json.loads(result)[0])
        given.add(request)


def _run(program: str, given: str) -> tuple[Any, str | None]:
    """Return the result, and what more of the values the script has asked for."""
    import quickjs

    # A context keeps its globals and belongs to one thread, so each evaluation has its own.
    engine = quickjs.Context()
    engine.set_memory_limit(MAX_BYTES)
    engine.set_time_limit(MAX_SECONDS)
    try:
        if len(given) > MAX_BYTES // 2:
            raise MemoryError
        engine.set("given", given)
        return engine.eval(program), engine.get(MARK)
    except (quickjs.JSException, MemoryError) as error:
        if request := engine.get(MARK):
            return None, request
        cause = str(error).partition("\n")[0]
    if "interrupted" in cause:
        cause = f"it passed the limit of {MAX_SECONDS} s. Use python.call for heavy work"
    elif cause in ("", "null") or "out of memory" in cause:
        cause = TOO_LARGE
    elif "convert BigInt" in cause:
        cause += ". An integer past 2**53 is a BigInt: write 1n for 1, or Number(x) to round it"
    raise ValueError(f"JavaScript failed: {cause}.")
