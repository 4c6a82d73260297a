"""Adds to a shared list, mapping or text at a cost that does not follow its size.

An expression such as `found + [x]` is evaluated with an empty value for that `found`, which leaves
only what is new. That goes into a private draft, which is copied when the variable is next read.
"""

import copy
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from jinja2 import nodes

from loopkit._language.errors import InputError
from loopkit._language.sandbox import Names
from loopkit._language.updates import Update, is_variable, script_of

EMPTY = "_loopkit_empty"
"""The name by which such an expression finds its empty value."""

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BRACKETS = r"[({[][^][(){}]*[])}]"

_Result = TypeVar("_Result")
_Evaluate = Callable[[Names], Any]


class Addition:
    """Stands for a variable's value with `part` at its end."""

    def __init__(self, part: Any) -> None:
        self.part = part


def without_old_value(node: nodes.Node | None, name: str) -> Any:
    """Return a tree that has `EMPTY` where the variable begins its value, or else None."""
    if node is None:
        return None
    if is_variable(node, name):
        return nodes.Name(EMPTY, "load", lineno=1)
    match node:
        case nodes.Filter(name="_javascript", node=nodes.Dict(items=pairs)):
            if not _script_adds(script_of(node), name):
                return None
            node, empty = copy.copy(node), nodes.Name(EMPTY, "load", lineno=1)
            others = [it for it in pairs if not is_variable(it.value, name)]
            node.node = nodes.Dict([*others, nodes.Pair(nodes.Const(name), empty)], lineno=1)
            return node
        case nodes.Add():
            fields = ["left"]
        case nodes.Template(body=[_]):
            fields = ["body"]
        case nodes.Output() | nodes.Concat():
            fields = ["nodes"]
        case nodes.Filter(name="combine", kwargs=[], dyn_kwargs=None):
            fields = ["node"]
        case nodes.Call(node=nodes.Name(name="dict"), args=[_]):
            fields = ["args"]
        case nodes.CondExpr():
            fields = ["expr1", "expr2"]
        case _:
            return None
    node = copy.copy(node)
    for field in fields:
        old = getattr(node, field)
        is_list = isinstance(old, list)
        if (new := without_old_value(old[0] if is_list else old, name)) is None:
            return None
        setattr(node, field, [new, *old[1:]] if is_list else new)
    return node


def _script_adds(code: str, name: str) -> bool:
    """Say whether it is `[...x, a]`, `{...x, a}`, `x.concat(a)` or `x + a`, and has no other x."""
    word = re.escape(name)
    if len(re.findall(rf"(?<![\w$]){word}(?![\w$])", code)) != 1 or "`" in code:
        return False
    code = re.sub(_QUOTED, "0", code).strip()
    starts = rf"\[\s*\.\.\.{word}\s*,(.*)\]|\{{\s*\.\.\.{word}\s*,(.*)\}}|{word}\.concat\((.*)\)"
    if not (found := re.fullmatch(rf"{starts}|{word}\s*\+(?P<terms>.*)", code, re.DOTALL)):
        return False
    rest = "".join(filter(None, found.groups()))
    while (flatter := re.sub(_BRACKETS, "0", rest)) != rest:
        rest = flatter
    return not re.search(r"[][(){}]" if found["terms"] is None else r"[^\w\s$.+*]", rest)


def adding(name: str, part: _Evaluate, whole: _Evaluate, update: Update) -> _Evaluate:
    """Evaluate to an `Addition` where the variable keeps its type, and else to the whole value."""

    def evaluate(names: Names) -> Any:
        kind = names.draft_type(name)
        # Other text rests on its old value, and so cannot be taken back by itself.
        if kind and (kind is not str or update is Update.ADD):
            try:
                if type(new := part(_WithEmpty(names, kind()))) is kind:
                    return Addition(new)
            except InputError:
                if kind is not str:  # Text may be meant as a number, which empty text is not.
                    raise
        return whole(names)

    return evaluate


class _WithEmpty:
    def __init__(self, names: Names, empty: Any) -> None:
        self._names, self._empty = names, empty

    def lookup(self, name: str) -> Any:
        return self._empty if name == EMPTY else self._names.lookup(name)

    def evaluate_volatile(self, _: Any, evaluate: Callable[[Any], Any]) -> Any:
        return evaluate(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._names, name)


class TextDraft:
    """Has what is needed of a list's methods."""

    def __init__(self, text: str) -> None:
        self._parts, self._length = [text], len(text)

    def __len__(self) -> int:
        return self._length

    def extend(self, text: str) -> None:
        self._parts.append(text)
        self._length += len(text)

    def copy(self) -> str:
        self._parts = ["".join(self._parts)]
        return self._parts[0]


_DRAFTS: dict[type, Callable[[Any], Any]] = {list: list, dict: dict, str: TextDraft}


class SharedValues(Mapping[str, Any]):
    """A value that has been read never changes. This works from any thread."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)
        self._drafts: dict[str, Any] = {}
        #: The names whose drafts have changed since they were copied.
        self._edited: set[str] = set()
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Any:
        with self._lock:
            if name in self._edited:
                self._edited.remove(name)
                self._values[name] = self._drafts[name].copy()
            return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        with self._lock:
            self._edited.discard(name)
            self._drafts.pop(name, None)
            self._values[name] = value

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def is_growing(self, name: str) -> bool:
        return name in self._drafts

    def draft_type(self, name: str) -> type | None:
        """Return the type of a variable that can be edited, and else None."""
        kind = type(self._values.get(name))
        return kind if kind in _DRAFTS else None

    def edit(self, name: str, work: Callable[[Any], _Result]) -> _Result:
        """Call a function with the variable's draft."""
        with self._lock:
            if name not in self._drafts:
                self._drafts[name] = _DRAFTS[type(self._values[name])](self._values[name])
            self._edited.add(name)
            return work(self._drafts[name])
