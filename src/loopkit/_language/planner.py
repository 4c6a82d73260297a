"""Checks one pipeline file and compiles it to a plan."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import attrs

from loopkit._language import staging
from loopkit._language.actions import Action
from loopkit._language.call_planner import CallPlanner
from loopkit._language.catalog import Catalog
from loopkit._language.coerce import to_bool
from loopkit._language.conditions import Condition, compile_condition, pointing_to_where
from loopkit._language.document import Node, Problems, read_mapping
from loopkit._language.errors import Place
from loopkit._language.expressions import ANY_STEP
from loopkit._language.naming import Namer, digest_of, digest_of_keys, meaning_of
from loopkit._language.params import CHILD_PARAMS
from loopkit._language.plan import Body, Call, Loop, Pipeline, Step
from loopkit._language.policy import (
    CONVERTERS,
    LOOP_KEYS,
    PLAIN_STEP_KEYS,
    STEERING_KEYS,
    converter_for,
    to_count,
)
from loopkit._language.project import SETTINGS_FILE, shown_path
from loopkit._language.reader import Expr, Reader, choice, literal
from loopkit._language.reuse import TARGET, read_reuse, written_for_batches
from loopkit._language.rules import limit_problems, loop_problems, to_items
from loopkit._language.splitting import has_expression
from loopkit._language.staging import Draft
from loopkit._language.table import Table
from loopkit._language.variables import read_variables, to_name

PIPELINE_KEYS = ("description", "vars", "loops", "max_operations", "lock", "steps", "output")
STEP_KEYS = (
    "name", "notes", "action", "params", "steps", "output", "condition", "run_on", "fail_when",
    "reread", "rerun", "overwrite", "cache", "creates", "spend", "level", "loop", "loop__ref",
    "in_loop", *LOOP_KEYS,
)  # fmt: skip
RUN_ON = ("success", "failure", "always", "finally")
QUERY_ACTION = "sql.query"
DEFAULT_MAX_OPERATIONS = 99

_KEYS_OF_AN_ACTION = {"overwrite": "writes the file", "spend": "makes the call"}
# For any other key of a step, null is the same as leaving it out.
_NULL_COUNTS = ("steps", "loop", "max_iterations")


class Planner:
    """Plans one pipeline."""

    def __init__(self, catalog: Catalog, problems: Problems) -> None:
        self._catalog = catalog
        self._problems = problems
        self._reader = Reader(catalog.compiler, problems)
        self._used_loops: set[str | None] = set()
        self._numbers = count(1)
        #: How many loops around the step at hand have `record_values: false`.
        self._hidden_depth = 0

    @property
    def children(self) -> list[tuple[str, Place]]:
        """Those that the pipeline names by a literal."""
        return self._calls.children

    def pipeline(self, root: Node, name: str, file: Path | None) -> Pipeline:
        reader, project = self._reader, self._catalog.project
        keys = self._problems.mapping(root, "a pipeline", PIPELINE_KEYS)
        if root.value is None or (
            type(root.value) is dict and not keys.keys() & {"steps", "output"}
        ):
            self._problems.add(root.place, "a pipeline needs steps: a list of what to do.")
        settings = read_mapping(
            project.vars, shown_path(project.root / SETTINGS_FILE), self._problems
        )
        self._variables = read_variables(reader, settings, from_project=True)
        self._variables |= read_variables(reader, keys.get("vars"), from_project=False)
        self._calls = CallPlanner(self._catalog, reader, self._problems, self._variables)
        self._loops = staging.read_named_loops(reader, keys.get("loops"))
        self._namer = Namer(reader, root, self._loops)
        max_operations = DEFAULT_MAX_OPERATIONS
        if "max_operations" in keys:
            max_operations = reader.constant(keys["max_operations"], to_count, "max_operations")
        body = self._body(self._stages(keys.get("steps")), keys.get("output"), Counter())
        for unused in self._loops.keys() - self._used_loops:
            self._step(attrs.evolve(self._loops[unused], loop_name=unused, passes=[]), Counter())
        for place, message in reader.writes.problems(reader.names):
            self._problems.add(place, message)
        environment = frozenset(
            reader.secrets | {it.env for it in self._variables.values() if it.env}
        )
        reads_any_step = ANY_STEP in body.uses.steps
        folder = file.parent if file else project.root
        return Pipeline(
            name=name,
            file=file,
            folder=folder,
            digest=digest_of(root.data()),
            variables=self._variables,
            body=body,
            max_operations=max_operations,
            lock=reader.constant(keys.get("lock"), choice("skip", "wait", "fail"), "lock"),
            names=frozenset(reader.names),
            keys=frozenset(reader.keys),
            urls=frozenset(reader.urls),
            passwords=frozenset(reader.passwords),
            used_steps=frozenset(reader.all_steps if reads_any_step else reader.used_steps),
            environment=environment,
            passes_variables_on=self._calls.passes_variables_on or "vars" in reader.names,
            reads_previous=reader.reads_of_previous > 0,
            steering_names=frozenset(reader.steering_names),
            work_names=frozenset(reader.work_names),
        )

    def _stages(self, node: Node | None) -> list[list[Draft]]:
        if node is None or node.value is None:
            return []
        if type(node.value) is not list:
            self._problems.add(node.place, "steps must be a list. Start each step with '- '.")
            return []
        drafts = []
        for entry in node.value:
            keys = self._reader.without_refs(self._problems.mapping(entry, "a step", STEP_KEYS))
            if entry.value is None or entry.value == {}:
                self._problems.add(entry.place, "this step is empty. Give it an action or params.")
            elif keys:
                keys = {k: v for k, v in keys.items() if v.value is not None or k in _NULL_COUNTS}
                drafts.append(Draft(keys, entry, next(self._numbers)))
        return staging.arrange(self._reader, drafts, self._loops)

    def _body(self, stages: list[list[Draft]], output: Node | None, tokens: Counter[str]) -> Body:
        """`tokens` counts those taken in this frame of the journal, which groups share."""
        reader, planned = self._reader, []
        for stage in stages:
            # The steps of one stage cannot read each other's results.
            before, steps = reader.finished, []
            for draft in stage:
                reader.finished = set(before) if len(stage) > 1 else before
                steps.append(self._step(draft, tokens))
            reader.finished = before
            before.update(known.name for step in steps for known in step.with_members())
            planned.append(tuple(steps))
        start = len(reader.texts)
        evaluate = reader.value(output).evaluate if output else None
        return Body(tuple(planned), evaluate, reader.uses_since(start))

    def _step(self, draft: Draft, tokens: Counter[str]) -> Step:
        reader, keys = self._reader, draft.keys
        start, reads_of_previous = len(reader.texts), reader.reads_of_previous
        outer_types, self._calls.types = self._calls.types, dict(self._calls.types)
        name, token = self._namer.identify(draft, tokens)
        run_on = reader.constant(keys.get("run_on"), choice(*RUN_ON), "run_on")
        used_steps = reader.used_steps
        if run_on == "failure":  # It would never run for a failure that its own read let pass.
            reader.used_steps = set()
        reader.writes.begin_step()
        policy = {key: self._policy_key(key, keys[key]) for key in CONVERTERS if key in keys}
        condition = self._condition(keys, "condition")
        own_uses = reader.uses_since(start)
        hides = "record_values" in policy and policy["record_values"].known is False
        self._hidden_depth += hides
        if "creates" in keys:
            self._calls.types[TARGET] = "str"
        loop: Loop | None
        if draft.passes is not None:
            loop, work = self._named_loop(draft, draft.passes)
        else:
            loop, work = self._loop_and_work(draft, tokens)
        with reader.steering(True):
            spend = reader.value(_as_expression(keys["spend"])) if "spend" in keys else None
        after_work = len(reader.texts)
        work, fail_when, until = self._verdicts(keys, work)
        if loop is None:
            for key in (keys.keys() & LOOP_KEYS) - {*PLAIN_STEP_KEYS}:
                self._problems.add(
                    keys[key].key_place, f"{key} needs a loop, and this step has none."
                )
        else:
            digests = digest_of_keys(keys, "until"), digest_of_keys(keys, "where")
            loop = attrs.evolve(loop, until=until, until_digest=digests[0], where_digest=digests[1])
            loop = attrs.evolve(loop, reads_previous=reader.reads_of_previous > reads_of_previous)
            if "iteration" not in loop.uses.names | own_uses.names:  # Else it may be the outer's.
                reader.reads_of_previous = reads_of_previous
            if condition:
                condition = pointing_to_where(condition, loop.item_name.known, keys["condition"])
            for key, message in loop_problems(loop, work, policy, self._variables):
                self._problems.add(
                    keys[key].key_place if key in keys else draft.node.place, message
                )
        for key, message in limit_problems(work, policy, self._catalog.project):
            self._problems.add(keys[key].key_place, message)
        reader.writes.end_step(is_loop=loop is not None)
        for key, does in _KEYS_OF_AN_ACTION.items():
            if key in keys and not (isinstance(work, Call) and work.child is None):
                cause = f"{key} is for the step that {does}. Move it there."
                self._problems.add(keys[key].key_place, cause)
        # A group's members answer for their own reads, as each may be finished by itself.
        is_bare_group = loop is None and isinstance(work, Body) and not fail_when
        reread = reader.constant(keys.get("reread"), to_bool, "reread")
        if reread is None:
            reread = loop is None and isinstance(work, Call) and work.action.reread
        cache, creates = read_reuse(reader, keys, work, reread, self._hidden_depth > 0)
        self._hidden_depth -= hides
        step = Step(
            name=name,
            token=token,
            is_named="name" in keys or draft.passes is not None,
            digest=digest_of(draft.node.data()),
            meaning=meaning_of(draft.node),
            place=draft.node.place,
            order=draft.number,
            rank=draft.rank,
            work=work,
            loop=loop,
            policy=policy,
            condition=condition,
            fail_when=fail_when,
            run_on=run_on or "success",
            reread=reread,
            rerun=bool(reader.constant(keys.get("rerun"), to_bool, "rerun")),
            overwrite=bool(reader.constant(keys.get("overwrite"), to_bool, "overwrite")),
            uses=own_uses if is_bare_group else reader.uses_since(start),
            cache=cache,
            creates=creates,
            for_batches=written_for_batches(keys, reader.uses_since(after_work).names),
            spend=spend.evaluate if spend else None,
        )
        if run_on == "failure":  # It may never run, so the steps around it need not read for it.
            del reader.texts[start:]
        reader.used_steps = used_steps
        self._calls.types = outer_types
        return step

    def _verdicts(self, keys: dict[str, Node], work: Any) -> tuple[Any, Any, Any]:
        """Compile `fail_when` and `until`, which follow the body and so may read its steps."""
        reader, is_body = self._reader, isinstance(work, Body)
        outside, start = reader.finished, len(reader.texts)
        if is_body:
            reader.finished = outside | {it.name for step in work for it in step.with_members()}
        fail_when, until = self._condition(keys, "fail_when"), self._condition(keys, "until")
        if is_body:
            more = reader.uses_since(start)
            steps, rows = work.uses.steps | more.steps, work.uses.rows | more.rows
            work = attrs.evolve(work, uses=attrs.evolve(work.uses, steps=steps, rows=rows))
        reader.finished = outside
        return work, fail_when, until

    def _policy_key(self, key: str, node: Node) -> Expr:
        by_catalog = {"backend": self._catalog.backend, "limit": self._catalog.limit}
        with self._reader.steering(key in STEERING_KEYS):
            is_formula = key == "cost" and re.search("[A-Za-z]", str(node.value))
            value = self._reader.value(_as_expression(node) if is_formula else node)
        return self._reader.converted(
            value, by_catalog.get(key, converter_for(key)), key, node.place
        )

    def _condition(self, keys: dict[str, Node], key: str) -> Condition | None:
        if (node := keys.get(key)) is None or node.value is None:
            return None
        with self._reader.steering(key in STEERING_KEYS):
            return compile_condition(self._reader, node)

    def _loop_and_work(self, draft: Draft, tokens: Counter[str]) -> tuple[Loop | None, Any]:
        keys, reader, add = draft.keys, self._reader, self._problems.add
        is_inline = "steps" in keys
        action = self._calls.action(draft) if "action" in keys or not is_inline else None
        params = reader.without_refs(self._problems.mapping(keys.get("params"), "params"))
        if "output" in keys and not is_inline:
            cause = "output is the value of steps, and this step has none."
            add(keys["output"].key_place, f"{cause} To print it, put it under params.")
        if action and "overwrite" in params and self._leaves_overwrite_to_the_step(action):
            keys["overwrite"] = params.pop("overwrite")
        if action and action.is_loop:
            return self._loop_action(draft, action, params)
        if is_inline and (action or params):
            add(keys["steps"].key_place, "a step has steps, or an action and params, not both.")
        loop = None
        if "loop" in keys:
            start = len(reader.texts)
            items = reader.value(keys["loop"], lazy=True)
            uses = reader.uses_since(start)
            source = reader.converted(items, to_items, "loop", keys["loop"].place).evaluate
            is_paced = not keys.keys().isdisjoint(("parallel", "rate", "limit"))
            loop = self._loop(keys, source, {} if is_paced else {"pause": 1})
            # What Python gives, as to `map`, may be an iterator.
            is_repeatable = not (isinstance(keys["loop"].value, Expr) or uses.filters)
            digest = digest_of_keys(keys, "loop")
            loop = attrs.evolve(loop, uses=uses, source_digest=digest, is_repeatable=is_repeatable)
        elif action is None and not is_inline:
            # The action is unknown, and may be a loop; so its keys draw no further complaint.
            loop = self._loop(keys, lambda _: (), {})
        if action is None:
            return loop, self._inline(keys, tokens if loop is None else None)
        return loop, self._calls.call(draft, action, params, loop)

    def _leaves_overwrite_to_the_step(self, action: Action) -> bool:
        """People also write it beside `filename`."""
        params = self._catalog.signature(action).params
        return "filename" in params and "overwrite" not in params

    def _loop_action(
        self, draft: Draft, action: Action, params: dict[Any, Node]
    ) -> tuple[Loop, Any]:
        keys, add = draft.keys, self._problems.add
        if "loop" in keys:
            cause = f"{action.name} is a loop already."
            add(keys["loop"].key_place, f"{cause} To nest it, put it in the steps of another.")
        loop = self._loop(keys, lambda _: (), action.defaults, enter=False)
        loop = self._with_source(loop, draft, action, params)
        self._enter(loop)
        names_child = [key for key in ("pipeline", action.body_param) if key in params]
        if len(names_child) + ("steps" in keys) != 1:
            options = " or ".join(filter(None, ["pipeline", action.body_param]))
            add(draft.node.place, f"{action.name} needs one body: steps, or the param {options}.")
        if "steps" not in keys:
            return loop, self._calls.child(params)
        for key in (params.keys() & CHILD_PARAMS) - {
            "pipeline",
            *self._catalog.signature(action).params,
        }:
            add(params[key].key_place, f"{key} is for a child pipeline, and this loop has steps.")
        return loop, self._inline(keys, None)

    def _named_loop(self, draft: Draft, passes: list[list[Draft]]) -> tuple[Loop, Body]:
        keys = draft.keys
        self._used_loops.add(draft.loop_name)
        loop = self._loop(keys, lambda _: (), staging.NAMED_LOOP_DEFAULTS, enter=False)
        params = {key: keys[key] for key in ("query", "database") if key in keys}
        action = self._calls.action(attrs.evolve(draft, keys={}), QUERY_ACTION)
        if action and "query" in params:
            loop = self._with_source(loop, draft, action, params)
        self._enter(loop)
        description = self._reader.constant(
            keys.get("description"), staging.to_description, "description"
        )
        loop = attrs.evolve(
            loop,
            adapt=staging.positional_rows,
            operations=len(passes) if draft.level is None else 0,
            description=description,
        )
        return loop, self._iteration_body(passes, None)

    def _with_source(
        self, loop: Loop, draft: Draft, action: Action, params: dict[Any, Node]
    ) -> Loop:
        start = len(self._reader.texts)
        call = self._calls.call(draft, action, params, loop if action.is_loop else None)
        kinds = (Table, Iterable, Iterator)
        is_given_items = any(
            it.accepts(kind) for it in call.signature.params.values() for kind in kinds
        )
        uses, is_plain = (
            self._reader.uses_since(start),
            action.read_only and call.signature.is_async,
        )
        return attrs.evolve(
            loop,
            source=call,
            uses=uses,
            is_repeatable=is_given_items and is_plain and not uses.filters,
            source_digest=digest_of_keys(params, *call.signature.params),
            is_live=not is_given_items and not action.reread,
        )

    def _loop(self, keys: dict[str, Node], source: Any, defaults: Any, enter: bool = True) -> Loop:
        item_name = literal(defaults.get("as", "item"))
        if "as" in keys:
            written = self._reader.value(keys["as"])
            item_name = self._reader.converted(written, to_name, "as", keys["as"].place)
        if "condition" in keys and keys["condition"].value is True:
            defaults = {**defaults, "on_error": "ignore"}
        key = self._reader.value(_as_expression(keys["key"])).evaluate if "key" in keys else None
        where, stop_when = self._condition(keys, "where"), self._condition(keys, "stop_when")
        start, suspend_when = len(self._reader.texts), self._condition(keys, "suspend_when")
        self._reader.writes.watch(names := self._reader.uses_since(start).names)
        loop = Loop(source, item_name, defaults, key, where, stop_when, suspend_when, names)
        if enter:
            self._enter(loop)
        return loop

    def _enter(self, loop: Loop) -> None:
        if loop.item_name.is_literal:
            self._calls.types.setdefault(loop.item_name.known, None)

    def _inline(self, keys: dict[str, Node], group_tokens: Counter[str] | None) -> Body:
        stages = self._stages(keys.get("steps"))
        if group_tokens is None:
            return self._iteration_body(stages, keys.get("output"))
        return self._body(stages, keys.get("output"), group_tokens)

    def _iteration_body(self, stages: list[list[Draft]], output: Node | None) -> Body:
        outside, self._reader.finished = self._reader.finished, set(self._reader.finished)
        body = self._body(stages, output, Counter())
        self._reader.finished = outside
        return body


def _as_expression(node: Node) -> Node:
    """Read `key: item.id` as an expression, since one literal key for all items names none."""
    is_bare = isinstance(node.value, str) and not has_expression(node.value)
    return attrs.evolve(node, value=f"{{{{ {node.value} }}}}") if is_bare else node
