"""The results of a Python function, on their way into a journal and back out of it."""

from typing import Any

from loopkit._language.errors import InputError
from loopkit._language.rebuild import Shape, Unkeepable
from loopkit._language.values import SCALARS

PLAIN_DATA = "text, numbers, dates, paths, lists, mappings, dataclasses or pydantic models"


class Results:
    """They come back as the function's annotation says. `title` names it in messages.

    All of it raises `InputError`, the constructor for a class that no result could have.
    """

    def __init__(self, function: Any, title: str) -> None:
        try:
            self._shape, self._title = Shape.of(function), title
        except Unkeepable as error:
            raise InputError(
                f"{title} returns a value of type {error}, which cannot be kept. Return "
                f"{PLAIN_DATA}. For a table or a large object, write a file and return its path."
            ) from None
        self._is_plain = self._shape.is_plain

    def keep(self, value: Any) -> Any:
        """Return plain data."""
        if type(value) in SCALARS and self._is_plain:
            return value
        try:
            return self._shape.keep(value)
        except RecursionError:
            cause = " holds itself, or is too deep to keep."
        except InputError as error:
            cause = f": {error}"
        except ValueError as error:
            cause = f" does not fit its return annotation: {error}."
        raise InputError(f"the result of {self._title}{cause}")

    def rebuild(self, data: Any, is_entry: bool = False) -> Any:
        """`is_entry` is for one item's part of the output of a batch."""
        if self._is_plain:
            return data
        try:
            return self._shape.rebuild(data, is_entry)
        except ValueError as error:
            raise InputError(
                f"a stored result of {self._title} does not fit its return annotation: {error}. "
                "Give each new field a default, or make the call anew with update=True."
            ) from None
