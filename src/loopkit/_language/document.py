"""YAML, or a Python mapping, as nodes that know their place and keep scalars as written."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import yaml

from loopkit._language.errors import InvalidError, Place, suggest, without_passwords
from loopkit._language.values import kind_of

MAX_BYTES = 5 * 1024 * 1024
MAX_DEPTH = 100
MAX_NODES = 500_000

_TOO_DEEP = f"this is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_TOO_MANY = (
    f"this passes the limit of {MAX_NODES:,} nodes, with aliases expanded. "
    "Keep large data in a file, and read it with a step."
)
_QUOTE_IT = 'Text that starts with {{ or holds ": " needs quotes, as in "{{ item }}".'
_NUMBER = re.compile(r"-?\d{1,400}(\.\d+)?(e[+-]\d+)?", re.ASCII)
_LINE_END = re.compile(r"\r\n?|\n")
_SHOWN_WIDTH = 160
# Text that was pasted from a web page or a word processor has these where it shows a space.
_ODD_SPACE = re.compile("[\xa0\u2000-\u200b\u202f\u3000]")
_ODD_SPACE_AS_SYNTAX = re.compile(rf"(^|^-|:){_ODD_SPACE.pattern}|{_ODD_SPACE.pattern}$")


@attrs.define(eq=False, repr=False)
class Node:
    """A scalar, a list of nodes or a dict of nodes. `key_place` is where its key stands."""

    value: Any
    place: Place
    key_place: Place

    def data(self) -> Any:
        """Return the value without places."""
        if type(self.value) is dict:
            return {key: node.data() for key, node in self.value.items()}
        return [node.data() for node in self.value] if type(self.value) is list else self.value


class Problems:
    """Collects what is wrong in some files, so that all of it is listed at once."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        self._found: dict[tuple[Place, str], None] = {}

    def __len__(self) -> int:
        return len(self._found)

    def add(self, place: Place, message: str) -> None:
        self._found[place, message] = None

    def mapping(
        self, node: Node | None, what: str, keys: Collection[str] | None = None
    ) -> dict[Any, Node]:
        """Return the entries of a node that must be a mapping, of `keys` only, or null."""
        if node is None or node.value is None:
            return {}
        if type(node.value) is not dict:
            self.add(node.place, f"{what} must be a mapping, not {kind_of(node.value)}.")
            return {}
        if keys is None:
            return dict(node.value)
        for key in node.value.keys() - keys:
            self.add(node.value[key].key_place, f"unknown key '{key}'.{suggest(key, keys)}")
        return {key: entry for key, entry in node.value.items() if key in keys}

    def raise_any(self) -> None:
        if not self._found:
            return
        lines = {file: _LINE_END.split(text) for file, text in self.sources.items()}
        files = list(dict.fromkeys(place.file for place, _ in self._found))
        found = sorted(self._found, key=lambda found: (files.index(found[0].file), found[0]))
        raise InvalidError(
            *(f"{at}: {message}{_excerpt(lines.get(at.file, []), at)}" for at, message in found)
        )


