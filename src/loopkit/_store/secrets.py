"""The secrets of one run: hidden in what people see, and placeholders in what is stored."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote, unquote_plus

from loopkit._language.errors import InputError, without_passwords
from loopkit._language.table import Table
from loopkit._language.values import Unavailable, as_text
from loopkit._store.rows import SecretRow
from loopkit._store.secret_forms import (
    FORMS,
    PIECE_LENGTH,
    URL_IN_TEXT,
    WORD,
    passwords,
    pieces,
    secret_pieces,
)
from loopkit._store.text_set import MOST_SEARCHES, TextSet, spans_of

MASK = "***"

# A short value is left where loopkit's own words show that it is a line, an index or a code.
_WORD_START = r"(?<![\w:])(?<!\bitem )(?<!exit code )"

PASSWORD_OF = "the password of "
_PART = ", part "
_SEPARATORS = re.compile(r"""[\s,;:/@=&?"']+""")
_SHORTEST_LINE = 8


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
        #: The ids of `_values`.
        self._order: list[str] = []
        self._whole, self._lines = TextSet(), TextSet()
        self._pieces: set[str] = set()
        #: If so, the old value may turn up as a word in data, and shows which row that is.
        self._has_replaced = False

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

    def add_passwords(self, value: Any, holder: str = "", env: str = "") -> None:
        """Keep secret the password of each database URL in a value. `holder` names its variable."""
        name = holder and f"{PASSWORD_OF}{holder}"
        for text in leaves(value):
            for written, decoded in passwords(text):
                self.add(written, name, env)
                self.add_parts(decoded, name)

    def add_parts(self, value: Any, name: str) -> None:
        """Keep secret what a secret's text was converted to."""
        for number, text in enumerate(leaves(value), 1):
            self.add(text, name and f"{name}{_PART}{number}")

    def refill(self, rows: list[SecretRow], given: Mapping[str, Any]) -> list[str]:
        """Take the secrets of an earlier process from `given` or the environment.

        Returns the names of those that have been replaced. A new value is a new secret, since the
        old one may stand in stored data by chance.
        """
        self._rows = {row.id: row for row in rows}
        self._stored = {row.hash: row for row in rows}
        if not rows:
            return []
        self.recognise([*given.values(), *os.environ.values()])
        self.names.update(row.name for row in rows)
        current = [row for row in rows if not row.replaced_by]
        uses, replaced = Counter(row.name for row in current), []
        # Where one name has had many values, a new one cannot tell which it replaces.
        for row in (row for row in current if uses[row.name] == 1):
            holder = row.name.removeprefix(PASSWORD_OF)
            texts = list(leaves(given.get(holder, os.environ.get(row.env))))
            if holder != row.name:
                texts = [written for text in texts for written, _ in passwords(text)]
            if len(texts) == 1 and texts[0].strip() and (digest := self.hash(texts[0])) != row.hash:
                new = self._stored[digest] = SecretRow(digest[:12], digest, row.name, row.env)
                self.learn(new, texts[0])
                row.replaced_by = new.id
                replaced.append(row.name)
                if self._save:
                    self._save(row)
        self._has_replaced = any(row.replaced_by for row in rows)
        return replaced

    def recognise(self, value: Any) -> None:
        """Learn each part of a value that was a secret in an earlier process."""
        for text in leaves(value):
            words = _SEPARATORS.split(text) if self._has_replaced else []
            for candidate in (text, *words, *(form for pair in passwords(text) for form in pair)):
                if (row := self._stored.get(self.hash(candidate))) and row.id not in self._values:
                    self.learn(row, candidate)

    def knows(self, name: str) -> bool:
        """Say whether a variable is a secret, or holds a password."""
        return name in self.names or f"{PASSWORD_OF}{name}" in self.names

    @property
    def are_missing(self) -> bool:
        """Whether an earlier process had a secret that this one has not met."""
        return len(self._values) < len(self._rows)

    def missing(self) -> list[SecretRow]:
        rows = self._rows.items() if self.are_missing else ()
        return [row for id, row in rows if id not in self._values]

    def expect(self, row: SecretRow) -> None:
        """Know of a secret that stored values may hold, and that this process has not met."""
        self._rows[row.id] = self._stored[row.hash] = row

    def known(self, start: int = 0) -> list[tuple[SecretRow, str]]:
        """Return the secrets in the order in which this process has met them, from one on."""
        return [(self._rows[id], self._values[id]) for id in self._order[start:]]

    def learn(self, row: SecretRow, text: str) -> None:
        self.names.add(row.name)
        is_new = row.id not in self._values
        self._rows[row.id], self._values[row.id] = row, text
        self._order += [row.id] * is_new
        self.forms[text] = row.id, 0
        for number, form in enumerate(FORMS):
            self.forms.setdefault(spelt := form(text), (row.id, number))
            self._whole.add(spelt)
        self._pieces.update(secret_pieces(text))
        for line in map(str.strip, text.splitlines()) if "\n" in text.strip() else ():
            if len(line) >= _SHORTEST_LINE:
                self._lines.add(line)
        if self._save:
            self._save(row)

    def split(self, text: str) -> list[Any] | None:
        """Cut text into its plain parts and placeholders, if it holds a secret."""
        if not (found := self._whole.find_in(text)):
            return None
        if text in found:
            return [self.forms[text]]
        parts: list[Any] = []
        done = 0
        for start, end in spans_of(found, text):
            parts += text[done:start], self.forms[text[start:end]]
            done = end
        return [part for part in (*parts, text[done:]) if part]

    def join(self, parts: list[Any], with_replacements: bool = False) -> str:
        """Undo `split`. Raises `InputError` if a secret has not been given again."""
        return "".join(
            part if isinstance(part, str) else self._value(part[0], part[1], with_replacements)
            for part in parts
        )

    def _value(self, id: str, form: int, with_replacements: bool) -> str:
        while with_replacements and self._rows[id].replaced_by and id not in self._values:
            id = self._rows[id].replaced_by
        if id in self._values:
            return FORMS[form](self._values[id])
        if self._save is None:
            return MASK
        row = self._rows[id]
        rerun = "the step that made it rerun: true (for map, rerun=True), so that it runs again."
        if not row.name:
            raise InputError(f"a stored result holds a secret, which is never stored. Give {rerun}")
        whole = row.name.partition(_PART)[0]
        holder = whole.removeprefix(PASSWORD_OF)
        what = f"the secret '{holder}'" if holder == whole else f"the password in '{holder}'"
        if any(it.replaced_by and it.name == whole for it in self._rows.values()):
            raise InputError(
                f"a stored value holds {what} as it was before it was replaced, and stored data is "
                f"never rewritten. Resume with the old secret, or give {rerun}"
            )
        ways = f"Set {row.env}, or add" if row.env else "Add"
        raise InputError(f"{what} is never stored. {ways} --set {holder} to be asked for it.")

    def mask_whole(self, text: str) -> str:
        """Put `***` for each secret that stands whole in a text."""
        if self.forms and (parts := self.split(text)):
            return "".join(part if isinstance(part, str) else MASK for part in parts)
        return text

    def mask(self, text: str) -> str:
        """Put `***` for each secret in a text, and for what is left of one that was cut."""
        return self._without_remnants(self.mask_whole(text))

    def redact_text(self, text: str) -> str:
        """Make text fit to show and to store."""
        if self.forms:
            text = self.mask(text)
        if "://" in text:
            text = URL_IN_TEXT.sub(lambda url: without_passwords(url[0]), text)
        # SQLite refuses half of a character, such as a file name in another encoding may hold.
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def _without_remnants(self, text: str) -> str:
        """Mask what is left of a secret that was cut: its lines, and the pieces of its words."""
        for line in sorted(self._lines.find_in(text), key=len, reverse=True):
            text = text.replace(line, MASK)
        # A search for each of a few pieces is far quicker than a look at each word.
        is_few = len(self._pieces) <= MOST_SEARCHES
        if is_few and not any(piece in text for piece in tuple(self._pieces)):
            return text
        return WORD.sub(self._without_pieces, text)

    def _without_pieces(self, found: re.Match[str]) -> str:
        word = found[0]
        starts = (start for start, piece in enumerate(pieces(word)) if piece in self._pieces)
        return _masked(word, ((start, start + PIECE_LENGTH) for start in starts))

    def redact_value(self, value: Any) -> Any:
        """Return plain data with `***` for each secret in it."""
        if isinstance(value, Unavailable):
            return MASK
        if not (self.forms or self._rows) or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {
                self.redact_value(key): self.redact_value(entry) for key, entry in value.items()
            }
        if isinstance(value, list | set | frozenset):
            return type(value)(map(self.redact_value, value))
        if isinstance(value, Table):
            return Table(
                lambda: map(self.redact_value, value),
                length=len(value),
                columns=self.redact_value([*value.columns]),
            )
        if isinstance(value, str | bytes | PurePath):
            return self.redact_text(as_text(value)) if self.split(as_text(value)) else value
        return MASK if as_text(value) in self.forms else value


