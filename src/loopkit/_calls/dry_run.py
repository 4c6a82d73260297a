"""What a dry run does otherwise: it lists actions, never waits, and does not know their data."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from loopkit._language.conditions import Condition
from loopkit._language.errors import ActionError, without_passwords
from loopkit._language.plan import Call
from loopkit._language.policy import Policy
from loopkit._language.reader import Expr
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text
from loopkit._store.entry import Entry
from loopkit._work.attempt import Attempt, Handler
from loopkit._work.run import Run
from loopkit._work.scope import Scope


async def evaluate_condition(condition: Condition, scope: Scope) -> bool:
    """What a dry run cannot know is true, so that steps are listed and loops end."""
    try:
        answer = condition(scope)
    except Unknowable:
        return True
    return answer if type(answer) is bool else bool(await answer)


def evaluate_policy(base: Policy, keys: Mapping[str, Expr], attempt: Attempt) -> Policy:
    if not attempt.run.options.is_dry:
        return base.overlaid(keys, attempt.scope)
    for key, expr in keys.items():
        with suppress(Unknowable):
            base = base.overlaid({key: expr}, attempt.scope)
    return attrs.evolve(base, retries=0, rate=None, limit=None, pause=0, backend=None)


def evaluate_arguments(call: Call, scope: Scope, attempt: Attempt) -> dict[str, Any]:
    """In a dry run, an action that is not read-only is listed, and this raises `Unknowable`."""
    if not attempt.run.options.is_dry:
        return call.arguments(scope)
    given = call.fixed | dict.fromkeys(call.varying, UNKNOWN)
    for keyword, evaluate in call.varying.items():
        with suppress(Unknowable):
            given[keyword] = evaluate(scope)
    names = {param.keyword: param.name for param in call.signature.params.values()}
    # An action that takes any param passes values on, and can pass on that one is unknown.
    if call.action.read_only and not any(given.get(keyword) is UNKNOWN for keyword in names):
        return given
    shown = (f" {names.get(keyword, keyword)}={_shown(value)}" for keyword, value in given.items())
    _list(call.action.name + "".join(shown), attempt.run)
    item = attempt.scope.item
    items = len(item.value) if item and attempt.entry.item.row.batch else int(item is not None)
    _count(attempt, _why(attempt.entry, attempt.run.options.is_resumed), items)
    raise Unknowable


async def allow_unknown(inner: Handler, attempt: Attempt) -> Any:
    try:
        return await inner(attempt)
    except Unknowable:
        return UNKNOWN


def has_unknown_condition(attempt: Attempt) -> bool:
    """Say whether a step ran only because its condition could not be known."""
    if attempt.step.condition and attempt.run.options.is_dry:
        try:
            attempt.step.condition(attempt.scope)
        except (ActionError, Unknowable) as error:
            return isinstance(error, Unknowable)
    return False


def leave_unknown(attempt: Attempt, result: dict[str, Any]) -> None:
    _list(f"'{attempt.step.name}', which needs what only a real run can know", attempt.run)
    _count(attempt, "what it does depends on a step that would run", 0)
    result.update(dict.fromkeys(result.keys() & {"data", "counts"}, UNKNOWN))


def _why(entry: Entry, is_resumed: bool) -> str:
    if entry.renewed(past_cache=True):
        return "it is to be redone"
    why = entry.why or (entry.item and entry.item.why)
    if why or not is_resumed:
        return why or ""
    return "its item is new" if entry.item and entry.item.is_new else "it has not succeeded yet"


def _count(attempt: Attempt, why: str, items: int) -> None:
    attempt.run.would_run[attempt.step.name, attempt.entry.redact(why)] += items


def _list(what: str, run: Run) -> None:
    run.print(without_passwords(run.secrets.redact_text(f"would run {what}")))


def _shown(value: Any) -> str:
    if value is UNKNOWN:
        return "<not known yet>"
    if isinstance(value, Table):
        return repr(value)
    return as_text([str(value) if isinstance(value, Template) else value])[1:-1]
