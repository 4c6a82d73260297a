"""Arithmetic and comparisons in which text that meets a number is read as one, or fails.

Every cell of a CSV file is text, and Python would make `'12' * 2` into `'1212'`.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Set, Sized
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

from jinja2 import Undefined

from loopkit._language.coerce import quoting, to_datetime, to_decimal, to_number
from loopkit._language.values import as_text

MAX_LENGTH = 100_000_000
MAX_BITS = 1_000_000

_TOO_LARGE = f"* and ** are limited to results of {MAX_LENGTH:,} entries or {MAX_BITS:,} bits."
_NATIVE = frozenset({int, float})
_NUMBERS = _NATIVE | {Decimal}
_DIGIT = re.compile(r"\d")

Operator = Callable[[Any, Any], Any]


class Literal(str):
    """Text that the author wrote. All else that a template yields is a value."""


def _as_numbers(left: Any, right: Any) -> tuple[Any, Any]:
    """Return two operands as numbers that Python can combine. Raises `ValueError`."""
    read = to_decimal if Decimal in (type(left), type(right)) else to_number
    return quoting(read, left), quoting(read, right)


def _is_numeric(value: Any) -> bool:
    return type(value) in _NUMBERS or isinstance(value, str)


def _arithmetic(apply: Operator) -> Operator:
    def calculate(left: Any, right: Any) -> Any:
        is_ready = type(left) in _NATIVE and type(right) in _NATIVE
        if not is_ready and _is_numeric(left) and _is_numeric(right):
            left, right = _as_numbers(left, right)
        return apply(left, right)

    return calculate


_sum = _arithmetic(operator.add)


def _add(left: Any, right: Any) -> Any:
    is_alike = type(left) is type(right) or (isinstance(left, str) and isinstance(right, str))
    return left + right if is_alike else _sum(left, right)


def _multiply(left: Any, right: Any) -> Any:
    if type(left) in _NATIVE and type(right) in _NATIVE:
        if type(left) is type(right) is int and left.bit_length() + right.bit_length() > MAX_BITS:
            raise ValueError(_TOO_LARGE)
    elif isinstance(left, Sized) != isinstance(right, Sized):
        repeated, times = (left, right) if isinstance(left, Sized) else (right, left)
        if isinstance(times, int) and len(repeated) * times > MAX_LENGTH:
            raise ValueError(_TOO_LARGE)
    return left * right


_product = _arithmetic(_multiply)


def _times(left: Any, right: Any) -> Any:
    """Only a list, or text that the author wrote, is repeated."""
    if type(left) in _NATIVE and type(right) in _NATIVE:
        return _multiply(left, right)
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, Literal | list):
            return _multiply(repeated, quoting(to_number, times) if type(times) is str else times)
    return _product(left, right)


_remainder = _arithmetic(operator.mod)


def _modulo(left: Any, right: Any) -> Any:
    return left % right if isinstance(left, str) and "%" in left else _remainder(left, right)


def _power(base: Any, exponent: Any) -> Any:
    are_whole = isinstance(base, int) and isinstance(exponent, int)
    if are_whole and abs(base) > 1 and (base.bit_length() - 1) * exponent > MAX_BITS:
        raise ValueError(_TOO_LARGE)
    return base**exponent


ARITHMETIC: dict[str, Operator] = {
    "+": _add,
    "-": _arithmetic(operator.sub),
    "*": _times,
    "/": _arithmetic(operator.truediv),
    "//": _arithmetic(operator.floordiv),
    "%": _modulo,
    "**": _arithmetic(_power),
}


def _comparable(left: Any, right: Any) -> tuple[Any, Any]:
    """Read text as the number or the date that it meets. Raises `ValueError`."""
    if type(left) is type(right) or (isinstance(left, str) and isinstance(right, str)):
        return left, right
    if _is_numeric(left) and _is_numeric(right):
        return _as_numbers(left, right)
    if isinstance(left, str | date) and isinstance(right, str | date):
        return quoting(to_datetime, left), quoting(to_datetime, right)
    return left, right


def equal(left: Any, right: Any) -> Any:
    """Text without a digit is plainly no number or date, so it is unequal and not an error."""
    if type(left) is type(right) or _is_word(left) or _is_word(right):
        return left == right
    return operator.eq(*_comparable(left, right))


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not _DIGIT.search(value)


def _ordering(compare: Operator) -> Operator:
    return lambda left, right: compare(*_comparable(left, right))


def _is_in(value: Any, entries: Any) -> bool:
    if isinstance(entries, Iterator):
        return any(equal(value, entry) for entry in entries)
    if isinstance(entries, str):
        return (as_text(value) if type(value) in _NUMBERS else value) in entries
    if value in entries:
        return True
    if isinstance(value, Undefined) or _is_word(value):
        return False
    if isinstance(entries, Mapping | Set | range):
        # These find an entry without a search, which a look at each would undo.
        with suppress(ValueError):
            return (to_number(value) if isinstance(value, str) else as_text(value)) in entries
        return False
    is_mixed = not set(map(type, entries)) <= {type(value)}
    return is_mixed and any(equal(value, entry) for entry in entries)


COMPARISONS: dict[str, Operator] = {
    "==": equal,
    "!=": lambda left, right: operator.not_(equal(left, right)),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": _is_in,
    "not in": lambda value, entries: not _is_in(value, entries),
}
