"""How the entries of items come together in a batch, and when they may leave it."""

import json
from pathlib import Path

from loopkit._language.errors import ResumeRefused
from loopkit._store import queries
from loopkit._store.batch import Batch, after_regrouping, leader_of, merged_renewals
from loopkit._store.item_entry import ItemEntry


def batch_to_keep(item: ItemEntry) -> tuple[str, int] | None:
    """Return the name and the size of an item's earlier batch, if a step of that succeeded."""
    if not (item.resumes and item.row.batch):
        return None
    has_work = queries.has_succeeded_step(item.journal.database, leader_of(item.row))
    return (item.row.batch, Batch.of(item.row).size) if has_work else None


async def join(items: list[ItemEntry], batch: str) -> None:
    """Earlier work is kept only if it was done for the same batch. An empty one is none."""
    leader, is_as_it_was = items[0], all(it.row.batch == batch for it in items)
    for item in items:
        if item.resumes and not is_as_it_was:
            await item.forget()
            item.resumes, item.before, item.row.child = False, None, ""
            item.row.renewed = after_regrouping(item.row.renewed)
            item.why = item.why or "its batch has other items"
        item.row.batch, leader.why = batch, leader.why or item.why
        if item.row.renewed and not (item.has_parts and is_as_it_was):
            leader.row.renewed = merged_renewals(leader.row.renewed, item.row.renewed)


def has_lost_its_file(item: ItemEntry) -> bool:
    """Say whether the leader of a finished item's batch runs again, and may replace its file."""
    database, path = item.journal.database, leader_of(item.row)
    leader = queries.iteration_at(database, path) if path != item.path else None
    renewed = json.loads(leader.renewed or "{}").get("", [0])[0] if leader else 0
    return renewed > item.row.ended and queries.has_written_file(database, path)


def follow(item: ItemEntry, leader: ItemEntry) -> None:
    """Have an item take over how the work of its batch has gone."""
    row, own = item.row, leader.row
    row.attempts, row.ignored, row.version = (
        own.attempts,
        own.ignored,
        max(row.version, own.version),
    )


def refuse_to_leave(item: ItemEntry) -> None:
    """Raises `ResumeRefused` if an item's batch has left more than its items' outputs."""
    if not item.row.batch or item.row.status != "success" or item.is_checking:
        return
    row, shared = (
        queries.iteration_at(item.journal.database, leader_of(item.row)),
        item.pipeline.shared,
    )
    leader = ItemEntry.at(item.parent, row or item.row)
    if any(map(Path.exists, leader.records())) or (shared and shared.has_writes(leader.path)):
        raise ResumeRefused(
            f"{item.title} is no longer in its source, and its part of what its batch wrote to "
            "records or shared variables cannot be taken out. Put it back, or resume with "
            "--update to run the rest of that batch again."
        )
