"""Spells what a call is given, so that unlike values never look alike.

Unlike in a journal, a tuple is no list here, and an instance has its class.
"""

from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from loopkit._language.sandbox import MISSING
from loopkit._language.template import Template
from loopkit._store.code import code_fingerprint
from loopkit._store.content import content_of
from loopkit._store.fingerprint import spelling

_CODE = (FunctionType, MethodType, BuiltinMethodType, partial)


class Incomparable(Exception):
    """It cannot be known whether a value equals another. The message is its type's name."""


class Speller:
    """Remembers the code that it has met, so it is for one run."""

    def __init__(self) -> None:
        self._code: dict[tuple[int, bool], tuple[Any, str | None]] = {}

    def spell(self, value: Any) -> str:
        """Raises `Incomparable`."""
        try:
            return spelling(value, self._other)
        except (RecursionError, ValueError):  # It holds itself, or is a number too long to print.
            raise Incomparable(type(value).__name__) from None

    def code(self, code: Any, is_whole: bool) -> str | None:
        """As `code_fingerprint`, but the code counts as it first was."""
        if (key := (id(code), is_whole)) not in self._code:
            found = self.code(code, False) if is_whole else None
            self._code[key] = code, found or code_fingerprint(code, is_whole)
        return self._code[key][1]

    def _other(self, value: Any) -> str:
        if type(value) is Template:
            parts = [it if type(it) is str else [it.value, it.identifier] for it in value.parts]  # type: ignore[union-attr]
            return f"template{spelling(parts, self._other)}"
        if isinstance(value, type):
            return f"class[{_known(self.code(value, True))}]"
        # A function that is given as a value may have been made for this one call.
        if isinstance(value, _CODE):
            return f"code[{_known(code_fingerprint(value, True))}]"
        if (content := content_of(value)) is MISSING:
            raise Incomparable(type(value).__name__)
        return f"<{_known(self.code(type(value), True))}{spelling(content, self._other)}>"


def _known(code: str | None) -> str:
    if code is None:
        raise Incomparable("function")
    return code
