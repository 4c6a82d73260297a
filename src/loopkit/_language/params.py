"""A step's `params`, checked against its action's signature and compiled."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from loopkit._language.actions import Action
from loopkit._language.additions import adding, without_old_value
from loopkit._language.assignments import split_assignments
from loopkit._language.coerce import to_bool, to_text
from loopkit._language.converters import members
from loopkit._language.document import Node, scalar
from loopkit._language.errors import Place, suggest
from loopkit._language.expressions import Compiler, Evaluate
from loopkit._language.plan import Call, Child
from loopkit._language.project import Project
from loopkit._language.reader import Expr, Reader, listed, literal
from loopkit._language.sandbox import Names
from loopkit._language.signature import REQUIRED, Param, Signature
from loopkit._language.splitting import has_expression
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import SCALARS, as_text
from loopkit._language.variables import to_name

CHILD_PARAMS = ("pipeline", "set", "var_set", "clear_vars")


def compile_call(
    reader: Reader, action: Action, signature: Signature, written: dict[Any, Node], place: Place
) -> tuple[Call, dict[str, Any]]:
    """Also returns what is known of each param before a run."""
    fixed, varying, known = {}, {}, {}
    takes_child = action.is_loop or action.runs_child
    for name, node in written.items():
        param = signature.params.get(name)
        if param is None and takes_child and name in CHILD_PARAMS:
            continue
        if param is None and signature.others and isinstance(name, str):
            param = attrs.evolve(signature.others, name=name, keyword=name)
        if param is None:
            names = [*signature.params, *(CHILD_PARAMS if takes_child else ())]
            cause = f"{action.name} has no param '{name}'.{suggest(name, names)}"
            reader.problems.add(node.key_place, cause)
            continue
        expr = _compile(reader, param, node)
        if param.accepts(Iterator):  # Each call uses one up.
            expr = Expr(expr.evaluate, expr.known)
        if param.annotation is not Any:
            expr = reader.converted(expr, param.convert, name, node.place)
        known[name] = expr.known
        if expr.is_literal and isinstance(expr.known, list | dict | set):
            # An action that adds to a param must not change it for the next item.
            varying[param.keyword] = _made_by(expr.known.copy)
        elif expr.is_literal:
            fixed[param.keyword] = expr.known
        else:
            varying[param.keyword] = expr.evaluate
    for name, param in signature.params.items():
        if param.default is REQUIRED and name not in written:
            reader.problems.add(place, f"{action.name} needs the param '{name}'.")
        elif param.make_default and name not in written:
            varying[param.keyword] = _made_by(param.make_default)
    return Call(action, signature, fixed, varying), known


def with_additions(call: Call, written: dict[Any, Node], compiler: Compiler) -> Call:
    """Have `vars.set` evaluate only what it adds. Any other action may look at its params."""
    varying = call.varying.copy()
    for name in call.updates.keys() & varying.keys() if call.action.is_builtin else ():
        text = compiler.compile(written[name].value, True)
        if tree := without_old_value(text.tree, name):
            part = compiler.with_tree(text, tree).as_value(written[name].place)
            varying[name] = adding(name, part, varying[name], call.updates[name])
    return attrs.evolve(call, varying=varying)


def _made_by(make: Callable[[], Any]) -> Evaluate:
    return lambda _: make()


def _compile(reader: Reader, param: Param, node: Node) -> Expr:
    javascript = param.allows_javascript
    if isinstance(node.value, str) and param.accepts(Template):
        return reader.template(node, javascript=javascript)
    if type(node.value) is list and list[Template] in members(param.annotation):
        return listed(
            [
                (reader.template if isinstance(item.value, str) else reader.value)(
                    item, javascript=javascript
                )
                for item in node.value
            ]
        )
    streams = any(map(param.accepts, (Table, Iterable, Iterator)))
    expr = reader.value(node, lazy=streams, javascript=javascript)
    if expr.is_literal or not param.accepts(Table):
        return expr

    def evaluate(names: Names) -> Any:
        # A table can be read twice, and a lazy filter cannot; so each pass evaluates it anew.
        value = expr.evaluate(names)
        return Table(lambda: expr.evaluate(names)) if isinstance(value, Iterator) else value

    return Expr(evaluate, expr.known)


def compile_child(reader: Reader, project: Project, written: dict[Any, Node]) -> Child:
    def optional(name: str, convert: Any) -> Evaluate | None:
        node = written.get(name)
        if node is None or node.value is None:
            return None
        return reader.converted(reader.value(node), convert, name, node.place).evaluate

    node = written.get("pipeline")
    is_named = node and type(node.value) in SCALARS and not has_expression(str(node.value))
    child = Child(
        name=as_text(node.value) if node and is_named else None,
        pipeline=optional("pipeline", to_text),
        var_set=optional("var_set", lambda name: project.var_set(name) if name else {}),
        clear_vars=optional("clear_vars", to_bool),
    )
    return _with_set(child, reader, written["set"]) if "set" in written else child


def _with_set(child: Child, reader: Reader, node: Node) -> Child:
    if isinstance(node.value, str):
        node = attrs.evolve(node, value=node.value.strip())
        text = reader.text(node.value, node.place) if has_expression(node.value) else None
        if text and text.sole:
            mapping = reader.converted(reader.value(node), _to_variables, "set", node.place)
            return attrs.evolve(child, set=mapping.evaluate, mappings=text.paths)
        try:
            entries = {
                name: attrs.evolve(node, value=value if quoted or not value else scalar(value))
                for name, value, quoted in split_assignments(node.value)
            }
        except ValueError as error:
            reader.problems.add(node.place, f"set: {error}")
            return child
    else:
        entries = reader.without_refs(reader.problems.mapping(node, "set"))
    for name, entry in entries.items():
        reader.converted(literal(name), to_name, "set", entry.key_place)
    values = {name: reader.value(entry) for name, entry in entries.items()}
    return attrs.evolve(
        child,
        set=lambda names: {name: value.evaluate(names) for name, value in values.items()},
        sources={name: value.paths for name, value in values.items()},
    )


def _to_variables(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("is not a mapping. A value is never split: write name={{ value }}")
    return {to_name(name): entry for name, entry in value.items()}
