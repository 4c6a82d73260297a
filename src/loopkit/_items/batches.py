"""Gathers a loop's items into batches, and gives each item its part of a batch's output."""

from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any

import attrs

from loopkit._calls import identity
from loopkit._items.items import ItemAttempt
from loopkit._language.plan import Call
from loopkit._language.table import Table
from loopkit._store.batch import describe_batch
from loopkit._store.batch_items import batch_to_keep, follow, join
from loopkit._store.inputs import InputKind
from loopkit._work.attempt import Attempt


class Batches:
    """`held` has those that are not full yet.

    A batch has one child. The items of an earlier one that has work to keep stay together.
    """

    def __init__(self, loop: Attempt, draw: Callable[[], Awaitable[ItemAttempt | None]]) -> None:
        self.held: dict[tuple[str | None, str], list[ItemAttempt]] = {}
        self._loop, self._draw = loop, draw

    async def next(self) -> ItemAttempt | None:
        while item := await self._draw():
            name, size = batch_to_keep(item.entry) or ("", self._loop.policy.batch)
            (members := self.held.setdefault(key := (item.item.pipeline, name), [])).append(item)
            if len(members) == size:
                if name:  # It is the same batch only in the order that it had.
                    members.sort(key=lambda it: it.entry.row.number)
                return await self._merged(self.held.pop(key))
        if not self.held:
            return None
        # An earlier batch that lacks an item cannot be kept, so what is left may be mixed.
        child, most = next(iter(self.held))[0], self._loop.policy.batch or 1
        members = []
        for key in [*islice((key for key in self.held if key[0] == child), most)]:
            if members and len(members) + len(self.held[key]) > most:
                break
            members += self.held.pop(key)
        return await self._merged(sorted(members, key=lambda it: it.item.index))

    def completes(self, item: ItemAttempt) -> bool:
        """Say whether an earlier batch, which has work to keep, waits for this item."""
        name = item.entry.row.batch
        return bool(name) and (item.item.pipeline, name) in self.held

    async def _merged(self, members: list[ItemAttempt]) -> ItemAttempt:
        leader, name = members[0], members[0].item.loop.item_name
        await join([it.entry for it in members], describe_batch([it.entry.row for it in members]))
        items = [it.item.value if it.item.columns else it.scope.values[name] for it in members]
        item = attrs.evolve(leader.item, value=items, columns=None)
        values = self._loop.scope.values | {name: items}
        if counter := item.loop.source.counter:
            values[counter] = leader.entry.row.counter
        for member in members:
            member.entry.hide(items)
        scope = attrs.evolve(leader.scope, values=values, item=item)
        return attrs.evolve(leader, scope=scope, item=item, members=members)


async def share_output(batch: ItemAttempt, output: Any) -> None:
    """End each item of a batch. They are committed together."""
    members, is_kept = batch.members, batch.entry.view.is_kept
    if isinstance(output, list | tuple | Table):
        outputs = list(output)
        packed = [await batch.pack(it) for it in outputs]
    else:
        outputs, packed = [output] * len(members), [await batch.pack(output)] * len(members)
    work, needs = batch.step.work, batch.all_needs()
    of_others = {key: it for key, it in needs.items() if key[0] != InputKind.WRITTEN}
    for member, own, text in zip(members, outputs, packed, strict=True):
        if is_kept and isinstance(work, Call) and not work.child:
            identity.note_call(
                member, identity.stamp(member, None), needs if member is members[0] else of_others
            )
        follow(member.entry, batch.entry)
        member.entry.succeed(own, text)
