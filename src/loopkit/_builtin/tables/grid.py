"""What a format hands over to have its table found."""

from collections.abc import Callable, Iterator

import attrs

from loopkit import ActionError
from loopkit._builtin.tables.cells import Row
from loopkit._builtin.tables.text_file import content_error

Warn = Callable[[str], None]


@attrs.frozen(eq=False, repr=False)
class Grid:
    """Rows of cells as a format returns them. `rows` starts a new pass, and `place` names a line.

    `advice` is the format's own way out for a row that does not fit the header.
    """

    rows: Callable[[], Iterator[Row]]
    place: Callable[[int], str]
    on_warning: Warn
    advice: str

    def warn(self, line: int, message: str) -> None:
        """Warn of something on a line."""
        self.on_warning(f"{self.place(line)}: {message}")

    def error(self, line: int, message: str) -> ActionError:
        """Make the error for a line that a person has to mend."""
        return content_error(self.place(line), message)
