"""Reads a function's compiled code, which is what runs, whatever its file holds by now."""

import dis
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache, partial
from inspect import CO_NESTED
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

_LAYOUT = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF")
_STORES = (*_ASSIGNMENTS, "STORE_SUBSCR", "STORE_ATTR")
_FILLING = ("add", "append", "appendleft", "extend", "put", "put_nowait", "update", "write")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
# Python joins two of these into one instruction if they stand on one line.
_LOCAL = re.compile(r"(?:LOAD|STORE)_FAST")
_SUBSCRIPT = "BINARY_SUBSCR"
# pandas' `query` and `eval` look into their caller too.
_SEE_LOCALS = frozenset({"locals", "vars", "eval", "exec", "query", "_getframe", "currentframe"})
_UNNAMED = "*"
_HAS_DOCSTRING = 0x4000000


class Code(NamedTuple):
    #: The instructions, without what comments and layout change.
    body: list[Any]
    #: The names whose values it uses, other than to store into them.
    reads: frozenset[str]
    #: Those of them of which it only calls a method such as `append`.
    fills: frozenset[str]
    assigns: frozenset[str]
    #: The names that it assigns, stores into or fills, whether or not it also reads them.
    changes: frozenset[str]
    attributes: frozenset[str]
    attributes_read: frozenset[str]
    attributes_filled: frozenset[str]
    attributes_stored: frozenset[str]
    #: The names whose values it uses as a whole, and not only for an attribute.
    passes_on: frozenset[str]
    #: The modules that it imports, or may, each with the name that it then has.
    imports: list[tuple[str, str]]


@lru_cache(maxsize=1024)
def read(function: CodeType) -> Code:
    codes = [function]
    for code in codes:
        codes += [it for it in code.co_consts if isinstance(it, CodeType)]
    lists = [
        [it for it in dis.get_instructions(code) if it.opname not in _LAYOUT] for code in codes
    ]
    steps = [step for of_code in lists for step in of_code]
    # In `counts[key] += 1`, the name starts where the store does.
    targets = {_start(it) for it in steps if it.opname in _STORES} - {(None, None)}
    uses = [
        (it, after.opname in _ATTRIBUTES and after.argval in _FILLING, _start(it) in targets)
        for it, after in pairwise(steps)
    ]
    loads = [(it.argval, fills) for it, fills, stores in uses if it.opname in _LOADS and not stores]
    reads = frozenset(name for name, _ in loads)
    looked_up = [(it.argval, any(writes)) for it, *writes in uses if it.opname in _ATTRIBUTES]
    return Code(
        body=[[*_body(code, of_code)] for code, of_code in zip(codes, lists, strict=True)],
        reads=reads,
        fills=reads - {name for name, is_filling in loads if not is_filling},
        assigns=(assigns := frozenset(it.argval for it in steps if it.opname in _ASSIGNMENTS)),
        changes=assigns
        | {it.argval for it, *writes in uses if it.opname in _LOADS and any(writes)},
        attributes=frozenset(name for code in codes for name in code.co_names),
        attributes_read=frozenset(name for name, writes in looked_up if not writes),
        attributes_filled=frozenset(name for name, writes in looked_up if writes),
        attributes_stored=frozenset(it.argval for it in steps if it.opname == "STORE_ATTR"),
        passes_on=frozenset({_UNNAMED, *_passed_on(steps)}),
        imports=[*_imports(steps)],
    )


def keys_read(code: CodeType, argument: str) -> list[str] | None:
    """Return the keys by which code reads an argument, as in `row["text"]` or `row.get("text")`.

    None if it uses the argument in any other way, or may.
    """
    if argument not in code.co_varnames[: code.co_argcount] or argument in code.co_cellvars:
        return None
    if not _SEE_LOCALS.isdisjoint(code.co_names):
        return None
    steps = [it for it in dis.get_instructions(code) if it.opname not in (*_LAYOUT, "PRECALL")]
    keys = []
    for at, step in enumerate(steps):
        names = [name for _, name in _split(code, step)] if "FAST" in step.opname else []
        if argument in names:
            is_loaded_last = argument not in names[:-1] and "LOAD" in step.opname
            if not is_loaded_last or (key := _key_looked_up(steps[at + 1 : at + 5])) is None:
                return None
            keys.append(key)
    return keys


def _key_looked_up(steps: list[dis.Instruction]) -> str | None:
    kinds = [
        _SUBSCRIPT if it.argrepr == "[]" and it.opname == "BINARY_OP" else it.opname for it in steps
    ]
    kinds = [it.replace("SMALL_INT", "CONST") for it in kinds]
    key = steps[0].argval if kinds[:2] == ["LOAD_CONST", _SUBSCRIPT] else None
    if kinds[0] in _ATTRIBUTES and steps[0].argval == "get" and "CALL" in kinds:
        end = kinds.index("CALL")
        is_literal = kinds[1:end] == ["LOAD_CONST"] * steps[end].argval
        key = steps[1].argval if is_literal else None
    return key if isinstance(key, str) else None


def _start(step: dis.Instruction) -> tuple[int | None, int | None]:
    place = step.positions
    return (place.lineno, place.col_offset) if place and place.col_offset else (None, None)


def _body(code: CodeType, steps: list[dis.Instruction]) -> Iterator[Any]:
    """A place in the code is given by how many instructions come before it."""
    parts = [(step.offset, part) for step in steps for part in _split(code, step)]
    place = partial(bisect_left, [offset for offset, _ in parts])
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    yield [*arguments, code.co_argcount, code.co_flags & ~(CO_NESTED | _HAS_DOCSTRING)]
    for _, (name, value) in parts:
        yield [name, place(value) if dis.opmap[name] in _JUMPS else value]
    for handled in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        yield [*map(place, (handled.start, handled.end, handled.target))]


def _split(code: CodeType, step: dis.Instruction) -> list[tuple[str, Any]]:
    if names := _LOCAL.findall(step.opname):
        values = step.argval if len(names) > 1 else [step.argval]
        return [*zip(names, values, strict=True)]
    if step.opcode in dis.hasconst and step.arg is not None:
        constant = code.co_consts[step.arg]
        return [(step.opname, "<code>" if isinstance(constant, CodeType) else constant)]
    return [(step.opname, step.argval if type(step.argval) in (str, int) else step.arg)]


def _passed_on(steps: list[dis.Instruction]) -> Iterator[str]:
    for step, after in pairwise(steps):
        if step.opname in _LOADS or "LOAD_FAST" in step.opname:
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            yield from names[:-1] if after.opname in _ATTRIBUTES else names


def _imports(steps: list[dis.Instruction]) -> Iterator[tuple[str, str]]:
    for at, step in enumerate(steps):
        rest = steps[at + 1 : at + 4]
        if step.opname == "IMPORT_NAME":
            module = "." * steps[at - 2].argval + step.argval
            stored = (it.argval for it in rest[:1] if isinstance(it.argval, str))
            yield module, "" if steps[at - 1].argval else next(stored, _UNNAMED)
            for name in steps[at - 1].argval or ():
                yield f"{module}{'.' * bool(step.argval)}{name}", name
        elif step.argval in ("import_module", "__import__"):
            texts = (it.argval for it in rest[:2] if it.opname == "LOAD_CONST")
            yield from ((it, _UNNAMED) for it in texts if isinstance(it, str))
