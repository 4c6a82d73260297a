"""A pipeline's steps as the journal last knew them, and which of them an edited file still has."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import attrs

from loopkit._language.errors import ResumeRefused
from loopkit._language.plan import Body, Call, Pipeline, Step
from loopkit._store import queries
from loopkit._store.database import Database
from loopkit._store.journal import Journal
from loopkit._store.rows import OutlineRow

NOT_REACHED = "not reached"

_stage = attrgetter("stage")


@attrs.define(eq=False)
class Node:
    """One step. The members of a group stand beside it, as they do in the journal."""

    #: What the journal knows it by, and what the pipeline would call it without that.
    token: str
    own_token: str
    name: str
    order: int
    #: Its action, `loop` or `group`. Empty if that is not known.
    kind: str
    #: The steps of a group's or a list's stage run at the same time.
    stage: int
    #: The steps of each of its iterations.
    body: list["Node"]
    meaning: str = ""
    #: The token of the group that it is in.
    group: str = ""
    is_remote: bool = False
    #: A step that an edit has removed stays, so that it finds its work if it comes back.
    is_gone: bool = False


Mend = Callable[[list[Node], list[Step]], dict[Step, Node]]
"""Pairs the steps that an edit has added with those that it has removed."""


def read_outline(row: OutlineRow) -> list[Node]:
    nodes: list[Node] = json.loads(row.steps, object_hook=lambda fields: Node(**fields))
    return nodes


def statuses_without_rows(
    nodes: list[Node], statuses: Mapping[str, str], is_running: bool, group: str = ""
) -> Iterator[tuple[Node, str]]:
    """Yield the steps of a frame that have no row, each as `running` or `NOT_REACHED`.

    `statuses` are those of the rows, by token.
    """
    members = sorted((it for it in nodes if it.group == group and not it.is_gone), key=_stage)
    for _, stage in groupby(members, _stage):
        has_ended = True
        for node in stage:
            status = statuses.get(node.token)
            if status is None:
                yield node, "running" if is_running else NOT_REACHED
            has_ended &= status not in (None, "running")
            is_open = is_running and status == "running"
            yield from statuses_without_rows(nodes, statuses, is_open, node.token)
        is_running &= has_ended


class Outlines:
    """Matches the pipelines of one process with those that the journal knows."""

    def __init__(self, journal: Journal, is_resumed: bool, updates: bool) -> None:
        """An update checks each step's work, so no match can be wrong in it."""
        self._journal, self._is_resumed, self._updates = journal, is_resumed, updates
        #: By meaning, the steps that edits have taken from one list and have added to any.
        self._lost: dict[str, Node] = {}
        self._added: dict[str, Step] = {}

    def update(self, file: str, pipeline: Pipeline) -> None:
        """Give each step the token that it had before an edit, and store the steps as they are.

        Raises `ResumeRefused` if work that has succeeded might run again.
        """
        database = self._journal.database
        stored = database.rows(OutlineRow, "file = ?", file) if self._is_resumed else []
        old = read_outline(stored[0]) if stored else []
        mend = _paired if self._updates else partial(_mended, database)
        nodes = _align(mend, old, pipeline.body, self._lost, self._added)
        for meaning in () if self._updates else self._lost.keys() & self._added.keys():
            if queries.has_succeeded_anywhere(database, self._lost[meaning].token):
                raise ResumeRefused(
                    f"{self._added[meaning].place}: this step may be '{self._lost[meaning].name}', "
                    "moved to another loop or pipeline, where its finished work would run again. "
                    "Move it back. To run it again, give it rerun: true for this one resume."
                )
        steps = json.dumps(nodes, default=attrs.asdict)
        self._journal.save(OutlineRow(file, pipeline.name, steps))


def _align(
    mend: Mend, old: list[Node], body: Body, lost: dict[str, Node], added: dict[str, Step]
) -> list[Node]:
    steps = list(body.with_members())
    pairs = _match(mend, old, steps) if old else {}
    taken = {node.token for node in old}
    own_tokens = {step: step.token for step in steps}
    for step in steps:
        if step in pairs:
            step.token = pairs[step].token
        while step not in pairs and step.token in taken:
            step.token += "@"
        taken.add(step.token)
    nodes = []
    for step, stage, group in _placed(body, ""):
        inner, work = pairs[step].body if step in pairs else [], _loop_body(step)
        if step not in pairs and _may_cost(step):
            added[step.meaning] = step
        nodes.append(
            Node(
                token=step.token,
                own_token=own_tokens[step],
                name=step.name,
                order=step.order,
                kind=_kind(step),
                stage=stage,
                body=_align(mend, inner, work, lost, added) if work else inner,
                meaning=step.meaning,
                group=group,
                is_remote="backend" in step.policy,
            )
        )
    matched = set(pairs.values())
    unmatched = [node for node in old if node not in matched]
    lost.update((node.meaning, node) for node in _present(unmatched))
    return nodes + [attrs.evolve(node, is_gone=True) for node in unmatched]


