"""Finds writes to copied variables that the end of an iteration would drop unread."""

from collections.abc import Collection, Iterator

from loopkit._language.errors import Place


class Writes:
    """Is told of a file's steps, writes and reads, in the order in which they run."""

    def __init__(self) -> None:
        #: For each step that has begun and not ended, its writes that nothing has read since.
        self._unread: list[dict[str, Place]] = []
        self._dropped: list[tuple[str, Place]] = []
        #: For each such step, the names that its `suspend_when` reads; and the writes to those.
        self._watched: list[Collection[str]] = []
        self._unseen: list[tuple[str, Place]] = []
        #: How many of the dropped writes come before a step that may read any variable.
        self._before_any_read = 0

    @property
    def are_pending(self) -> bool:
        """Whether a read at this point could make a difference."""
        return any(self._unread) or len(self._dropped) > self._before_any_read

    def begin_step(self) -> None:
        self._unread.append({})
        self._watched.append(())

    def watch(self, names: Collection[str]) -> None:
        self._watched[-1] = names

    def end_step(self, is_loop: bool) -> None:
        unread = self._unread.pop()
        self._watched.pop()
        if is_loop:
            self._dropped += unread.items()
        elif self._unread:
            self._unread[-1].update(unread)

    def note_write(self, name: str, place: Place) -> None:
        if any(name in it for it in self._watched):
            self._unseen.append((name, place))
        else:
            self._unread[-1][name] = place

    def note_read(self, names: Collection[str] | None) -> None:
        """None stands for any variable, as a child pipeline may read."""
        if names is None:
            self._before_any_read = len(self._dropped)
        for unread in self._unread:
            for name in [*unread] if names is None else names:
                unread.pop(name, None)

    def problems(self, used: Collection[str]) -> Iterator[tuple[Place, str]]:
        """Yield each dropped write that would be missed. `used` holds all names in the file."""
        missed = [
            (name, place, "which ends with it, unread")
            for number, (name, place) in enumerate(self._dropped)
            if name in used or number < self._before_any_read
        ]
        missed += [(*it, "which suspend_when never sees") for it in self._unseen]
        for name, place, fate in missed:
            remedy = f"declare '{name}' under vars with shared: true."
            cause = f"each item writes its own copy of '{name}', {fate}."
            yield place, f"{cause} For one value over all items, {remedy}"
