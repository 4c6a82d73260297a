"""Finds the column that a parameter is stored in, where a statement's text shows it.

That is where a parameter is a whole expression in an INSERT's VALUES or SELECT, or in a SET.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, takewhile
from typing import NamedTuple, TypeAlias

from loopkit._builtin.sql.syntax import Syntax, lower_ascii

_END_OF_LIST = frozenset({
    "from", "where", "returning", "when", "on", "group", "having", "order", "limit", "union",
    "intersect", "except",
})  # fmt: skip
# These only give a value its type, where `::int` or `::date` asks to lose a part of it.
_TYPING_CASTS = frozenset({"numeric", "decimal", "float", "float8", "timestamp", "timestamptz"})


class Target(NamedTuple):
    #: The parameter's place among those of its statement, from 0.
    parameter: int
    table: tuple[str, ...]
    #: The column's name, or its position in the table.
    column: str | int


class _Quoted(NamedTuple):
    name: str


# A word or sign, a quoted name, a parameter's place, or what stands in brackets.
_Item: TypeAlias = "str | _Quoted | int | list[_Item]"


@lru_cache(maxsize=64)
def find_targets(text: str, syntax: Syntax) -> tuple[Target, ...]:
    items = _parse(text, syntax)
    # In PostgreSQL, a WITH query may write too.
    inner = [item for item in items if isinstance(item, list)]
    return tuple(target for statement in [items, *inner] for target in _targets(statement))


def _parse(text: str, syntax: Syntax) -> list[_Item]:
    levels: list[list[_Item]] = [[]]
    parameters, previous = count(), ""
    for kind, token in syntax.tokens(text):
        items = levels[-1]
        if kind == "parameter":
            items.append(next(parameters))
        elif kind == "quoted":
            name = syntax.folded(token[1:-1])
            # A doubled quote in a name cuts it into two tokens.
            if previous.endswith(token[0]) and items and isinstance(items[-1], _Quoted):
                items[-1] = _Quoted(items[-1].name + token[0] + name)
            else:
                items.append(_Quoted(name))
        elif token in ("(", "["):
            levels.append([])
            items.append(levels[-1])
        elif token in (")", "]") and len(levels) > 1:
            levels.pop()
        elif kind != "blank":
            items.append(lower_ascii(token))
        previous = token
    return levels[0]


def _targets(items: list[_Item]) -> Iterator[Target]:
    start = next((at + 1 for at, item in enumerate(items) if item in ("into", "update")), None)
    if start is None:
        return
    if items[start : start + 1] == ["or"]:
        start += 2
    elif items[start : start + 1] == ["only"]:
        start += 1
    end = start + 1
    while items[end : end + 1] == ["."]:
        end += 2
    table = tuple(map(_name, items[start:end:2]))
    if not table or not all(table):
        return
    for column, expression in _assignments(items[end:]):
        for parameter in _passed_on(expression):
            yield Target(parameter, table, column)


def _passed_on(expression: list[_Item]) -> Iterator[int]:
    """Yield each parameter whose value may be that of the whole expression."""
    pending = [expression]
    while pending:
        match pending.pop():
            case [int(parameter)]:
                yield parameter
            case [int(parameter), ":", ":", str(kind)] if kind in _TYPING_CASTS:
                yield parameter
            case [list(inner)] if "," not in inner:
                pending.append(inner)
            case ["coalesce" | "ifnull", list(arguments)]:
                pending += _listed(arguments)


def _assignments(items: list[_Item]) -> Iterator[tuple[str | int, list[_Item]]]:
    """Pair columns with expressions, in what follows the table's name."""
    columns: list[str] | None = None
    for at, item in enumerate(items):
        if item == "insert":  # Each INSERT of a MERGE has its own columns.
            columns = None
        elif isinstance(item, list):
            if at == 0 or items[at - 1] == "insert" or (at == 2 and items[0] == "as"):
                columns = _names(item)
        elif item == "values":
            for row in _listed(items[at + 1 :]):
                if row and isinstance(row[0], list):
                    yield from _paired(columns, _listed(row[0]))
        elif item == "select":
            # No position is known after a *.
            known = takewhile(lambda it: it[-1:] != ["*"], _listed(items[at + 1 :]))
            yield from _paired(columns, [it[:1] if it[1:2] == ["as"] else it for it in known])
        elif item == "set":
            for change in _listed(items[at + 1 :]):
                match change:
                    case [list(names), "=", list(row)] | [list(names), "=", "row", list(row)]:
                        yield from _paired(_names(names), _listed(row))
                    case [name, "=", *expression]:
                        yield _name(name), expression


def _paired(
    columns: Sequence[str] | None, expressions: list[list[_Item]]
) -> Iterator[tuple[str | int, list[_Item]]]:
    return enumerate(expressions) if columns is None else zip(columns, expressions, strict=False)


def _listed(items: list[_Item]) -> list[list[_Item]]:
    """Cut at the commas, up to the next clause."""
    entries: list[list[_Item]] = [[]]
    open_cases = 0
    for item in items:
        open_cases += (item == "case") - (item == "end")
        is_keyword = open_cases <= 0 and entries[-1][-1:] not in (["distinct"], ["."], ["as"])
        if is_keyword and isinstance(item, str) and item in _END_OF_LIST:
            break
        if item == ",":
            entries.append([])
        elif entries != [[]] or item not in ("distinct", "all"):
            entries[-1].append(item)
    return entries


def _names(items: list[_Item]) -> list[str]:
    """A part of a column, such as `a[1]` or `a.b`, has no name here."""
    return [_name(entry[0]) if len(entry) == 1 else "" for entry in _listed(items)]


def _name(item: _Item) -> str:
    if isinstance(item, _Quoted):
        return item.name
    return item if isinstance(item, str) else ""
