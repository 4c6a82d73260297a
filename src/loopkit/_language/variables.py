"""Declared variables: their defaults and types, and the columns that feed them."""

import re
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime
from functools import partial
from typing import Any

import attrs

from loopkit._language.coerce import TYPES, to_bool, to_number, to_text
from loopkit._language.document import Node
from loopkit._language.errors import InputError, Mismatch, Place, nearest
from loopkit._language.reader import Expr, Reader, choice, invalid_value, literal
from loopkit._language.values import SCALARS, find_column, loose

RESERVED = frozenset({"vars", "steps", "iteration", "run"})
VARIABLE_KEYS = (
    "default", "type", "format", "required", "env", "secret", "shared", "description",
)  # fmt: skip

_PYTHON_TYPES: dict[str, list[type]] = {
    "str": [str], "int": [int], "float": [float], "bool": [bool], "date": [date],
    "datetime": [datetime], "list": [list], "dict": [dict],
}  # fmt: skip
_ONE_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+,\d\d?|\d{1,3}(\.\d{3})+,\d+)")


@attrs.frozen(eq=False, repr=False)
class Variable:
    name: str
    place: Place
    default: Expr
    type: str | None = None
    required: bool = False
    env: str | None = None
    secret: bool = False
    shared: bool = False
    from_project: bool = False
    #: Whether its default may come out otherwise in another process.
    is_volatile: bool = False
    _convert: Callable[[Any], Any] | None = None
    #: A value of one of these types is one that `fit` would leave as it is.
    fitted_types: frozenset[Any] = attrs.field(init=False)
    #: Those of them that need nothing more when they are supplied, unless empty or a URL.
    ready_types: frozenset[Any] = attrs.field(init=False)

    @fitted_types.default
    def _fitted_types(self) -> frozenset[Any]:
        if self._convert is None:
            return SCALARS | {list, dict}
        return frozenset(_PYTHON_TYPES[self.type]) if self.type else SCALARS - {str}

    @ready_types.default
    def _ready_types(self) -> frozenset[Any]:
        return frozenset() if self.secret or self.shared else self.fitted_types - {type(None)}

    @property
    def type_name(self) -> str | None:
        """The declared type, else that of a literal default."""
        kind = type(self.default.known).__name__
        return self.type or (kind if kind in TYPES else None)

    @property
    def is_collection(self) -> bool:
        return self.type in ("list", "dict") or isinstance(self.default.known, list | dict)

    def missing(self, may_be_column: bool) -> InputError:
        """Return the error for a required variable that has no value."""
        ways = [f"the environment variable {self.env}"] if self.env else []
        ways += ["a column"] * may_be_column
        ways.append(f"--set {self.name}" if self.secret else f"--set {self.name}=VALUE")
        return InputError(
            f"{self.place}: the variable '{self.name}' is required, and has no value. "
            f"Give it one with {', '.join(ways)} or its caller's set."
        )

    def fit(self, value: Any) -> Any:
        """Convert a supplied value, or raise `InputError`."""
        is_text = isinstance(value, str)
        if self._convert is None or value is None or not (self.type or is_text):
            return value
        if is_text and self.type != "str" and (not value or value.isspace()):
            return None
        try:
            return self._convert(value)
        except ValueError as error:
            if self.secret:
                cause = f"the secret '{self.name}' is not of type {self.type_name}."
                raise InputError(f"{self.place}: {cause}") from None
            raise invalid_value(f"{self.place}: the variable '{self.name}'", value, error) from None


