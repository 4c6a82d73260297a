"""Puts a list of steps in running order: by level, and with named loops gathered."""

import os
from itertools import groupby
from typing import Any

import attrs

from loopkit._language.coerce import to_int, to_text
from loopkit._language.document import Node
from loopkit._language.errors import Place, suggest
from loopkit._language.policy import LOOP_KEYS
from loopkit._language.reader import Reader
from loopkit._language.table import Table
from loopkit._language.values import PositionalRow

NAMED_LOOP_KEYS = ("description", "query", "database", *LOOP_KEYS)
NAMED_LOOP_DEFAULTS = {"max_iterations": 99}


@attrs.define(eq=False, repr=False)
class Draft:
    """A step as it was written, or a named loop with the stages of one pass."""

    keys: dict[str, Node]
    node: Node
    number: int = 0
    level: int | None = None
    loop_name: str | None = None
    rank: int = 0
    passes: "list[list[Draft]] | None" = None


def read_named_loops(reader: Reader, node: Node | None) -> dict[str, Draft]:
    loops = {}
    for name, entry in reader.problems.mapping(node, "loops").items():
        keys = reader.problems.mapping(entry, f"the loop '{name}'", NAMED_LOOP_KEYS)
        for key in ("description", "query"):
            if key not in keys or not keys[key].value:
                reader.problems.add(entry.key_place, f"the loop '{name}' needs a {key}.")
        if parallel := keys.pop("parallel", None):
            cause = (
                "a named loop runs one pass at a time. For parallel, use sql.query and loop.rows."
            )
            reader.problems.add(parallel.key_place, cause)
        loops[str(name)] = Draft(keys, attrs.evolve(entry, place=entry.key_place))
    return loops


def to_description(value: Any) -> str:
    """Accept text, or choose from a mapping by the user's language, else English, else any."""
    if isinstance(value, dict) and value:
        texts = {str(language).lower(): to_text(text) for language, text in value.items()}
        locale = os.environ.get("LC_ALL") or os.environ.get("LANG", "")
        return texts.get(locale[:2]) or texts.get("en") or next(iter(texts.values()))
    return to_text(value)


def positional_rows(rows: Table) -> Table:
    return Table(lambda: map(PositionalRow, rows), length=len(rows))


def arrange(reader: Reader, drafts: list[Draft], loops: dict[str, Draft]) -> list[list[Draft]]:
    """Return the stages of a list. The drafts of one stage run at the same time."""
    for draft in drafts:
        draft.level = reader.constant(draft.keys.get("level"), to_int, "level")
        name = reader.constant(draft.keys.get("in_loop"), to_text, "in_loop")
        if name is not None and name not in loops:
            hint = suggest(name, loops) or " Declare it under loops."
            reader.problems.add(draft.keys["in_loop"].place, f"unknown loop '{name}'.{hint}")
        else:
            draft.loop_name = name
    if all(draft.level is None for draft in drafts):
        return _in_order(drafts, loops)
    for draft in drafts:
        if "level" not in draft.keys or draft.keys["level"].value is None:
            _needs_level(reader, draft.node.place)
        draft.rank = draft.level or 0
    return _by_level(sorted(drafts, key=lambda draft: draft.rank), loops)


def _needs_level(reader: Reader, place: Place) -> None:
    reader.problems.add(place, "this step needs a level, as others in its list have one.")


def _gathered(name: str, loops: dict[str, Draft], members: list[Draft]) -> Draft:
    first, passes = members[0], [[member] for member in members]
    return attrs.evolve(
        loops[name],
        number=first.number, level=first.level, loop_name=name, rank=first.rank, passes=passes,
    )  # fmt: skip


def _in_order(drafts: list[Draft], loops: dict[str, Draft]) -> list[list[Draft]]:
    for rank, draft in enumerate(drafts):
        draft.rank = rank
    stages = []
    for name, consecutive in groupby(drafts, key=lambda draft: draft.loop_name):
        run = list(consecutive)
        stages += [[draft] for draft in run] if name is None else [[_gathered(name, loops, run)]]
    return stages


def _by_level(drafts: list[Draft], loops: dict[str, Draft]) -> list[list[Draft]]:
    members: dict[str | None, list[Draft]] = {}
    for draft in drafts:
        members.setdefault(draft.loop_name, []).append(draft)
    stages = [[*level] for _, level in groupby(members.get(None, []), key=lambda draft: draft.rank)]
    stages += [[_gathered(name, loops, members[name])] for name in loops if name in members]
    # The sort is stable, so a level's loops follow its other steps, in the order of `loops`.
    return sorted(stages, key=lambda stage: stage[0].rank)
