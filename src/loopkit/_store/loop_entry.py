"""The entry of a step that loops."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._events import LoopStarted, Progress
from loopkit._language.actions import Iteration
from loopkit._language.plan import Loop, Step
from loopkit._language.policy import Policy
from loopkit._language.sandbox import MISSING
from loopkit._store import queries
from loopkit._store.batch_items import refuse_to_leave
from loopkit._store.codec import why_unavailable
from loopkit._store.entry import Entry, Visibility
from loopkit._store.item_entry import ItemEntry
from loopkit._store.item_index import Candidate, ItemIndex, identity
from loopkit._store.queries import COUNTS
from loopkit._store.resume import Drift, short_hash
from loopkit._store.rows import GONE, IterationRow
from loopkit._store.step_entry import Result, StepEntry, new_result

_BATCH = 200


class LoopEntry(StepEntry):
    __slots__ = (
        "_edited",
        "_half_done",
        "_lost",
        "_may_keep_cursor",
        "_restored",
        "cursor",
        "has_new_where",
        "loop",
        "uses_cursor",
    )

    result: Result

    def __init__(self, parent: Entry, step: Step) -> None:
        super().__init__(parent, step)
        assert step.loop is not None
        self.loop: Loop = step.loop
        self.result = Result(new_result(step, "success"))
        #: How many items have left that had succeeded, and that were half done.
        self._lost = self._half_done = self._edited = 0
        self.has_new_where = self.uses_cursor = False
        #: What its action finds in `ctx.cursor`.
        self.cursor: Any = None
        self._restored: list[Any] | None = None
        self._may_keep_cursor = False
        if self.is_reused and self.old:
            self.row.saw = self.old.saw

    async def prepare_resume(self) -> None:
        """Move its start back by the time of its earlier tries, without the waits between them."""
        await super().prepare_resume()
        if (old := self.old) and old.started:
            database = self.journal.database
            ended = old.ended or await to_thread(queries.last_work_of_loop, database, self.path)
            self.row.started -= max(ended - old.started, 0)

    def is_unchanged(self, what: str, digest: str) -> bool:
        """Say whether the loop's source or `until` is as it was, and note what it is now."""
        was, self.saw[what] = self.saw.get(what), digest
        return was in (digest, self.step.digest)

    def read_cursor(self) -> Any:
        self.uses_cursor = True
        return self.cursor

    def restore_cursor(self, is_same_source: bool) -> int:
        """Take up the stored cursor, and return the number of items that lead up to it.

        Those are taken from the journal, which must hold them whole. It does not hold all that an
        edited `where` would ask of the skipped ones.
        """
        is_whole = not self.journal.secrets.are_missing
        is_whole &= self.saw.get("where") in (None, self.loop.where_digest)
        if not (is_same_source and is_whole):
            self.saw.pop("cursor", None)
        self._restored = self.saw.get("cursor")
        _, last, self.cursor = self._restored or (0, 0, None)
        return int(last)

    @property
    def has_shared_cursor(self) -> bool:
        """Whether several items have had the restored one."""
        return self._restored is not None and self._restored[0] != self._restored[1]

    def items_before_cursor(self) -> Iterator[tuple[Iteration, bool]]:
        """Yield each, and whether it has had the restored cursor."""
        first, last, _ = self._restored or (0, 0, None)
        for row in queries.in_order(self.journal.database, self.path) if last else ():
            if row.position > last:
                return
            yield ItemEntry.at(self, row).as_drawn(), row.position >= first

    def keep_cursor(self, mark: tuple[IterationRow, IterationRow, Any] | None) -> None:
        """Store a cursor with the first and the last item that have it, or go back to the restored.

        It is committed with the item that has let it advance. That of hidden items could give them
        away, and one that `reread` would not use is not needed.
        """
        if self._may_keep_cursor:
            now = [mark[0].position, mark[1].position, mark[2]] if mark else self._restored
            self.saw["cursor"] = now
            self.keep_what_it_saw()

    def stored_query(self) -> Any:
        rows = self.saw.get("query")
        return None if self.journal.secrets.are_missing and why_unavailable(rows) else rows

    async def keep_query(self, rows: Any) -> Any:
        self.saw["query"] = stored = self.unpack(await to_thread(self.journal.codec.pack, rows))
        return stored

    def view_of_items(self, policy: Policy, is_kept: bool) -> Visibility:
        view = self.view = self.view._replace(verbosity=policy.verbosity or self.view.verbosity)
        if not policy.record_values:
            self.saw.pop("values", None)  # They are the items.
        hidden = view.hidden if policy.record_values else view.hidden or ()
        self._may_keep_cursor = hidden is None and self.loop.is_live and not self.step.reread
        return Visibility(is_kept, view.is_silent or policy.silent, view.verbosity, hidden)

    def find_old_items(self) -> bool:
        """Set `resumes` if any item has a row, and say whether one of those has work in it."""
        if not self.journal.may_have_empty_rows:
            return False
        sql = "SELECT attempts FROM iterations WHERE loop = ? {} LIMIT 1"
        query = self.journal.database.query
        self.resumes = bool(query(sql.format(""), self.path))
        return self.resumes and bool(query(sql.format("AND attempts"), self.path))

    @property
    def keeps_successes_as_they_are(self) -> bool:
        """Whether an item that has succeeded, and is the same in the same place, needs no look."""
        has_new_key = self.loop.key and not (self.old and self.old.digest == self.step.digest)
        has_writes_to_restore = (shared := self.pipeline.shared) and shared.has_withdrawn
        return not (self.is_checking or self.loop.until or has_new_key or has_writes_to_restore)

    async def note_listing(self, items: AsyncIterator[Candidate]) -> None:
        """Store a short hash of each item, so that none is later taken for another with its key."""
        hashes, fingerprint = (
            {"listing": bytearray(), "keys": bytearray()},
            self.journal.fingerprint,
        )
        async for item in items:
            hashes["listing"] += short_hash(fingerprint(identity(item.value)))
            if item.key is not MISSING:
                hashes["keys"] += short_hash(fingerprint(identity(item.key)))
        self.saw.update({kind: base64.b64encode(it).decode() for kind, it in hashes.items()})

    def begin_loop(self, progress: Progress, keeps_old_items: bool) -> None:
        loop, name = self.loop, self.step.name
        if keeps_old_items and progress.total is not None and self.old and self.old.counts:
            progress.total = max(progress.total, json.loads(self.old.counts)["total"] or 0)
        if loop.where:
            is_edited = self.old and self.old.digest != self.step.digest
            self.has_new_where = not self.is_unchanged("where", loop.where_digest) and bool(
                is_edited
            )
        if loop.until and not self.is_unchanged("until", loop.until_digest) and self.resumes:
            # Each item's writes come back as it is reached, so `until` sees them as they were.
            if self.pipeline.shared:
                self.pipeline.shared.withdraw([self.path])
            self.journal.execute([("UPDATE iterations SET until = '' WHERE loop = ?", [self.path])])
        self.row.counts = json.dumps(dict.fromkeys(COUNTS, 0) | {"total": progress.total})
        self.keep_what_it_saw()
        self.save()
        if loop.description:
            self.log("info", f"'{name}' ({loop.description}): {progress.total:,} values")
        if LoopStarted in self.journal.events.wants:
            self.announce(LoopStarted, name, progress, self.item is not None, self.view.verbosity)

    def end_loop(self, progress: Progress) -> None:
        """Make the loop's table and its counts its result."""
        length = progress.started + progress.skipped
        progress.total = length if progress.total is None else progress.total
        progress.finished = True
        if self.resumes:
            length = queries.count_present(self.journal.database, self.path)
        self._set_result({name: getattr(progress, name) for name in COUNTS}, length)

    def _set_result(self, counts: dict[str, int], length: int) -> None:
        table, self.result.path = self.journal.codec.results(self.path, length), self.path
        self.result.update(data=table, counts=counts)
        self.row.counts, self.row.data = json.dumps(counts), self.journal.codec.pack(table)

    async def remove_items(self, rows: Iterable[IterationRow]) -> None:
        """Take some items out of the table, the records and the shared variables."""
        rest = iter(rows)
        while batch := [ItemEntry.at(self, row) for row in islice(rest, _BATCH)]:
            present = [item for item in batch if item.row.position != GONE]
            for item in present:
                refuse_to_leave(item)
                self._lost += item.row.status == "success"
                is_unfinished = item.row.status not in ("success", "skipped")
                self._half_done += is_unfinished and self.loop.is_live and item.has_done_something()
            if present and self.pipeline.shared:
                self.pipeline.shared.withdraw([item.path for item in present])
            for item in batch:
                item.leave()
            await asyncio.sleep(0)

    async def keep_unreached(
        self, rows: Iterable[tuple[int, IterationRow]], keeps_unfinished: bool
    ) -> list[int]:
        """Keep the successes that a failed loop has not reached, each at its position.

        Returns how many failures each has ignored.
        """
        kept, unfinished = [], []
        for position, row in rows:
            if row.status == "success" and position != GONE:
                ItemEntry.at(self, row).move_to(position)
                kept.append(row.ignored)
            elif row.position != GONE and not keeps_unfinished:
                unfinished.append(row)
            if len(kept) % _BATCH == _BATCH - 1:
                await asyncio.sleep(0)
        half_done = self._half_done  # These will be back.
        await self.remove_items(unfinished)
        self._half_done = half_done
        return kept

    def note_edited_item(self) -> None:
        self._edited += 1

    def warn_of_changed_items(self, has_new_items: bool) -> None:
        name = self.step.name
        if self._edited:
            self.log(
                "warning",
                f"{self._edited:,} of the items of '{name}' have other content under the same key, "
                "and keep their results. To run them again, give --update or update=True.",
            )
        if self._lost and has_new_items and not self.loop.key and not self.is_checking:
            self.log(
                "warning",
                f"{self._lost:,} of the items of '{name}' that had succeeded are no longer in "
                "its source, and others are new. An item whose content has changed counts as new, "
                "and has run again. To know items by one column, give the loop a key.",
            )
        if self._half_done:
            self.log(
                "warning",
                f"{self._half_done:,} of the items of '{name}' were half done, and stay so, as its "
                "source no longer has them.",
            )

    async def realign(self, index: ItemIndex, has_new_items: bool) -> None:
        """Give the items of a finished loop the positions that `index` has found for them."""
        assert self.old is not None and self.plan is not None
        if has_new_items:
            raise self._refusal(f"the source of '{self.step.name}' now has rows that it never saw")
        self.row, has_moved = self.old, False
        for position, row in index.not_taken():
            if row.position != position:
                ItemEntry.at(self, row).move_to(position)
                has_moved = True
        await self.remove_items(index.unmatched())
        counts, self.row.ignored = queries.count_outcomes(self.journal.database, self.path)
        if has_moved or counts["total"] != json.loads(self.row.counts)["total"]:
            self.plan.drifts[self.step.name] = Drift.MOVED
        self._set_result(counts, counts["total"])
        self.save()