def _excerpt(lines: list[str], place: Place) -> str:
    if not 0 < place.line <= len(lines):
        return ""
    line = without_passwords(lines[place.line - 1])
    start = max(0, place.column - _SHOWN_WIDTH // 2) if place.column > _SHOWN_WIDTH else 0
    return f"{paste_hint(line)}\n{place.line:5} | {line[start : start + _SHOWN_WIDTH].rstrip()}"


def paste_hint(line: str) -> str:
    """Name what came along when a faulty line was pasted. It starts with a space, or is empty."""
    if line.startswith("```"):
        return " This line is a Markdown fence: delete it, and the other one."
    return f" {_odd_space(line, 'This line')}" if _ODD_SPACE.search(line) else ""


def _odd_space(text: str, where: str) -> str:
    codes = " and ".join(sorted({f"U+{ord(space):04X}" for space in _ODD_SPACE.findall(text)}))
    return (
        f"{where} holds a no-break or other special space ({codes}), which does not count as "
        "one. Type a plain space in its place."
    )


class _Unreadable(Exception):
    """Carries the place and cause of a problem that ends the reading of a document."""


def read_yaml(text: str, file: str, problems: Problems) -> Node | None:
    """Read one YAML document. None means that it is unreadable, and `problems` says why."""
    problems.sources[file] = text
    try:
        return _Reader(text, file, problems).document()
    except _Unreadable as error:
        problems.add(*error.args)
    except yaml.MarkedYAMLError as error:
        problems.add(*_explained(error, text, file))
    except yaml.reader.ReaderError as error:
        line_number = text.encode()[: error.position].count(b"\n") + 1
        problems.add(Place(file, line_number, 1), f"{error.reason}. Remove that character.")
    return None


def _explained(error: yaml.MarkedYAMLError, text: str, file: str) -> tuple[Place, str]:
    mark, start = error.problem_mark, error.context_mark
    place = Place(file, mark.line + 1, mark.column + 1) if mark else Place(file)
    cause = " ".join(filter(None, [error.problem, error.context]))
    if "nesting depth" in cause:  # The scanner reads ahead, and has a higher limit of its own.
        return place, _TOO_DEEP
    if start and start.line + 1 != place.line:
        cause += f" from line {start.line + 1}"
    before = "".join(_LINE_END.split(text)[start.line if start else 0 : place.line - 1])
    if _ODD_SPACE.search(before):
        remedy = _odd_space(before, "A line above")
    elif "escape" in cause or "hexdecimal" in cause:
        remedy = "Put text that holds a backslash in single quotes."
    elif "\t" in "".join(_LINE_END.split(text)[place.line - 1 : place.line]):
        remedy = "Indent with spaces, not tabs."
    else:
        remedy = f"Check the indentation. {_QUOTE_IT}"
    return place, f"this is not valid YAML: {cause}. {remedy}"


def read_mapping(value: Any, file: str, problems: Problems) -> Node | None:
    """Wrap a Python value in nodes, within the same limits as a file."""
    place, count = Place(file), 0

    def wrap(value: Any, depth: int) -> Node:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH or count > MAX_NODES:
            raise _Unreadable(place, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)
        if isinstance(value, Mapping):
            value = {key: wrap(entry, depth + 1) for key, entry in value.items()}
        elif isinstance(value, list | tuple):
            value = [wrap(entry, depth + 1) for entry in value]
        return Node(value, place, place)

    try:
        return wrap(value, 0)
    except _Unreadable as error:
        problems.add(*error.args)
        return None


def scalar(text: str) -> Any:
    """Type an unquoted scalar, where nothing of how it was written is lost by that."""
    if text in ("", "~", "null"):
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if spelt := _NUMBER.fullmatch(text):
        number = float(text) if spelt[1] or spelt[2] else int(text)
        return number if str(number) == text else text
    return text


class _Reader:
    # Parser events are read, not composed nodes, so that a limit ends the work as it is passed.

    def __init__(self, text: str, file: str, problems: Problems) -> None:
        self._events = yaml.parse(text, Loader=yaml.CBaseLoader)
        self._file = file
        self._problems = problems
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._count = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if root is not None:
                    raise _Unreadable(self._place(event), "a file holds one pipeline. Remove ---.")
                root, _ = self._node(event, 0)
        return root or Node(None, Place(self._file, 1, 1), Place(self._file, 1, 1))

    def _place(self, event: Any) -> Place:
        return Place(self._file, event.start_mark.line + 1, event.start_mark.column + 1)

    def _node(self, event: Any, depth: int) -> tuple[Node, int]:
        """Read the node that `event` starts. Also return the number of levels in it."""
        place, before = self._place(event), self._count
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(place, f"*{event.anchor} needs a finished &{event.anchor} above.")
            node, size, height = self._anchors[event.anchor]
            self._charge(place, size, depth + height)
            return Node(node.value, node.place, place), height
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise _Unreadable(place, f"the tag {event.tag} has no meaning here. Quote the text.")
        if isinstance(event, yaml.ScalarEvent):
            self._charge(place, 1, depth)
            is_plain = not event.style and not event.tag
            node, height = Node(scalar(event.value) if is_plain else event.value, place, place), 0
        else:
            self._charge(place, 1, depth + 1)
            entries, height = [], 1
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                entry, entry_height = self._node(inner, depth + 1)
                entries.append(entry)
                height = max(height, entry_height + 1)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(entries if is_list else self._pairs(entries), place, place)
        if event.anchor:
            self._anchors[event.anchor] = node, self._count - before, height
        return node, height

    def _charge(self, place: Place, size: int, depth: int) -> None:
        self._count += size
        if depth > MAX_DEPTH or self._count > MAX_NODES:
            raise _Unreadable(place, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)

    def _pairs(self, entries: list[Node]) -> dict[Any, Node]:
        own: dict[Any, Node] = {}
        merged: dict[Any, Node] = {}
        for key, entry in zip(entries[::2], entries[1::2], strict=True):
            if isinstance(key.value, list | dict):
                self._problems.add(key.place, f"YAML reads this as a mapping. {_QUOTE_IT}")
            elif isinstance(key.value, str) and _ODD_SPACE_AS_SYNTAX.search(key.value):
                self._problems.add(key.place, f"this is read as the key '{key.value}'.")
            elif key.value == "<<":
                for base in entry.value if isinstance(entry.value, list) else [entry]:
                    merged = self._problems.mapping(base, "what << merges") | merged
            elif key.value in own:
                first = own[key.value].key_place.line
                self._problems.add(
                    key.place, f"duplicate key '{key.value}', first on line {first}. Keep one."
                )
            else:
                entry.key_place = key.place
                own[key.value] = entry
        return merged | own