def _present(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if not node.is_gone:
            yield from (node, *_present(node.body))


def _may_cost(step: Step) -> bool:
    """A step that only reads costs nothing to run again, and a group's work is its members'."""
    return not (step.only_reads or step.group or step.rerun)


def _placed(body: Body, group: str) -> Iterator[tuple[Step, int, str]]:
    for number, stage in enumerate(body.stages):
        for step in stage:
            yield step, number, group
            if step.group:
                yield from _placed(step.group, step.token)


def _loop_body(step: Step) -> Body | None:
    return step.work if step.loop and isinstance(step.work, Body) else None


def _kind(step: Step) -> str:
    if step.loop:
        return "loop"
    return step.work.action.name if isinstance(step.work, Call) else "group"


def _match(mend: Mend, old: list[Node], steps: list[Step]) -> dict[Step, Node]:
    """Pair steps with nodes by each likeness in turn, the surest first."""
    pairs: dict[Step, Node] = {}
    uses = Counter(map(_stem, (node.own_token for node in old)))
    uses |= Counter(_stem(step.token) for step in steps)

    def members(step: Step) -> list[str]:
        return [member.token for member in _loop_body(step) or ()]

    def pair(of_step: Callable[[Step], list[Any]], of_node: Callable[[Node], list[Any]]) -> None:
        free, matched = dict[Any, list[Node]](), set(pairs.values())
        for node in sorted(old, key=lambda node: node.is_gone):
            for key in of_node(node):
                free.setdefault(key, []).append(node)
        for step in (step for step in steps if step not in pairs):
            candidates = (node for key in of_step(step) for node in free.get(key, ()))
            if found := next((node for node in candidates if node not in matched), None):
                pairs[step] = found
                matched.add(found)

    # The uses of one named loop have the same text, and differ in their steps.
    pair(
        lambda step: [(_stem(step.token), member) for member in members(step)],
        lambda node: [(_stem(node.own_token), member.own_token) for member in node.body],
    )
    pair(lambda step: [(step.token, step.meaning)], lambda node: [(node.own_token, node.meaning)])
    pair(
        lambda step: [step.meaning] if uses[_stem(step.token)] == 1 else [],
        lambda node: [node.meaning] if uses[_stem(node.own_token)] == 1 else [],
    )
    pair(lambda step: [step.token], lambda node: [node.own_token])
    pair(lambda step: [step.name] if step.is_named else [], lambda node: [node.name])

    matched = set(pairs.values())
    lost = [node for node in old if node not in matched and not node.is_gone]
    new = [step for step in steps if step not in pairs]
    for kind in dict.fromkeys(map(_kind, new)):
        of_kind = [step for step in new if _kind(step) == kind]
        places = {step.order for step in of_kind if not step.loop}
        rivals = [it for it in lost if it.kind == kind or (not it.kind and it.order in places)]
        pairs |= mend(rivals, of_kind)
    return pairs


def _stem(token: str) -> str:
    return token.partition("@")[0]


def _paired(lost: list[Node], new: list[Step]) -> dict[Step, Node]:
    return dict(zip(new, lost, strict=False))


def _mended(database: Database, lost: list[Node], new: list[Step]) -> dict[Step, Node]:
    """A new step in the place of one that had not finished is that step, mended."""
    if not (new := [*filter(_may_cost, new)]):
        return {}
    states = {node: queries.state_of_step(database, node.token) for node in lost}
    likeliest = sorted(lost, key=lambda node: not states[node].is_unfinished)[: len(new)]
    pairs, lost = {}, [node for node in lost if node in likeliest]
    for node, step in zip(lost, new, strict=False):
        if not states[node].has_work_to_keep:
            continue
        is_renamed = step.is_named and node.name == node.own_token
        if not states[node].is_unfinished or is_renamed or len(new) > len(lost):
            raise ResumeRefused(
                f"{step.place}: this step may be '{node.name}', edited, whose finished work would "
                f"then run again. To keep that work, give it name: {node.name}. To run the "
                "step, resume with --update, or give it rerun: true for this one resume."
            )
        pairs[step] = node
    return pairs
