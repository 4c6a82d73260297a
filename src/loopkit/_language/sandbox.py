"""Jinja, bent to loopkit's rules: values keep their types, and keys come before attributes."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import Any, NoReturn, Protocol

import jinja2
from jinja2 import nodes
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.sandbox import MAX_RANGE, ImmutableSandboxedEnvironment

from loopkit._language.errors import suggest
from loopkit._language.generator import HELPERS, Generator, is_plain
from loopkit._language.operators import ARITHMETIC, COMPARISONS
from loopkit._language.values import ColumnFinder, brief, to_json

MISSING: Any = object()

_TEST_ALIASES = {
    "eq": "==", "equalto": "==", "ne": "!=", "lt": "<", "lessthan": "<", "le": "<=", "gt": ">",
    "greaterthan": ">", "ge": ">=",
}  # fmt: skip


class Names(Protocol):
    """Where an expression finds its names."""

    def lookup(self, name: str) -> Any:
        """Return the value of a name, or `MISSING`."""

    def known_names(self) -> Iterable[str]: ...

    def read_secret(self, name: str) -> str: ...

    def draft_type(self, name: str) -> type | None:
        """Return the type of a shared variable that can be added to, and else None."""

    def evaluate_volatile(self, text: Any, evaluate: Callable[[Any], Any]) -> Any:
        """Return `evaluate(self)`, or what this `Text` came to before a resume."""


class Unknowable(jinja2.TemplateRuntimeError):
    """An expression needs the data of a step that a dry run left out."""


UNKNOWN: Any = jinja2.StrictUndefined(hint="it is not known in a dry run", exc=Unknowable)


class UnknownName(jinja2.UndefinedError):
    """An expression uses a variable that does not exist."""


class _Undefined(jinja2.StrictUndefined):
    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        holder, name = self._undefined_obj, self._undefined_name
        if self._undefined_hint or holder is jinja2.utils.missing:
            return super()._undefined_message
        if isinstance(holder, _Context):
            return f"unknown name '{name}'.{suggest(name, holder.names.known_names())}"
        if isinstance(holder, Mapping):
            return f"there is no key or column '{name}'.{suggest(name, holder)}"
        return f"{brief(holder, 40)} has no {brief(name)}."


def fail_undefined(value: jinja2.Undefined) -> NoReturn:
    value._fail_with_undefined_error()


def _range(*bounds: int) -> range:
    numbers = range(*bounds)
    if numbers[MAX_RANGE:]:
        raise ValueError(f"range() is limited to {MAX_RANGE:,} numbers. Use loop.range for more.")
    return numbers


def _knowing(test: Any) -> Any:
    """Make a test fail on an unknown name, where Jinja's would say that it is not none."""

    def strict(value: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(value, jinja2.Undefined):
            fail_undefined(value)
        return test(value, *arguments, **keywords)

    return strict


@jinja2.pass_environment
def _sum(sandbox: "Sandbox", values: Iterable[Any], attribute: Any = None, start: Any = 0) -> Any:
    entries = values if attribute is None else map(make_attrgetter(sandbox, attribute), values)
    return reduce(ARITHMETIC["+"], entries, start)


class Sandbox(ImmutableSandboxedEnvironment):
    code_generator_class = Generator

    def __init__(self, filters: Mapping[str, Callable[..., Any]]) -> None:
        # Without the optimiser, a check evaluates nothing.
        super().__init__(undefined=_Undefined, keep_trailing_newline=True, optimized=False)
        self.filters.update({"sum": _sum, **filters}, _method=super().getattr)
        self.globals["range"] = _range
        self.tests.update({name: COMPARISONS[sign] for name, sign in _TEST_ALIASES.items()})
        self.tests.update({sign: test for sign, test in COMPARISONS.items() if sign in self.tests})
        self.tests["divisibleby"] = lambda value, num: ARITHMETIC["%"](value, num) == 0
        self.tests["even"] = lambda value: ARITHMETIC["%"](value, 2) == 0
        self.tests["odd"] = lambda value: ARITHMETIC["%"](value, 2) == 1
        for name in self.tests.keys() - {"defined", "undefined", "filter", "test"}:
            self.tests[name] = _knowing(self.tests[name])
        self.policies["json.dumps_function"] = to_json
        self._columns = ColumnFinder()
        self.eval_context = nodes.EvalContext(self)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is not dict and not isinstance(obj, Mapping):
            return super().getitem(obj, argument)
        try:
            return obj[argument]
        except KeyError:
            column = self._columns.find(argument, obj) if isinstance(argument, str) else None
        return self.undefined(obj=obj, name=argument) if column is None else obj[column]

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        if isinstance(obj, dict | Mapping):
            return self.getitem(obj, attribute)
        return super().getattr(obj, attribute)

    def renderer(self, tree: nodes.Template) -> Callable[[Names], Iterable[Any]]:
        """Compile a parsed template to a function that gives `Literal`s and values."""
        context_of = partial(_Context, self)
        namespace: dict[str, Any] = {"environment": self, "context_of": context_of, **HELPERS}
        namespace["missing"] = MISSING
        for call in list(tree.find_all(nodes.Call)):
            # `row.items` is a column, and `row.items()` is the method.
            if isinstance(callee := call.node, nodes.Getattr):
                name = [nodes.Const(callee.attr)]
                call.node = nodes.Filter(callee.node, "_method", name, [], None, None, lineno=1)
        tree.set_environment(self)
        exec(self.compile(tree), namespace)
        namespace |= HELPERS  # Jinja's code imports a `str_join` of its own.
        root: Callable[[Any], Iterable[Any]] = namespace["root"]
        return root if is_plain(tree) else lambda names: root(context_of(names))


class _Context(Context):
    """Takes a tenth of the time that Jinja's own takes to make, as it copies no variables."""

    def __init__(self, sandbox: Sandbox, names: Names) -> None:
        self.environment = sandbox
        self.eval_ctx = sandbox.eval_context
        self.names = names
        self.vars = {}
        self.exported_vars = set()

    def resolve_or_missing(self, key: str) -> Any:
        value = self.names.lookup(key)
        if value is not MISSING:
            return value
        if key == "secret":
            return self.names.read_secret
        return self.environment.globals.get(key) or _Undefined(obj=self, name=key, exc=UnknownName)
