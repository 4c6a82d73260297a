"""The secrets of one run: hidden in what people see, and placeholders in what is stored."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from loopkit._language.errors import Fault
from loopkit._language.table import Table
from loopkit._language.values import as_text
from loopkit._store.rows import SecretRow

MASK = "***"

# A short value is left where loopkit's own words show that it is a line, an index or a code.
_WORD_START = r"(?<![\w:])(?<!\bitem )(?<!exit code )"

# How a secret turns up in text. A placeholder holds an index into this, so only add to its end.
_FORMS: tuple[Callable[[str], str], ...] = (
    str,
    str.strip,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: str(htmlsafe_json_dumps(text))[1:-1],  # The filter tojson.
)


class Secrets:
    """Secrets are recognised by value, so they stay hidden wherever a pipeline takes them.

    `save` is given each row that the journal must hold. Without it this only reads, and shows
    `***` for each placeholder.
    """

    def __init__(self, salt: str, save: Callable[[SecretRow], None] | None = None) -> None:
        self.names: set[str] = set()
        self.forms: dict[str, tuple[str, int]] = {}
        self._salt = salt
        self._save = save
        self._values: dict[str, str] = {}
        self._rows: dict[str, SecretRow] = {}
        self._stored: dict[str, SecretRow] = {}
        self._changed: list[str] = []

    def hash(self, text: str) -> str:
        return hashlib.sha256(f"{self._salt}{text!a}".encode()).hexdigest()[:32]

    def add(self, value: Any, name: str = "", env: str = "") -> None:
        """Keep a value secret, or each value in a list or a mapping."""
        self.names.add(name)
        for text in leaves(value):
            if text.strip() and self.forms.get(text, (None, 1))[1]:
                digest = self.hash(text)
                row = self._stored.get(digest) or SecretRow(digest[:12], digest, name, env)
                self.learn(row, text)

    def add_parts(self, value: Any, name: str) -> None:
        """Keep secret what a secret's text was converted to. Its parts change with that text."""
        for number, text in enumerate(leaves(value), 1):
            part = f"{name}, part {number}"
            for old in self._stored.values() if name in self._changed and text.strip() else ():
                if old.name == part and old.id not in self._values:
                    self.learn(SecretRow(old.id, self.hash(text), part, ""), text)
            self.add(text, part)

    def refill(self, rows: list[SecretRow], given: Mapping[str, Any]) -> list[str]:
        """Take the secrets of an earlier process from `given` or the environment.

        Gives the names of those that have changed.
        """
        self._rows = {row.id: row for row in rows}
        self._stored = {row.hash: row for row in rows}
        changed = self._changed
        for row in rows:
            self.names.add(row.name)
            texts = list(leaves(given.get(row.name, os.environ.get(row.env))))
            # Where one name has had many values, a new one cannot tell which it replaces.
            is_sole = sum(other.name == row.name for other in rows) == 1 if texts else False
            for text in texts:
                if self.hash(text) == row.hash:
                    self.learn(row, text)
                elif is_sole and len(texts) == 1 and text.strip():
                    changed.append(row.name)
                    self.learn(SecretRow(row.id, self.hash(text), row.name, row.env), text)
        return changed

    def known(self) -> list[tuple[SecretRow, str]]:
        return [(self._rows[id], text) for id, text in list(self._values.items())]

    def learn(self, row: SecretRow, text: str) -> None:
        self.names.add(row.name)
        self._rows[row.id], self._values[row.id] = row, text
        forms = {form(text): (row.id, n) for n, form in reversed(list(enumerate(_FORMS)))}
        # A new dict, since other threads may be reading the old one.
        self.forms = forms | self.forms | {text: (row.id, 0)}
        if self._save:
            self._save(row)

    def split(self, text: str) -> list[Any] | None:
        """Cut text into its plain parts and placeholders, if it holds a secret."""
        found = [form for form in self.forms if form in text]
        if not found:
            return None
        pattern = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
        parts = enumerate(re.split(f"({pattern})", text))
        return [self.forms[part] if index % 2 else part for index, part in parts if part]

    def join(self, parts: list[Any]) -> str:
        """Undo `split`. Raises `Fault` if a secret has not been given again."""
        return "".join(part if isinstance(part, str) else self._value(*part) for part in parts)

    def _value(self, id: str, form: int) -> str:
        if id in self._values:
            return _FORMS[form](self._values[id])
        if self._save is None:
            return MASK
        row = self._rows[id]
        if not row.name:
            raise Fault("a stored result holds a secret. Give the step that made it rerun: true.")
        ways = f"Set {row.env}, or give" if row.env else "Give"
        raise Fault(f"the secret '{row.name}' is never stored. {ways} --set {row.name}=VALUE.")

    def mask(self, text: str) -> str:
        """Make text fit to show and to store."""
        if self.forms and (parts := self.split(text)):
            text = "".join(part if isinstance(part, str) else MASK for part in parts)
        # SQLite refuses half of a character, such as a file name in another encoding may hold.
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def hide(self, value: Any) -> Any:
        """Give plain data with `***` for each secret in it."""
        if not self.forms or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.hide(key): self.hide(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [self.hide(entry) for entry in value]
        if isinstance(value, Table):
            return Table(lambda: map(self.hide, value), length=len(value))
        if isinstance(value, str | bytes):
            return self.mask(as_text(value)) if self.split(as_text(value)) else value
        return MASK if as_text(value) in self.forms else value


def leaves(value: Any) -> Iterator[str]:
    """Give each piece of text, number or date in a value, as text."""
    if isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(entry)
    elif value is not None and not isinstance(value, bool | Table):
        yield as_text(value)


def without(values: Iterable[Any], text: str) -> str:
    """Take some values out of a message. A short one goes only where it stands as a word."""
    found = {leaf for value in values for leaf in leaves(value) if leaf.strip() and leaf in text}
    patterns = [
        re.escape(leaf) if len(leaf) > 3 else rf"{_WORD_START}{re.escape(leaf)}(?!\w)"
        for leaf in sorted(found, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), MASK, text) if patterns else text
