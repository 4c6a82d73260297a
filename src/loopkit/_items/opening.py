"""Opens a loop: its source, its policy and its backend."""

from contextlib import AsyncExitStack

from loopkit._calls.dry_run import evaluate_policy
from loopkit._events import Progress
from loopkit._items import sources
from loopkit._items.items import Items
from loopkit._items.matching import ResumedItems
from loopkit._language import rules
from loopkit._language.plan import Loop
from loopkit._language.policy import PER_ITEM_KEYS, default_policy
from loopkit._store.loop_entry import LoopEntry
from loopkit._work.attempt import Attempt
from loopkit._work.scope import LoopRun


async def realign(loop: Loop, attempt: Attempt) -> bool:
    """Put a finished loop's items in the order that its source has now. False if it cannot."""
    entry = attempt.entry
    assert isinstance(entry, LoopEntry)
    async with AsyncExitStack() as exits:
        items = await open_items(loop, attempt, entry, Progress(), exits)
        if items.opened.again is None:
            return False
        exits.push_async_callback((resumed := ResumedItems(loop, attempt, entry, items)).close)
        await entry.realign(resumed.index, await resumed.scan(1))
    return True


async def open_items(
    loop: Loop, attempt: Attempt, entry: LoopEntry, progress: Progress, exits: AsyncExitStack
) -> Items:
    step, scope, options = attempt.step, attempt.scope, attempt.run.options
    try:
        opened = await sources.open_source(loop, attempt, entry, exits)
    finally:  # Only now, since the source may be a shared variable that its own items change.
        entry.replay_writes([step])
    source, progress.total = opened.source, opened.source.total
    keys = {k: it for k, it in step.policy.items() if it.is_literal or k not in PER_ITEM_KEYS}
    defaults = default_policy({**loop.defaults, **source.defaults})
    policy = attempt.policy = evaluate_policy(defaults, keys, attempt)
    name, remote = loop.item_name.evaluate(scope), None
    rules.check_running_loop(step, name, source, policy, scope.owner.pipeline)
    if options.connect is None:  # A worker runs the loops of its child itself.
        policy.backend = None
    elif policy.backend and source.total != 0 and not entry.is_reused:
        remote = await options.connect(policy.backend, attempt)
    view = entry.view_of_items(policy, is_kept=options.is_kept or entry.frame != "")
    shared = LoopRun(name, source, progress, scope.values, scope.item, remote)
    return Items(loop, attempt, opened, shared, view)
