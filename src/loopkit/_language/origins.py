"""Where the values in a parsed template come from, as far as that shows without a run."""

import re
from collections.abc import Iterator

from jinja2 import nodes

from loopkit._language import javascript

KeyPath = tuple[str, ...]
"""A name, and the keys that lead from it to a value: `row.key` is `("row", "key")`."""

DATABASE_SCHEME = (
    r"(?:postgres(?:ql)?|mysql|mariadb|mssql|sqlserver|oracle|cockroachdb|redshift|snowflake"
    r"|clickhouse|trino|mongodb|rediss?)(?:\+\w+)?://"
)
_PASSWORD = re.compile(
    rf"{DATABASE_SCHEME}(?:[^\s/:]*:([^\s@]*)@|\S*?[?&]password=([^\s&]*))", re.IGNORECASE
)
_VALUE = "\0"


def paths_in(tree: nodes.Template) -> Iterator[KeyPath]:
    """Yield a path to each value that goes into the result, as it is or through filters."""
    return (path for output in tree.find_all(nodes.Output) for path in _paths(output) if path)


def passwords_in(tree: nodes.Template) -> Iterator[KeyPath]:
    """Yield a path to each value that stands as the password of a database's URL."""
    for output in tree.find_all(nodes.Output):
        values = [node for node in output.nodes if not isinstance(node, nodes.TemplateData)]
        text = "".join(
            node.data.replace(_VALUE, "") if isinstance(node, nodes.TemplateData) else _VALUE
            for node in output.nodes
        )
        for url in _PASSWORD.finditer(text):
            first, end = (text.count(_VALUE, 0, at) for at in url.span(url.lastindex or 0))
            yield from (path for value in values[first:end] for path in _paths(value) if path)


def _key_of(node: nodes.Node) -> str | None:
    match node:
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            return key
        case nodes.Call(node=nodes.Getattr(attr="get"), args=[nodes.Const(value=str(key)), *_]):
            return key
    return None


def keys_in(tree: nodes.Template) -> Iterator[str]:
    return filter(None, map(_key_of, tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Call))))


def _paths(node: nodes.Node | None) -> Iterator[KeyPath]:
    parts: list[nodes.Expr | None] = []
    match node:
        case nodes.Name(name=name):
            yield () if name == "vars" else (name,)
        case nodes.Getattr() | nodes.Getitem() | nodes.Call() if key := _key_of(node):
            holder = node.node.node if isinstance(node, nodes.Call) else node.node  # type: ignore[attr-defined]
            yield from ((*path, key) for path in _paths(holder))
        case nodes.Filter(name="_javascript", args=[nodes.Const(value=code)]):
            yield from map(tuple, javascript.paths_in(code))
        case nodes.Output() | nodes.Concat():
            parts = [*node.nodes]
        case nodes.List() | nodes.Tuple():
            parts = [*node.items]
        case nodes.Filter(name="format") | nodes.Call(node=nodes.Getattr(attr="format")):
            parts = [*node.args]
        case nodes.Filter(node=inner) | nodes.Call(node=nodes.Getattr(node=inner)):
            parts = [inner]
        case nodes.Add() | nodes.Mod() | nodes.Or():
            parts = [node.left, node.right]
        case nodes.CondExpr():
            parts = [node.expr1, node.expr2]
    yield from (path for part in parts for path in _paths(part))