def _masked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Replace some spans, which are in order, by one mask for each stretch that they cover."""
    parts, done = [], 0
    for start, end in spans:
        if start > done or not done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def envs_of(rows: Iterable[SecretRow]) -> dict[str, str]:
    """Return the `env` of each variable that is a secret or holds a password."""
    return {row.name.removeprefix(PASSWORD_OF): row.env for row in rows}


def name_masker(secrets: Secrets, rows: Iterable[SecretRow]) -> Callable[[str], str]:
    """Make a function that masks a record's path, for a reader who has only the secrets' hashes."""
    hashes = {row.hash for row in rows}

    @lru_cache(maxsize=4096)
    def mask(name: str) -> str:
        ends = range(len(name) + 1)
        spans = ((start, end) for start in ends for end in ends[start + 1 :])
        return _masked(name, (it for it in spans if secrets.hash(name[it[0] : it[1]]) in hashes))

    def mask_in_any_form(name: str) -> str:
        decoded = [unquote(name), unquote_plus(name)]
        return next((mask(form) for form in (name, *decoded) if mask(form) != form), name)

    return lambda path: "/".join(map(mask_in_any_form, path.split("/"))) if hashes else path


def leaves(value: Any) -> Iterator[str]:
    """Return each piece of text, number or date in a value, as text."""
    if isinstance(value, Mapping | list | tuple | Set):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(entry)
    elif value is not None and not isinstance(value, bool | Table | Unavailable):
        yield as_text(value)


def without(values: Iterable[Any], text: str) -> str:
    """Take some values out of a message. A short one goes only where it stands as a word."""
    found = {leaf for value in values for leaf in leaves(value) if leaf.strip() and leaf in text}
    patterns = [
        re.escape(leaf) if len(leaf) > 3 else rf"{_WORD_START}{re.escape(leaf)}(?!\w)"
        for leaf in sorted(found, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), MASK, text) if patterns else text
