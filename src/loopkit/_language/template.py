"""Text that keeps what the author wrote apart from the values that went into it."""

from typing import Any, ClassVar

import attrs

from loopkit._language.values import as_text


@attrs.frozen
class Template:
    """A param that arrives as its literal parts and its values, apart.

    Annotate a param with this class when its text goes to a shell, a database or a URL, and pass
    each `Template.Value` on as data. A value that the author marked `| trusted` is already part
    of the literal text. No literal part is empty or follows another.

    `Annotated[Template, Template.JINJA_ONLY]` leaves `${…}` in the literal text, for a language
    that has its own use for it. `str(template)` joins the parts.
    """

    @attrs.frozen
    class Value:
        """One value. `identifier` says that the author marked it `| identifier`."""

        value: Any
        identifier: bool = False

    JINJA_ONLY: ClassVar[object] = object()

    parts: tuple[str | Value, ...]

    def __str__(self) -> str:
        return "".join(p if isinstance(p, str) else as_text(p.value) for p in self.parts)
