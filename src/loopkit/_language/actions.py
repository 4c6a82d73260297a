"""How a plugin declares its actions, and what a loop action gives to the executor."""

import inspect
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from loopkit._language.formats import Formats
from loopkit._language.table import Table

_Function = TypeVar("_Function", bound=Callable[..., Any])


@attrs.define
class Iteration:
    """What a loop action yields where an item is not enough.

    `vars` become variables, as a row's columns do. `pipeline` names this item's child. `skip`
    makes the row `skipped`; as text, it is also the reason in the row's `error`. `cursor` says
    where the source would go on after this item.
    """

    item: Any
    vars: Mapping[str, Any] | None = None
    pipeline: str | None = attrs.field(default=None, kw_only=True)
    skip: bool | str = attrs.field(default=False, kw_only=True)
    cursor: Any = attrs.field(default=None, kw_only=True)


def item_of(drawn: Any) -> Any:
    return drawn.item if type(drawn) is Iteration else drawn


@attrs.frozen
class Source:
    """What a loop action returns where an iterable is not enough.

    `total` is the number of items, if `items` has no `len()`. `guarded` is how many of them count
    towards `max_iterations`, if not all. `defaults` replace the action's for this one loop.
    `counter` names a variable that numbers the items that run, from 1. With `isolated`, a child
    receives only `var_set` and `set`.
    """

    items: Iterable[Any] | AsyncIterable[Any]
    total: int | None = attrs.field(default=None, kw_only=True)
    guarded: int | None = attrs.field(default=None, kw_only=True)
    defaults: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    counter: str | None = attrs.field(default=None, kw_only=True)
    isolated: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class StepCheck:
    """What an action's `check` function can know about a step before anything runs.

    `params` holds the params that were written. `...` stands for each value that only an
    expression can give, at any depth and inside templates too. Such a template has all branches
    of an `{% if %}` end to end, and the word `trusted` for a value that is marked so.

    `variables` maps each variable that is known here to its type's name, or to None. `item_name`
    is the step's `as`, if it loops. `steps` and `databases` are the names that the step can use.
    """

    params: Mapping[str, Any]
    variables: Mapping[str, str | None]
    item_name: str | None
    steps: Collection[str]
    databases: Collection[str]
    formats: Formats
    _refuse: Callable[[str, str | None], None]
    _writes: Callable[[str], None]

    def refuse(self, message: str, param: str | None = None) -> None:
        """Report a problem at `param`, or at the step. The pipeline will not run."""
        self._refuse(message, param)

    def writes(self, variable: str) -> None:
        """Say that the step sets a variable, so that a write which would be lost is refused."""
        self._writes(variable)


@attrs.frozen
class Action:
    """A function, and all that its decorator said about it."""

    name: str
    function: Callable[..., Any]
    is_loop: bool = False
    read_only: bool = False
    reread: bool = False
    runs_child: bool = False
    check: Callable[[StepCheck], None] | None = None
    defaults: Mapping[str, Any] = attrs.field(factory=dict)
    body_param: str | None = None
    reshape: Callable[[Any, Table, int], Table] | None = None
    #: Whether it came by an entry point, and so is known by its name and not its code.
    is_installed: bool = False

    @property
    def is_builtin(self) -> bool:
        return getattr(self.function, "__module__", "").startswith("loopkit.")

    @property
    def is_free(self) -> bool:
        """Whether it is one of loopkit's own that only read, for which nobody bills."""
        return self.read_only and self.is_builtin

    @property
    def may_read_variables(self) -> bool:
        """Whether it may read `ctx.vars`. loopkit's own actions take what they need as params."""
        return not self.is_builtin and may_mention(self.function, ".vars")


def may_mention(code: object, *texts: str) -> bool:
    """Say whether the module of a function or a plugin holds any of these texts."""
    try:
        source = inspect.getsource(inspect.getmodule(code))  # type: ignore[arg-type]
    except (OSError, TypeError):  # It has no source to look at, as in a notebook.
        return True
    return any(text in source for text in texts)


def action_of(candidate: object) -> Action | None:
    """Return the action that a decorator made of `candidate`, if one did."""
    found = getattr(candidate, "__loopkit_action__", None) if callable(candidate) else None
    if not isinstance(found, Action):
        return None
    # `functools.wraps` copies the mark, and then the wrapper is the one to call.
    return attrs.evolve(found, function=candidate)  # type: ignore[arg-type]


def _mark(name: str, **traits: Any) -> Callable[[_Function], _Function]:
    if not isinstance(name, str):
        raise TypeError('an action needs a name: write @loopkit.action("group.name")')

    def decorate(function: _Function) -> _Function:
        function.__loopkit_action__ = Action(name, function, **traits)  # type: ignore[attr-defined]
        return function

    return decorate


def action(
    name: str,
    *,
    read_only: bool = False,
    reread: bool = False,
    runs_child: bool = False,
    check: Callable[[StepCheck], None] | None = None,
) -> Callable[[_Function], _Function]:
    """Make a function an action. Its signature is its schema, and its result is the step's data.

    A coroutine function runs on the event loop, and a plain one on a thread. A `read_only` action
    also runs in a dry run. `reread` is the default of that step key. With `runs_child` the step
    also takes `pipeline`, `set`, `var_set` and `clear_vars`, the action may call `ctx.run_child()`,
    and it holds no `max_parallel` slot. `check` looks at each step before anything runs.
    """
    return _mark(name, read_only=read_only, reread=reread, runs_child=runs_child, check=check)


def loop_action(
    name: str,
    *,
    defaults: Mapping[str, Any] | None = None,
    read_only: bool = True,
    check: Callable[[StepCheck], None] | None = None,
    body_param: str | None = None,
    reshape: Callable[[Any, Table, int], Table] | None = None,
) -> Callable[[_Function], _Function]:
    """Make a function a loop. It returns or yields the items, and the executor runs them.

    `defaults` are for the executor's keys, such as `as` and `on_error`. Say `read_only=False` if
    drawing the items changes something, so that a dry run leaves them. `body_param` names a param
    that gives each `Iteration` its own child, so that the step needs no other body.
    `reshape(ctx, results, total)` makes the step's data from the result table.
    """
    return _mark(
        name,
        is_loop=True,
        defaults=dict(defaults or {}),
        read_only=read_only,
        check=check,
        body_param=body_param,
        reshape=reshape,
    )
