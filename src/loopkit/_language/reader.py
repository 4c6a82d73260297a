"""Turns the nodes of a file into values that a run can evaluate, and notes what they use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs

from loopkit._language.document import Node, Problems
from loopkit._language.errors import InputError, Place, nearest, suggest
from loopkit._language.expressions import ANY_STEP, Compiler, Evaluate, Text
from loopkit._language.origins import KeyPath
from loopkit._language.sandbox import Names
from loopkit._language.splitting import has_expression
from loopkit._language.template import Template
from loopkit._language.values import as_text, brief
from loopkit._language.writes import Writes

REF = "__ref"


@attrs.frozen(eq=False, repr=False)
class Expr:
    """A value as written. `known` is the value itself if it is literal, else has `...` in it.

    `paths` lead to the values that go into a string.
    """

    evaluate: Evaluate
    known: Any = ...
    is_literal: bool = False
    paths: tuple[KeyPath, ...] = ()


@attrs.frozen(eq=False, repr=False)
class Uses:
    """What some expressions use: the data of `steps`, other `names`, and plugins' `filters`."""

    steps: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    filters: frozenset[Callable[..., Any]] = frozenset()
    is_volatile: bool = False
    #: Those of `steps` of whose data more than the length is used.
    rows: frozenset[str] = frozenset()

    def reads(self, step: str) -> bool:
        return step in self.steps or ANY_STEP in self.steps


def literal(value: Any) -> Expr:
    return Expr(lambda _: value, value, is_literal=True)


def listed(items: list[Expr]) -> Expr:
    known = [item.known for item in items]
    if all(item.is_literal for item in items):
        return literal(known)
    return Expr(lambda names: [item.evaluate(names) for item in items], known)


