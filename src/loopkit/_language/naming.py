"""What a step is called: its name for people, and its token in the journal."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

from loopkit._language.coerce import to_text
from loopkit._language.document import Node
from loopkit._language.errors import Place
from loopkit._language.policy import CONVERTERS
from loopkit._language.reader import Reader
from loopkit._language.staging import Draft

# Changing these must not make an unnamed step a new one, and so lose its finished items.
_TUNING_KEYS = {"notes", "level", "overwrite", "cache", "spend", "suspend_when", *CONVERTERS} - {
    "record_values"
}
_NOT_MEANING = {
    *_TUNING_KEYS,
    "name",
    "in_loop",
    "description",
    "key",
    "record_values",
    "reread",
    "rerun",
}
_STEP_NAME = re.compile(r"""(?<=\bsteps)(\.\w+|\[["'][^"']*["']\])""")
_SAFE_TOKEN = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)


def digest_of(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:10]


def meaning_of(step: Node) -> str:
    """Digest what a step does. Renaming it, or a step that it reads, makes no difference."""
    return digest_of(_STEP_NAME.sub("", str(_meaning(step))))


def _meaning(step: Node) -> Any:
    return _keys_of(step, _NOT_MEANING, _meaning)


class Namer:
    """Names the steps of one file, which has these named loops."""

    def __init__(self, reader: Reader, root: Node, loops: Collection[str]) -> None:
        self._reader = reader
        self._loops = loops
        self._named: dict[str, Place] = {}
        reader.all_steps.update(_written_names(root), loops)

    def identify(self, draft: Draft, tokens: Counter[str]) -> tuple[str, str]:
        """Return a step's name and token. `tokens` counts those taken in its frame."""
        name = self._own_name(draft) if draft.passes is None else draft.loop_name
        if name:
            readable = re.sub(r"\W", "_", name[:24], flags=re.ASCII)
            token = name if _SAFE_TOKEN.fullmatch(name) else f"_{readable}_{digest_of(name)}"
        else:
            token, name = f"_{digest_of(_identity(draft.node))}", f"step_{draft.number}"
            while name in self._reader.all_steps:
                name += "_"
        tokens[token] += 1
        return name, token if tokens[token] == 1 else f"{token}@{tokens[token]}"

    def _own_name(self, draft: Draft) -> str | None:
        node, add = draft.keys.get("name"), self._reader.problems.add
        name: str | None = self._reader.constant(node, to_text, "name")
        if node and name:
            if name in self._loops:
                add(node.place, f"'{name}' names a loop. Rename this step.")
            elif name in self._named:
                cause = f"duplicate step name '{name}', first on line {self._named[name].line}."
                add(node.place, f"{cause} Rename one.")
            self._named.setdefault(name, node.place)
        return name


def _written_names(node: Node) -> Iterator[str]:
    steps = node.value.get("steps") if type(node.value) is dict else None
    for step in steps.value if steps and type(steps.value) is list else ():
        if type(step.value) is dict and "name" in step.value:
            yield str(step.value["name"].data())
        yield from _written_names(step)


def _identity(step: Node) -> Any:
    """Return what makes an unnamed step the same step in an edited file."""
    return _keys_of(step, _TUNING_KEYS, _member)


def _keys_of(step: Node, left_out: Collection[str], of_member: Callable[[Node], Any]) -> Any:
    """Return a step's keys and values in a fixed order, with `of_member` for its own steps."""
    if type(step.value) is not dict:
        return step.data()
    return sorted(
        (str(key), [*map(of_member, node.value)] if _is_steps(key, node) else node.data())
        for key, node in step.value.items()
        if key not in left_out
    )


def _member(step: Node) -> Any:
    """A named step can be mended without making the unnamed loop around it a new one."""
    name = step.value.get("name") if type(step.value) is dict else None
    return name.data() if name else _identity(step)


def _is_steps(key: Any, node: Node) -> bool:
    return key == "steps" and type(node.value) is list


def digest_of_keys(keys: dict[Any, Node], *names: str) -> str:
    return digest_of([keys[name].data() for name in names if name in keys])
