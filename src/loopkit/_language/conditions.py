"""Conditions: a boolean, an expression in either language, bare Jinja, or a no-code rule."""

import operator
import re
from collections.abc import Callable, Sized
from contextlib import suppress
from datetime import date
from typing import Any

import attrs

from loopkit._language.coerce import quoting, to_bool, to_datetime, to_decimal, to_text
from loopkit._language.document import Node
from loopkit._language.errors import InputError
from loopkit._language.operators import equal
from loopkit._language.reader import Expr, Reader, choice
from loopkit._language.sandbox import MISSING, Names
from loopkit._language.splitting import has_expression
from loopkit._language.values import as_text, is_true

Condition = Callable[[Names], Any]
"""Returns a boolean. One that is a Python function may return an awaitable of it."""

COMPARATORS = {
    "less_than": operator.lt,
    "less_or_equal": operator.le,
    "equal": operator.eq,
    "greater_or_equal": operator.ge,
    "greater_than": operator.gt,
}
_BOOLEAN_WORDS = frozenset({"true", "false", "yes", "no", "on", "off", ""})
_OPERATOR = re.compile(r"[=!]=|[<>]|\b(and|or|not)\b")
_NUMBER = re.compile(r"[+-]?(\d+|\d*[.,]\d+|\d{1,3}([ ,.']\d{3})+([.,]\d+)?)")
_PATH = re.compile(r"\w+([.\[].*)?")


def compile_condition(reader: Reader, node: Node) -> Condition:
    written = node.value
    if isinstance(written, Expr):
        return written.evaluate
    if type(written) is dict:
        return _rule(reader, node)
    if type(written) is list:
        reader.problems.add(node.place, "a list of conditions needs any: or all: above it.")
    elif isinstance(written, str) and written.strip().lower() not in _BOOLEAN_WORDS:
        if not has_expression(written) or ("}" not in written and written.strip()[0] not in "{$"):
            node = attrs.evolve(node, value=f"{{{{ {written} }}}}")
        elif (text := reader.text(written, node.place)) and "{%" not in written:
            outside = " ".join(part for part in text.skeleton.parts if isinstance(part, str))
            if _OPERATOR.search(outside):
                cause = "this makes text, which is always true."
                reader.problems.add(node.place, f"{cause} Put all of it inside one {{{{ }}}}.")
    evaluate = reader.value(node).evaluate
    return lambda names: is_true(evaluate(names))


def pointing_to_where(condition: Condition, item_name: Any, node: Node) -> Condition:
    """Explain why a loop's `condition` does not know its item."""

    def check(names: Names) -> Any:
        try:
            return condition(names)
        except InputError as error:
            spellings = f"unknown name '{item_name}'", f" {item_name} is not defined"
            if any(it in str(error) for it in spellings) and names.lookup(item_name) is MISSING:
                raise InputError(
                    f"{node.place}: unknown name '{item_name}'. A condition is checked once, "
                    "before any item. To choose among items, use where."
                ) from None
            raise

    return check


def _rule(reader: Reader, node: Node) -> Condition:
    for word, combine in (("any", any), ("all", all)):
        if word in node.value:
            members = reader.problems.mapping(node, "a rule", [word])[word]
            if type(members.value) is not list or not members.value:
                reader.problems.add(members.place, f"{word} takes a list of one or more rules.")
                return lambda _: False
            return _combined(combine, [compile_condition(reader, one) for one in members.value])
    return _comparison(reader, node)


def _combined(combine: Callable[[Any], bool], conditions: list[Condition]) -> Condition:
    return lambda names: combine(condition(names) for condition in conditions)


def _comparison(reader: Reader, node: Node) -> Condition:
    known = ("variable", "qualifier", "comparator", "value", "any", "all")
    keys = reader.problems.mapping(node, "a rule", known)
    name = reader.constant(keys.get("variable"), to_text, "variable")
    word = reader.constant(keys.get("comparator"), choice(*COMPARATORS, "blank"), "comparator")
    wanted = reader.constant(keys.get("qualifier"), choice("is", "not"), "qualifier") != "not"
    for key in ["variable", "comparator", *(["value"] if word in COMPARATORS else [])]:
        if key not in keys or (key != "value" and keys[key].value is None):
            reader.problems.add(node.place, f"this rule needs the key '{key}'.")
    if not name or not word:
        return lambda _: False
    path = name if _PATH.fullmatch(name) else f"vars[{name!r}]"
    source = name if has_expression(name) else f"{{{{ {path} }}}}"
    left = reader.value(attrs.evolve(keys["variable"], value=source)).evaluate
    if word == "blank" or "value" not in keys:
        return lambda names: _is_blank(left(names)) == wanted
    right, compare = reader.value(keys["value"]).evaluate, COMPARATORS[word]

    def holds(names: Names) -> bool:
        try:
            return _compare(compare, left(names), right(names)) is bool(wanted)
        except (ValueError, TypeError, ArithmeticError) as error:
            cause = f"'{name}' cannot be compared with this rule's value: {error}"
            raise InputError(f"{node.place}: {cause}", retry=True) from None

    return holds


def _is_blank(value: Any) -> bool:
    value = value.strip() if isinstance(value, str) else value
    return value is None or (isinstance(value, Sized) and len(value) == 0)


def _compare(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    """Compare two values as numbers, dates or booleans where both spell one, and else as text.

    Raises `ValueError` where only one is a number or a date, since letters would then decide.
    """
    readings: list[Callable[[Any], Any]] = [to_decimal]
    if isinstance(left, date) or isinstance(right, date):
        readings.append(to_datetime)
    if isinstance(left, bool) or isinstance(right, bool):
        readings.append(to_bool)
    for read in readings:
        with suppress(ValueError, TypeError, ArithmeticError):
            return bool(compare(read(left), read(right)))
    if compare is operator.eq:
        return bool(equal(left, right)) or as_text(left) == as_text(right)
    if to_datetime in readings:
        return bool(compare(quoting(to_datetime, left), quoting(to_datetime, right)))
    if _is_number(left) or _is_number(right):
        return bool(compare(quoting(to_decimal, left), quoting(to_decimal, right)))
    return bool(compare(as_text(left), as_text(right)))


def _is_number(value: Any) -> bool:
    """Text such as `1,234` counts too, though it cannot be known which number it is."""
    return _NUMBER.fullmatch(as_text(value).strip()) is not None
