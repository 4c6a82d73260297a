"""How an expression that is assigned to a variable uses that variable's old value."""

import re
from enum import StrEnum

from jinja2 import nodes

_ARITHMETIC = (nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Pow)
_FILTERS_THAT_KEEP_A_SUM = ("round", "int", "float", "string", "trim", "default", "d")


class Update(StrEnum):
    """The kinds of write to a shared variable. They differ in how they can be taken back."""

    #: Does not read the old value.
    SET = "set"
    #: Adds to the old value, so it can be taken back whatever has been added since.
    ADD = "add"
    #: Does other arithmetic on the old value, as `total * 2` does.
    FORMULA = "formula"
    #: Reads the old value in some other way, as a maximum does.
    OTHER = "other"


def update_kind(tree: nodes.Template, name: str) -> Update:
    if not _mentions(tree, name):
        return Update.SET
    if len(tree.body) == 1 and _is_sum(tree.body[0], name):
        return Update.ADD
    for node in tree.find_all((*_ARITHMETIC, nodes.Concat, nodes.Filter)):
        code = script_of(node)
        is_arithmetic = re.search(r"[-+*/%]", code) if code else not isinstance(node, nodes.Filter)
        if is_arithmetic and _mentions(node, name) and not re.match(r"\s*Math\.m(ax|in)", code):
            return Update.FORMULA
    return Update.OTHER


def is_variable(node: nodes.Node, name: str) -> bool:
    match node:
        case nodes.Getattr(node=nodes.Name(name="vars"), attr=key):
            return key == name
        case nodes.Getitem(node=nodes.Name(name="vars"), arg=nodes.Const(value=key)):
            return bool(key == name)
    return isinstance(node, nodes.Name) and node.name == name


def _mentions(node: nodes.Node, name: str) -> bool:
    return is_variable(node, name) or any(_mentions(it, name) for it in node.iter_child_nodes())


def _is_sum(node: nodes.Node | None, name: str) -> bool:
    """Say whether a value is the variable plus terms that do not depend on it."""
    terms: list[nodes.Expr]
    match node:
        case nodes.Filter(name="_javascript"):
            return _is_script_sum(script_of(node), name)
        case nodes.Add() | nodes.Filter(name="sum", node=nodes.List()):
            terms = [node.left, node.right] if isinstance(node, nodes.Add) else node.node.items  # type: ignore[union-attr]
            terms = sorted(terms, key=lambda term: not _mentions(term, name))
        case nodes.Sub() | nodes.Or():
            terms = [node.left, node.right]
        case nodes.Output() | nodes.Concat():
            terms = node.nodes
        case nodes.Filter(node=nodes.Expr() as inner) if node.name in _FILTERS_THAT_KEEP_A_SUM:
            terms = [inner]
        case nodes.CondExpr():
            is_each_a_sum = _is_sum(node.expr1, name) and _is_sum(node.expr2, name)
            return is_each_a_sum and not _mentions(node.test, name)
        case _:
            return node is not None and is_variable(node, name)
    return _is_sum(terms[0], name) and not any(_mentions(term, name) for term in terms[1:])


def script_of(node: nodes.Node) -> str:
    match node:
        case nodes.Filter(name="_javascript", args=[nodes.Const(value=str(code))]):
            return code
    return ""


def _is_script_sum(code: str, name: str) -> bool:
    word = rf"(?<![\w$.]){re.escape(name)}(?![\w$])"
    if len(re.findall(word, code)) != 1:
        return False
    while (flatter := re.sub(r"\([^()]*\)", "0", code)) != code:
        code = flatter
    term = r"[^?:|&<>=]*"
    return re.fullmatch(rf"({term}\+)?\s*{word}\s*([+-]{term})?", code) is not None