def to_name(value: Any) -> str:
    """Accept a name that a variable can have."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError("is not a name")
    if value in RESERVED:
        raise ValueError("is a reserved name. Choose another")
    return value


def read_variables(reader: Reader, node: Node | None, from_project: bool) -> dict[str, Variable]:
    return {
        name: _variable(reader, name, entry, from_project)
        for name, entry in reader.problems.mapping(node, "vars").items()
        if reader.constant(Node(name or "", entry.key_place, entry.key_place), to_name, "vars")
    }


def _variable(reader: Reader, name: str, node: Node, from_project: bool) -> Variable:
    written = node.value if type(node.value) is dict else {}
    # A mapping with no key of a declaration is a default, unless it looks like a slip.
    if any(nearest(key, VARIABLE_KEYS, cutoff=0.85) for key in written):
        keys = reader.problems.mapping(node, name, VARIABLE_KEYS)
    else:
        keys = {"default": node}
    kind = reader.constant(keys.get("type"), choice(*TYPES), "type")
    flags = {
        key: bool(reader.constant(keys.get(key), to_bool, key))
        for key in ("required", "secret", "shared")
    }
    convert = TYPES.get(kind)
    if format := reader.constant(keys.get("format"), to_text, "format"):
        if kind not in ("date", "datetime"):
            reader.problems.add(keys["format"].key_place, "format needs type: date or datetime.")
        else:
            convert = partial(TYPES[kind], format=format)
    start = len(reader.texts)
    default = reader.value(keys["default"]) if "default" in keys else literal(None)
    if convert and default.is_literal and default.known is not None:
        what = f"the default of '{name}'"
        default = reader.converted(default, convert, what, keys["default"].place)
    elif not convert and type(default.known) in (bool, int, float):
        convert = to_bool if type(default.known) is bool else to_number
    env = reader.constant(keys.get("env"), to_text, "env")
    return Variable(
        name, node.key_place, default, kind,
        env=env, from_project=from_project, convert=convert, **flags,
        is_volatile=reader.uses_since(start).is_volatile,
    )  # fmt: skip


@attrs.frozen(eq=False, repr=False)
class Feed:
    """Which column gives each variable its value, in rows that have some set of columns.

    `near_misses` pairs each declared variable that gets no column with an unused, similar one.
    `is_unused` says that the pipeline has no use for any of the columns.
    """

    sources: tuple[tuple[str, str, Variable | None], ...]
    near_misses: tuple[tuple[str, str], ...]
    is_unused: bool
    #: The secret variables that a column is named after, and does not fill.
    unfilled_secrets: tuple[str, ...]
    #: Whether each column is the variable of its name, and no other.
    _is_as_it_is: bool
    _declared: tuple[tuple[str, Variable], ...]

    def values(self, row: Mapping[str, Any]) -> dict[str, Any]:
        if self._is_as_it_is and type(row) is dict:
            values = row.copy()
        else:
            values = {name: row[column] for name, column, _ in self.sources}
        for name, variable in self._declared:
            if type(cell := values[name]) not in variable.fitted_types:
                value = values[name] = variable.fit(cell)
                if type(value) is float and isinstance(cell, str) and cell[-4:-3] == ".":
                    _refuse_thousands_point(variable, cell, row)
        return values


def _refuse_thousands_point(variable: Variable, cell: str, row: Mapping[str, Any]) -> None:
    """Beside a cell such as `12,50`, `1.200` is more likely a thousand than one and a bit."""
    if _ONE_POINT.fullmatch(cell):
        for other in row.values():
            if isinstance(other, str) and _DECIMAL_COMMA.fullmatch(other):
                raise InputError(
                    f"{variable.place}: the variable '{variable.name}': '{cell}' could be "
                    f"{cell.replace('.', '')} or {float(cell):g}, as its row also has '{other}'. "
                    "Save the table without thousands separators."
                )


def _near_miss(name: str, others: Collection[str]) -> str | None:
    # In a short name, two swapped letters are too large a share for `nearest`.
    swaps = (name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1))
    swapped = next((swap for swap in swaps if swap in others and len(swap) > 2), None)
    return swapped or nearest(name, others, cutoff=0.75)


def plan_feed(
    columns: Collection[str],
    declared: Mapping[str, Variable],
    used: Collection[str],
    keys: Collection[str],
    protected: Collection[str],
) -> Feed:
    """Match columns to variables. A column also answers to a name that is used in its stead.

    `keys` are the names that are looked up in a mapping, such as the row. Raises `Mismatch`.
    """
    given, columns = [*columns], [column for column in columns if isinstance(column, str)]
    sources = {column: column for column in columns}
    spellings = [loose(column) for column in columns]
    try:
        for name in [*declared, *used]:
            is_clear = name in declared or spellings.count(loose(name)) <= 1
            if is_clear and name not in protected and (column := find_column(name, columns)):
                sources[name] = column
    except InputError as error:
        raise Mismatch(str(error)) from None
    taken = {loose(column) for name, column in sources.items() if name in declared or name in used}
    taken |= set(map(loose, keys))
    unused = {loose(column): column for column in columns if loose(column) not in taken}
    fed = {
        name: it for name, it in sources.items() if name not in RESERVED and name not in protected
    }
    return Feed(
        sources=tuple((name, column, declared.get(name)) for name, column in fed.items()),
        is_as_it_is=[*fed] == [*fed.values()] == given,
        declared=tuple((name, declared[name]) for name in fed if name in declared),
        near_misses=tuple(
            (name, unused[close])
            for name in declared
            if name not in sources and name not in protected
            if (close := _near_miss(loose(name), unused))
        ),
        unfilled_secrets=tuple(
            name
            for name in protected
            if name in declared and declared[name].secret and loose(name) in spellings
        ),
        is_unused=bool(columns) and taken.isdisjoint(spellings),
    )
