"""What an update asks of the journal, to tell whether a finished call is still up to date."""

from collections.abc import Iterator
from typing import NamedTuple

from loopkit._store import files
from loopkit._store.entry import Entry
from loopkit._store.rows import FileRow


class Finished(NamedTuple):
    """What the journal holds of a finished call that is being checked."""

    ran_on: str
    version: int
    data: str
    has_failed: bool
    has_same_text: bool


def changed_steps(call: Entry, version: int, takes_whole: bool) -> Iterator[str]:
    """Yield the earlier steps that have changed since a call, in ways that its params may not show.

    A step that only reads changes nothing but its data. So does a loop, for an item of another.
    """
    entry, plans = call, set()
    while True:
        if (plan := entry.plan) and plan not in plans:
            plans.add(plan)
            for name, (step, row) in plan.passed.items():
                is_outside = step.loop and (call.is_item or row.frame != call.frame)
                is_plain_to_see = step.only_reads or step.reread or is_outside
                is_newer = row.version > version and not step.rerun
                if is_newer and (takes_whole or not is_plain_to_see):
                    yield name
        if entry is entry.pipeline or entry.parent is None:
            return
        entry = entry.parent


def follows_rerun(call: Entry) -> bool:
    return bool(call.plan and any(step.rerun for step, _ in call.plan.passed.values()))


def keep_files(call: Entry, hashes: list[str]) -> bool:
    """Claim again the files that a call wrote. False if another item has taken one over."""
    owner, journal = call.item.path if call.item else "", call.journal
    rows = [row for it in hashes for row in journal.database.rows(FileRow, "hash = ?", it)]
    for row in (row for row in rows if row.owner == owner):
        row.version = journal.version
        journal.save(row)
    return all(files.are_nested(row.owner, owner) for row in rows)
