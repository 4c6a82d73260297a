"""All that the page shows of a run, apart from the rows of its loops."""

import json
from time import time
from typing import Any

from loopkit._cli.page.entries import NARROW, WIDE, Entries
from loopkit._cli.page.summary import Summary, own_nodes
from loopkit._cli.page.tree import Node, Tree
from loopkit._language.errors import NotFoundError
from loopkit._store.history import StoredRun
from loopkit._store.rows import StepRow

_ROOM_OF_A_RUN = 50_000


def describe_run(run: StoredRun, root: str, summary: Summary | None) -> dict[str, Any]:
    """The run's own steps are read now. The rest is as `summary` found it, and waits for one."""
    entries = Entries(run, root)
    if (own := entries.read(root)) is None:
        raise NotFoundError(f"the run {run.id} has no child {run.id}{root}.")
    tree = Tree(own_nodes(run, root) | (summary.nodes if summary else {}))

    def describe_node(node: Node) -> dict[str, Any]:
        described = node.describe(run, summary.pipelines.get(node.route, ()) if summary else ())
        step = _only_row(run, node)
        if node.route in tree.loops:
            described |= _describe_loop(run, node, step, summary)
        return described | {"step": step and entries.step(step, NARROW.width)}

    return {
        "id": run.id,
        "parent": run.parent(root) if root else None,
        "now": time(),
        "counted": summary and summary.made,
        "hits": 0 if root else run.head.hits,
        "resumes": 0 if root else run.starts - 1,
        "run": entries.row(own, _ROOM_OF_A_RUN) | {"details": entries.details(own, WIDE)},
        "tree": [*map(describe_node, tree.nodes.values())],
        "stepsLeftOut": tree.steps_left_out,
        "loopsLeftOut": tree.loops_left_out,
        "isCounted": summary is None or summary.is_counted,
    }


def _only_row(run: StoredRun, node: Node) -> StepRow | None:
    where, key = "frame = ? AND token = ?", (node.first.frame, node.first.token)
    rows = run.database.rows(StepRow, where, *key) if node.statuses.total() == 1 else []
    return rows[0] if rows else None


def _describe_loop(
    run: StoredRun, node: Node, step: StepRow | None, summary: Summary | None
) -> dict[str, Any]:
    found = summary.loops.get(node.route) if summary else None
    statuses: dict[str, int] | None = None
    if found:
        statuses = {run.status(status): n for status, n in found.statuses.items()}
    seconds = node.seconds
    if step and step.status == "running":
        ended = time() if run.is_live else found.last_end if found else 0
        seconds = max(ended - step.started, 0)
    elif step and step.counts and not (summary and found and summary.made > step.ended):
        statuses = statuses_of(json.loads(step.counts), step.status)
    return {
        "seconds": seconds,
        "loop": {"statuses": statuses, **(found.describe() if found else {})},
    }


def statuses_of(counts: dict[str, int], of_the_rest: str) -> dict[str, int]:
    """Turn a loop's counts into the number of its items with each status."""
    rest = {of_the_rest: counts["started"] - counts["succeeded"] - counts["failed"]}
    ended = {"success": counts["succeeded"], "failure": counts["failed"]}
    return rest | ended | {"skipped": counts["skipped"]}
