"""Turns a template into statements in which each value is a parameter or a quoted name."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from loopkit import ActionError, Template, as_text
from loopkit._builtin.sql.syntax import HOLE, POSTGRESQL, Syntax, Token, lower_ascii

ROW_CHANGING_VERBS = frozenset({"insert", "update", "delete", "replace", "merge"})
SELECTING_VERBS = frozenset({"select", "values", "table"})


class Statement(NamedTuple):
    """`verb` is the keyword that says what it does, in lower case: after WITH, the main one."""

    text: str
    values: tuple[Any, ...] = ()
    verb: str = ""
    #: Its tokens in lower case, without blanks and comments.
    words: tuple[str, ...] = ()

    @property
    def pragma(self) -> str | None:
        """The name of the PRAGMA that this is, without its schema."""
        if self.verb != "pragma":
            return None
        *_, name = takewhile(lambda word: word not in ("=", "("), self.words)
        return name.strip("\"'`[]")

    @property
    def sets_pragma(self) -> bool:
        return self.verb == "pragma" and not {"=", "("}.isdisjoint(self.words)


def statements_of(template: Template, syntax: Syntax) -> list[Statement]:
    """Raises `ActionError` where a value cannot stand, or cannot be the name that it is part of."""
    values = (part for part in template.parts if not isinstance(part, str))
    statements = [_filled(tokens, values, syntax) for tokens in _scan(template, syntax)]
    return [statement for statement in statements if statement]


def check(template: Template, syntax: Syntax) -> None:
    """Raise what `statements_of` would raise whatever the values are."""
    if not [tokens for tokens in _scan(template, syntax) if _code(tokens)]:
        raise _query_error("the query is empty. Write an SQL statement.")


def _query_error(message: str) -> ActionError:
    return ActionError(message, retry=False)


def _scan(template: Template, syntax: Syntax) -> Iterator[list[Token]]:
    if any(isinstance(part, str) and HOLE in part for part in template.parts):
        raise _query_error("the query holds a NUL character, which SQL cannot. Remove it.")
    text = "".join(part if isinstance(part, str) else HOLE for part in template.parts)
    for tokens in _split(syntax.tokens(text), syntax):
        _refuse_misplaced(tokens, syntax)
        yield tokens


def _code(tokens: Iterable[Token]) -> list[str]:
    return [token.text.lower() for token in tokens if token.kind != "blank"]


def _split(tokens: Iterable[Token], syntax: Syntax) -> Iterator[list[Token]]:
    """Cut at each semicolon that is not in brackets, or in the body of a trigger or function."""
    statement: list[Token] = []
    code: list[str] = []
    depth, in_body = 0, False
    for token in tokens:
        if token.text == ";" and depth <= 0 and not in_body:
            yield statement
            statement, code, depth = [], [], 0
            continue
        statement.append(token)
        if token.kind != "blank":
            code.append(token.text.lower())
            depth += (token.text == "(") - (token.text == ")")
            if code[-2:] in ([";", "end"], ["atomic", "end"]):
                in_body = False
            elif code[0] == "create" and syntax is POSTGRESQL:
                in_body |= code[-2:] == ["begin", "atomic"]
            elif code[0] == "create":
                in_body |= code[-1] == "begin" and "trigger" in code[1:3]
    yield statement


def _refuse_misplaced(tokens: Sequence[Token], syntax: Syntax) -> None:
    code = _code(tokens)
    if code and not any(word.strip(HOLE) for word in code):
        raise _query_error(
            "a value cannot be the whole query, as it is never read as SQL. Write the SQL here; "
            "or, if the value is SQL that you trust, write {{ value | trusted }}."
        )
    has_values = any(HOLE in word for word in code)
    for kind, text in tokens:
        if kind == "quoted" and HOLE in text:
            raise _query_error(f"a value cannot stand inside SQL quotes. {_unquoting_advice(text)}")
        # PostgreSQL has another use for $1, in functions, which take no values.
        if kind == "parameter" and (has_values or syntax is not POSTGRESQL):
            raise _query_error(
                f"nothing gives a value to the parameter {text.replace(HOLE, '')} in the query. "
                "Write {{ name }} in its place: that is bound as a parameter."
            )


def _unquoting_advice(quoted: str) -> str:
    if quoted[0] in '"`[':
        return "Remove the quotes: write {{ value | identifier }} for a name, {{ value }} for text."
    if quoted[0] == "$":
        return (
            "A body between dollar signs takes no parameters. Pass the value to a function; "
            "or, if the value is SQL that you trust, write {{ value | trusted }}."
        )
    return (
        "Remove the quotes and write {{ value }}, which is bound as a parameter. "
        "Join it to other text with ||, as in '%' || {{ value }} || '%'."
    )


def _filled(
    tokens: Sequence[Token], values: Iterator[Template.Value], syntax: Syntax
) -> Statement | None:
    pieces: list[str] = []
    bound: list[Any] = []
    code: list[str] = []
    for position, (kind, text) in enumerate(tokens):
        own = [next(values) for _ in range(text.count(HOLE))]
        neighbours = tokens[max(position - 1, 0) : position + 2] if own else ()
        # The spaces keep what is put in from fusing with what stands beside it.
        if kind == "blank" or not own:
            pieces.append(text.replace(HOLE, " "))
        elif text.strip(HOLE) or ("sign", ".") in neighbours or any(v.identifier for v in own):
            pieces.append(f" {syntax.quoted(_name(text, own, syntax))} ")
        else:
            bound.append(_parameter(own, code, syntax))
            pieces.append(f" {syntax.placeholder.format(number=len(bound))} ")
        if kind != "blank":
            code.append(text.lower())
    if not code:
        return None
    return Statement("".join(pieces).strip(" \t\r\n"), tuple(bound), _verb(code), tuple(code))


def _parameter(values: Sequence[Template.Value], before: list[str], syntax: Syntax) -> Any:
    if len(values) > 1:
        raise _query_error(
            "two values stand side by side in the query. Join them in one: {{ a ~ b }} for text, "
            "or {{ (a ~ b) | identifier }} for a name."
        )
    value = values[0].value
    if _is_collection(value) and (before[-1:] == ["in"] or before[-2:] == ["in", "("]):
        raise _query_error(
            f"a list is bound as one value, so IN cannot look inside it. Write {syntax.list_test}"
        )
    return value


def _is_collection(value: Any) -> bool:
    return isinstance(value, Sequence | Mapping | Set) and not isinstance(value, str | bytes)


def _name(word: str, values: Sequence[Template.Value], syntax: Syntax) -> str:
    """Return the name that a word with values in it would be. Quoted, it cannot be a keyword."""

    def as_unquoted(text: str) -> str:
        return lower_ascii(text) if syntax is POSTGRESQL else text

    first, *literals = word.split(HOLE)
    pieces = [as_unquoted(first)]
    for value, literal in zip(values, literals, strict=True):
        text = as_text(value.value)
        if _is_collection(value.value):
            raise _query_error(
                "a list or a mapping cannot be an SQL name. Give | identifier one text."
            )
        if not value.identifier and not re.fullmatch("[A-Za-z0-9_]*", text):
            raise _not_a_name(f"'{text}' may hold only ASCII letters, digits and _")
        pieces += [text if value.identifier else as_unquoted(text), as_unquoted(literal)]
    name = "".join(pieces)
    if re.match("[0-9]", name) and not any(value.identifier for value in values):
        raise _not_a_name(f"'{name}' cannot start with a digit")
    return name


def _not_a_name(cause: str) -> ActionError:
    return _query_error(
        f"a value that touches an SQL name becomes part of it, so {cause}. For any other name, "
        "write {{ value | identifier }}. For a parameter, leave a space."
    )


def _verb(code: Sequence[str]) -> str:
    first = next((word for word in code if word != "("), "")
    depth = 0
    for before, word in pairwise(code if first == "with" else ()):
        depth += (before == "(") - (before == ")")
        is_cte_name = before in ("with", "recursive", ",")
        if not depth and not is_cte_name and word in ROW_CHANGING_VERBS | SELECTING_VERBS:
            return word
    return "select" if first == "with" else first
