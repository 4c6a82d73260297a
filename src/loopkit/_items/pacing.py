"""What a loop's item waits for before it starts, or before its first call."""

from contextlib import suppress
from functools import partial

from loopkit._calls import gate
from loopkit._calls.dry_run import evaluate_condition, evaluate_policy
from loopkit._items.items import ItemAttempt
from loopkit._language.conditions import Condition
from loopkit._language.errors import ActionError, InputError
from loopkit._language.plan import Body, Loop
from loopkit._language.policy import PER_ITEM_KEYS, Rate
from loopkit._language.values import brief
from loopkit._limits.turns import Turn, Waits
from loopkit._work.attempt import Attempt, Work


class Pacing:
    """`attempt` is that of a loop which has its policy."""

    def __init__(self, loop: Loop, attempt: Attempt) -> None:
        run, step, entry, policy = attempt.run, attempt.step, attempt.entry, attempt.policy
        self._run, self._step, self._entry, self._policy = run, step, entry, policy
        self._loop, self._suspend_when = loop, None if run.options.is_dry else loop.suspend_when
        #: Those that each item evaluates for itself.
        self.item_keys = {
            key: it for key, it in step.policy.items() if key in PER_ITEM_KEYS and not it.is_literal
        }
        #: If this is false, an item needs `prepare` only after pushback or a halt.
        self.is_needed = any(
            (policy.rate, policy.limit, policy.pause, self.item_keys, self._suspend_when)
        ) or bool(run.project.limits and not step.is_action)
        #: Those of the items that have begun, for their first call.
        self.waits = Waits()
        steps = [step, *(step.work.walk() if isinstance(step.work, Body) else ())]
        reuses = run.loader.has_reuse and any(it.reuses or it.child for it in steps)
        self._may_need_no_call = reuses or entry.is_checking

    def evaluate_keys(self, item: ItemAttempt) -> None:
        if self.item_keys and item.policy is self._policy:
            item.policy = evaluate_policy(self._policy, self.item_keys, item)

    async def prepare(self, item: ItemAttempt, pause: float) -> Turn | None:
        """Wait until an item may start. Returns a turn if its first call is to do the waiting.

        Raises `Suspended`, or `InputError` if `suspend_when` cannot be asked.
        """
        turn = None
        with suppress(ActionError):  # Its attempt will tell what is wrong.
            self.evaluate_keys(item)
        if self._may_need_no_call:
            turn = item.item.turn = self._turn_of(item, pause)
        else:
            await self._wait(item, pause)
        if self._suspend_when and not self._run.halt:
            await self._ask(self._suspend_when, item)
        item.stop_if_halted(is_item=True)
        return turn

    async def _ask(self, condition: Condition, item: ItemAttempt) -> None:
        try:
            with gate.starting(item):
                if not await evaluate_condition(condition, item.scope):
                    return
        except ActionError as error:
            raise InputError(item.entry.redact(str(error))) from None
        names = sorted(self._loop.suspend_names & item.scope.owner.pipeline.variables.keys())
        redact = self._run.secrets.redact_value
        values = [f"{it} is {brief(redact(item.scope.lookup(it)))}" for it in names]
        where = (
            f", where {' and '.join(values)}" if values and item.entry.view.hidden is None else ""
        )
        reason = f"suspend_when is true before {item.entry.title}{where}."
        self._run.suspend(item.entry.redact(reason), lets_items_end=True)

    async def _wait(self, item: ItemAttempt, pause: float) -> None:
        """An item waits before it has a row, so that a loop which stops can still leave it out."""
        run, step, policy = self._run, self._step, item.policy
        if pause:
            await self._pause(pause, item)
        if gate.is_one_call(step, policy):
            if policy.rate or policy.limit or run.allowances[step].cuts:
                with suppress(ActionError):  # Its attempt will tell what is wrong.
                    item.claim = await gate.admit(item)
            return
        if policy.rate:
            await gate.pace(item)
        # Items that have started in time may yet queue for a slot, and then burst.
        rates: gate.Rates = {run.first_calls[step]: policy.rate} if policy.rate else {}
        if rates or run.project.limits:
            item.item.turn = Turn(item.item.turn, self.waits, None, rates)

    def _turn_of(self, item: ItemAttempt, pause: float) -> Turn:
        rate = None if gate.is_one_call(self._step, item.policy) else item.policy.rate
        rates: gate.Rates = {self._run.allowances[self._step]: rate} if rate else {}
        return Turn(
            item.item.turn, self.waits, partial(self._pause, pause) if pause else None, rates
        )

    async def _pause(self, pause: float, work: Work) -> None:
        if "pause" not in self._step.policy and self._run.is_first(self._step):
            waits = f"'{self._step.name}' waits {pause:g} s between items."
            self._entry.log("info", f"{waits} For no wait, set pause: 0.")
        await gate.sleep(work, pause, self.waits)

    def adjust(self, rate: Rate | None) -> None:
        """Follow the step's keys, once `adjust` has changed them."""
        if (pause := self._step.policy.get("pause")) and pause.known == 0:
            self._policy.pause = 0
        if rate:
            self._policy.rate, self.is_needed = rate, True
            for allowances in (self._run.allowances, self._run.first_calls):
                allowances[self._step].set_rate(rate)
            self._run.limiter.serve()
