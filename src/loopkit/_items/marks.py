"""Where a source would go on, by the cursors of the items that it has given."""

from collections import Counter, OrderedDict
from typing import Any

import attrs

from loopkit._store.item_entry import ItemEntry
from loopkit._store.loop_entry import LoopEntry


@attrs.define(eq=False, repr=False)
class Mark:
    """One cursor, and the items in a row that have it. Items are known by their fingerprints."""

    cursor: Any
    first: ItemEntry | None = None
    last: ItemEntry | None = None
    items: Counter[str] = attrs.Factory(Counter)
    #: All items between the mark before and this one.
    before: Counter[str] = attrs.Factory(Counter)


class Marks:
    """`sure` is the mark from which the source would give all that it has not given yet.

    Once two items have had one cursor, it may be that of their page or of the next. From then on,
    a mark is sure only when the next one has come.
    """

    def __init__(self, entry: LoopEntry) -> None:
        self._entry, self._are_shared, self._is_stuck = entry, entry.has_shared_cursor, False
        self.sure = self._latest = self._sure_before = self._kept = Mark(entry.cursor)
        #: The items that have come after `sure`.
        self.since = Counter[str]()
        #: For each item that has not finished, the mark that was sure before it.
        self._open: OrderedDict[ItemEntry, Mark] = OrderedDict()

    def note_item(self, item: ItemEntry, content: str, cursor: Any) -> None:
        """`content` may be empty for an item without a cursor, if the source is not retried."""
        latest = self._latest
        is_new = cursor is not None and cursor != latest.cursor
        if is_new and self._are_shared:
            self._trust(latest)
        elif cursor is not None and not is_new:
            self._doubt(latest)
        if not self._is_stuck:
            self._open[item] = self.sure
        self.since[content] += 1
        if cursor is not None:
            latest = self._latest = Mark(cursor, item) if is_new else latest
            latest.last = item
            latest.items[content] += 1
            if not self._are_shared:
                self._trust(latest)

    def _trust(self, mark: Mark) -> None:
        if mark is not self.sure:
            self._sure_before, self.sure, self._entry.cursor = self.sure, mark, mark.cursor
            mark.before, self.since = self.since, Counter()

    def _doubt(self, mark: Mark) -> None:
        self._are_shared = True
        if mark is self.sure and mark is not (earlier := self._sure_before):
            self.sure, self._entry.cursor = earlier, earlier.cursor
            self.since = mark.before + self.since
            self._open.update({item: earlier for item, it in self._open.items() if it is mark})
            self._keep()

    def note_end(self, item: ItemEntry) -> None:
        """A failed item has not finished, so no later cursor is kept."""
        if item.row.status == "failure":
            self._is_stuck = True
        elif self._open.pop(item, None):
            self._keep()

    def _keep(self) -> None:
        if (safe := next(iter(self._open.values()), self.sure)) is not self._kept:
            self._kept = safe
            first, last = safe.first, safe.last
            self._entry.keep_cursor((first.row, last.row, safe.cursor) if first and last else None)
