"""What a dry run does otherwise: it lists actions, never waits, and does not know their data."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from loopkit._kernel.scope import Scope
from loopkit._language.conditions import Condition
from loopkit._language.errors import ActionError, without_passwords
from loopkit._language.plan import Call, Step
from loopkit._language.policy import Policy
from loopkit._language.reader import Expr
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text


async def ask(condition: Condition, scope: Scope) -> bool:
    """What a dry run cannot know is true, so that steps are listed and loops end."""
    try:
        answer = condition(scope)
    except Unknowable:
        return True
    return answer if type(answer) is bool else bool(await answer)


def is_guess(step: Step, scope: Scope) -> bool:
    """Say whether a step ran only because its condition could not be known."""
    if step.condition and scope.run.options.is_dry:
        try:
            step.condition(scope)
        except (ActionError, Unknowable) as error:
            return isinstance(error, Unknowable)
    return False


def policy(base: Policy, keys: Mapping[str, Expr], scope: Scope) -> Policy:
    """Evaluate the executor's keys."""
    if not scope.run.options.is_dry:
        return base.overlaid(keys, scope)
    for key, expr in keys.items():
        with suppress(Unknowable):
            base = base.overlaid({key: expr}, scope)
    return attrs.evolve(base, retries=0, rate=None, pause=0, backend=None)


def arguments(call: Call, scope: Scope) -> dict[str, Any]:
    """Return the arguments of a read-only action. Any other is listed, and raises `Unknowable`."""
    given = call.fixed | dict.fromkeys(call.varying, UNKNOWN)
    for keyword, evaluate in call.varying.items():
        with suppress(Unknowable):
            given[keyword] = evaluate(scope)
    names = {param.keyword: param.name for param in call.signature.params.values()}
    # An action that takes any param passes values on, and can pass on that one is unknown.
    if call.action.read_only and not any(given.get(keyword) is UNKNOWN for keyword in names):
        return given
    shown = (f" {names.get(keyword, keyword)}={_shown(value)}" for keyword, value in given.items())
    _list(call.action.name + "".join(shown), scope)
    raise Unknowable


def say_unknown(step: Step, scope: Scope) -> None:
    _list(f"'{step.name}', which needs what only a real run can know", scope)


def _list(what: str, scope: Scope) -> None:
    scope.run.print(without_passwords(scope.run.secrets.redact_text(f"would run {what}")))


def _shown(value: Any) -> str:
    if value is UNKNOWN:
        return "<not known yet>"
    if isinstance(value, Table):
        return repr(value)
    return as_text([str(value) if isinstance(value, Template) else value])[1:-1]
