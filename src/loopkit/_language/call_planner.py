"""Checks and compiles what a step calls: an action with its params, or a child."""

from collections.abc import Callable
from typing import Any

import attrs

from loopkit._language.actions import Action, StepCheck
from loopkit._language.catalog import Catalog
from loopkit._language.document import Node, Problems
from loopkit._language.errors import ActionError, Place
from loopkit._language.naming import digest_of_keys
from loopkit._language.params import compile_call, compile_child, with_additions
from loopkit._language.plan import Call, Child, Loop
from loopkit._language.reader import Expr, Reader
from loopkit._language.staging import Draft
from loopkit._language.updates import Update, update_kind
from loopkit._language.variables import Variable

DEFAULT_ACTION = "echo"


class CallPlanner:
    """Plans the calls of one pipeline, and notes what they do to its variables."""

    def __init__(
        self, catalog: Catalog, reader: Reader, problems: Problems, variables: dict[str, Variable]
    ) -> None:
        self._catalog, self._reader, self._problems = catalog, reader, problems
        self._variables = variables
        #: The name of the type of each variable that the step at hand can see, if it has one.
        self.types: dict[str, str | None] = {name: it.type_name for name, it in variables.items()}
        self.children: list[tuple[str, Place]] = []
        self.passes_variables_on = False
        #: For each copied variable that is written, the names that its value is worked out from.
        self._rests_on: dict[str, set[str]] = {}

    def action(self, draft: Draft, default: str = DEFAULT_ACTION) -> Action | None:
        node = draft.keys.get("action", attrs.evolve(draft.node, value=default))
        try:
            is_given = isinstance(node.value, Action)
            action = node.value if is_given else self._catalog.action(str(node.data()))
            self._catalog.signature(action)
        except ValueError as error:
            self._problems.add(node.place, str(error))
            return None
        return action

    def call(
        self, draft: Draft, action: Action, params: dict[Any, Node], loop: Loop | None
    ) -> Call:
        signature, place = self._catalog.signature(action), draft.node.place
        before, start = len(self._problems), len(self._reader.texts)
        call, known = compile_call(self._reader, action, signature, params, place)
        texts = {name: it for name, it in params.items() if not isinstance(it.value, Expr)}
        call = attrs.evolve(
            call,
            uses=self._reader.uses_since(start),
            digest=digest_of_keys(texts, *sorted(texts, key=str)),
            is_given=len(texts) < len(params),
        )
        may_matter = self._reader.writes.are_pending or not self.passes_variables_on
        if signature.context and may_matter and action.may_read_variables:
            self._note_any_read()
        updates, written = dict[str, Update](), list[str]()
        if action.runs_child:
            if "pipeline" not in params:
                self._problems.add(place, f"{action.name} needs the param 'pipeline'.")
            call = attrs.evolve(call, child=self.child(params))
        if action.check and len(self._problems) == before:
            name = loop.item_name.known if loop and loop.item_name.is_literal else None
            refuse = self._refusal(params, place)
            steps, databases = frozenset(self._reader.finished), self._catalog.project.databases
            try:
                action.check(
                    StepCheck(
                        known,
                        self.types,
                        name,
                        steps,
                        databases.keys(),
                        self._catalog.formats,
                        refuse,
                        written.append,
                    )
                )
            except Exception as error:
                cause = (
                    "" if isinstance(error, ActionError) else f"the check of {action.name} broke: "
                )
                refuse(f"{cause}{error}", None)
        for variable in written:
            self._note_write(params, updates, place, variable)
        call = attrs.evolve(call, updates=updates, sets_variables=bool(written))
        return with_additions(call, params, self._reader.compiler)

    def _refusal(self, params: dict[Any, Node], at: Place) -> Callable[[str, str | None], None]:
        return lambda text, name: self._problems.add(
            params[name].place if name in params else at, text
        )

    def child(self, params: dict[Any, Node]) -> Child:
        node = params.get("pipeline")
        start = len(self._reader.texts)
        child = compile_child(self._reader, self._catalog.project, params)
        if node and node.value is None:
            self._problems.add(node.key_place, "pipeline is empty. Name a child pipeline.")
        elif node and child.name is not None:
            self.children.append((child.name, node.place))
        self._note_any_read()  # A child inherits the variables.
        return attrs.evolve(child, uses=self._reader.uses_since(start))

    def _note_write(
        self, params: dict[Any, Node], updates: dict[str, Update], place: Place, name: str
    ) -> None:
        is_shared = name in self._variables and self._variables[name].shared
        if not is_shared:
            self._reader.writes.note_write(name, place)
        if name in params and isinstance(written := params[name].value, str):
            text = self._reader.compiler.compile(written, True)
            indirect = {it for read in text.names for it in self._rests_on.get(read, ())}
            if not is_shared:
                self._rests_on[name] = indirect | text.names
            else:
                updates[name] = Update.FORMULA if name in indirect else update_kind(text.tree, name)

    def _note_any_read(self) -> None:
        self._reader.writes.note_read(None)
        self.passes_variables_on = True