@attrs.define(eq=False, repr=False)
class Reader:
    """Compiles the values of one file, in the order in which its steps run.

    `finished` holds the steps whose results an expression may read at this point, and `all_steps`
    every step of the file. `texts` collects what is compiled, `names` and `secrets` the names and
    the arguments of `secret()` in it, and `keys` those that were looked up in mappings.
    `urls` collects the literal text that may be a URL, `passwords` the values that go into one as
    its password, and `used_steps` all steps that are read.
    """

    compiler: Compiler
    problems: Problems
    all_steps: set[str] = attrs.Factory(set)
    finished: set[str] = attrs.Factory(set)
    texts: list[Text] = attrs.Factory(list)
    names: set[str] = attrs.Factory(set)
    keys: set[str] = attrs.Factory(set)
    secrets: set[str] = attrs.Factory(set)
    urls: set[str] = attrs.Factory(set)
    passwords: set[KeyPath] = attrs.Factory(set)
    used_steps: set[str] = attrs.Factory(set)
    writes: Writes = attrs.Factory(Writes)
    #: Whether the key at hand is one such as `parallel`, which has no say in any result.
    is_steering: bool = False
    #: The names that are used while that is false, and while it is true.
    work_names: set[str] = attrs.Factory(set)
    steering_names: set[str] = attrs.Factory(set)
    #: How many texts read `iteration.previous`, apart from those in loops that have ended.
    reads_of_previous: int = 0

    def text(self, source: str, place: Place, javascript: bool = True) -> Text | None:
        try:
            text = self.compiler.compile(source, javascript)
        except ValueError as error:
            self.problems.add(place, str(error))
            return None
        self.names |= text.names
        (self.steering_names if self.is_steering else self.work_names).update(text.names)
        self.keys |= text.keys
        self.reads_of_previous += "iteration" in text.names and "previous" in text.keys
        self.passwords |= text.passwords
        self.writes.note_read(None if "vars" in text.names else text.names)
        self.secrets |= text.secrets
        self.texts.append(text)
        self.used_steps |= text.steps
        for name in text.steps - self.finished - {ANY_STEP}:
            if name in self.all_steps:
                cause = "has no result here. It must finish earlier, and outside any other loop."
                self.problems.add(place, f"the step '{name}' {cause}")
            else:
                # A hint takes a look at every step, so a file full of slips gets only some.
                hint = suggest(name, self.all_steps) if len(self.problems) < 50 else ""
                self.problems.add(place, f"unknown step '{name}'.{hint}")
        return text

    @contextmanager
    def steering(self, is_steering: bool) -> Iterator[None]:
        self.is_steering = is_steering
        yield
        self.is_steering = False

    def uses_since(self, start: int) -> Uses:
        """Sum up the texts from the one at this index of `texts`."""
        texts = self.texts[start:]
        return Uses(
            steps=frozenset(name for text in texts for name in text.data_steps),
            names=frozenset(name for text in texts for name in text.names),
            filters=frozenset(it for text in texts for it in text.filters),
            is_volatile=any(text.is_volatile for text in texts),
            rows=frozenset(name for text in texts for name in text.row_steps),
        )

    def value(self, node: Node, *, lazy: bool = False, javascript: bool = True) -> Expr:
        """Compile a scalar, list or mapping, with expressions at any depth."""
        written = node.value
        if isinstance(written, Expr):  # From Python, which can give what no file can.
            return written
        if type(written) is list:
            return listed([self.value(item, javascript=javascript) for item in written])
        if type(written) is dict:
            pairs = [
                (self.value(Node(key, entry.key_place, entry.key_place)), self.value(entry))
                for key, entry in self.without_refs(written).items()
            ]
            known = {key.known: entry.known for key, entry in pairs}
            if all(key.is_literal and entry.is_literal for key, entry in pairs):
                return literal(known)
            if all(key.is_literal for key, _ in pairs):
                entries = [(key.known, entry.evaluate) for key, entry in pairs]
                return Expr(lambda n: {key: evaluate(n) for key, evaluate in entries}, known)
            return Expr(lambda n: {_key(k.evaluate(n)): v.evaluate(n) for k, v in pairs}, known)
        if not isinstance(written, str) or not has_expression(written):
            if isinstance(written, str) and "://" in written:
                self.urls.add(written)
            return literal(written)
        text = self.text(written, node.place, javascript)
        if text is None:
            return Expr(lambda _: None)
        return Expr(text.as_value(node.place, lazy), paths=text.paths)

    def template(self, node: Node, *, javascript: bool = True) -> Expr:
        """Compile a string to a `Template`."""
        if not has_expression(node.value):
            return literal(Template((node.value,) if node.value else ()))
        text = self.text(node.value, node.place, javascript)
        return Expr(text.as_template(node.place), text.skeleton) if text else Expr(lambda _: None)

    def converted(self, expr: Expr, convert: Callable[[Any], Any], what: str, at: Place) -> Expr:
        """Pass a value through `convert`: now if it is literal, else at each evaluation."""

        if expr.is_literal:
            try:
                return literal(convert(expr.known))
            except ValueError as error:
                self.problems.add(at, str(invalid_value(what, expr.known, error)))
                return Expr(expr.evaluate)

        def evaluate(names: Names) -> Any:
            value = expr.evaluate(names)
            try:
                return convert(value)
            except ValueError as error:
                raise invalid_value(f"{at}: {what}", value, error, retry=True) from None

        return Expr(evaluate, expr.known)

    def constant(self, node: Node | None, convert: Callable[[Any], Any], what: str) -> Any:
        """Read a key that takes no expression. Returns None if it is absent, null or wrong."""
        if node is None or node.value is None:
            return None
        expr = self.converted(literal(node.data()), convert, what, node.place)
        return expr.known if expr.is_literal else None

    def without_refs(self, entries: dict[Any, Node]) -> dict[Any, Node]:
        """Rewrite each `KEY__ref: expr` as `KEY: "{{ expr }}"`."""
        rewritten = {}
        for key, node in entries.items():
            if isinstance(key, str) and key.endswith(REF):
                key = key.removesuffix(REF)
                if key in entries:
                    self.problems.add(node.key_place, f"give {key} or {key}{REF}, not both.")
                is_scalar = isinstance(node.value, str | int | float)
                if not is_scalar or str(node.value).lstrip().startswith(("{{", "${")):
                    cause = f"{key}{REF} takes a bare expression, such as steps.NAME.data."
                    self.problems.add(node.place, f"{cause} For anything else, write {key}.")
                    node = attrs.evolve(node, value="none")
                node = attrs.evolve(node, value=f"{{{{ {node.value} }}}}")
            rewritten[key] = node
        return rewritten


def invalid_value(what: str, value: Any, cause: ValueError, retry: bool = False) -> InputError:
    """Make the error for a value that a converter refused."""
    end = "" if str(cause).endswith((".", "?")) else "."
    return InputError(f"{what}: {brief(value)} {cause}{end}", retry)


def _key(value: Any) -> Any:
    return as_text(value) if isinstance(value, list | dict) else value


def choice(*words: str) -> Callable[[Any], str]:
    """Make a converter that accepts one of some words."""

    def convert(value: Any) -> str:
        if isinstance(value, str) and value in words:
            return value
        close = nearest(value, words)
        hint = f". Did you mean '{close}'?" if close else ""
        raise ValueError(f"is not one of {', '.join(words)}{hint}")

    return convert
