"""Turns a parsed template into Python code."""

from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame, operators

from loopkit._language.operators import ARITHMETIC, COMPARISONS, Literal
from loopkit._language.values import as_text


def is_plain(tree: nodes.Template) -> bool:
    """Say whether a template has only text and expressions. Its `root` then takes the names."""
    return len(tree.body) == 1 and isinstance(tree.body[0], nodes.Output)


def _is_written(node: nodes.Node) -> bool:
    """Say whether an operand is text that the author wrote, and not data."""
    if isinstance(node, nodes.Mul):
        return _is_written(node.left) or _is_written(node.right)
    if isinstance(node, nodes.CondExpr):
        return _is_written(node.expr1) and (node.expr2 is None or _is_written(node.expr2))
    return isinstance(node, nodes.Concat) or not (
        isinstance(node, nodes.Name) or any(node.find_all(nodes.Name))
    )


def _as_written(value: Any) -> Any:
    return Literal(value) if isinstance(value, str) else value


HELPERS = {
    "Literal": Literal,
    "as_text": as_text,
    "as_written": _as_written,
    "arithmetic": ARITHMETIC,
    "comparisons": COMPARISONS,
    "str_join": lambda values: "".join(map(as_text, values)),
}
"""What the code needs beside it."""


class Generator(CodeGenerator):
    """Writes `root`, which gives a template's literal text and its values one by one."""

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:  # noqa: N802
        """Text without a statement needs no generator, and most of it needs no context."""
        if not is_plain(node):
            super().visit_Template(node, frame)
            return
        parts = node.body[0].nodes  # type: ignore[attr-defined]
        frame = Frame(nodes.EvalContext(self.environment))
        frame.symbols.analyze_node(node)
        self.pull_dependencies(node.body)
        for number, part in enumerate(parts):
            if isinstance(part, nodes.TemplateData):
                self.writeline(f"text_{number} = Literal({part.data!r})")
        self.writeline("def root(names):")
        self.indent()
        if any(map(self._needs_context, node.find_all((nodes.Call, nodes.Filter, nodes.Test)))):
            self.writeline("context = context_of(names)")
        for local, (_, name) in frame.symbols.loads.items():
            self.writeline(f"if ({local} := names.lookup({name!r})) is missing:")
            self.write(f" {local} = context_of(names).resolve_or_missing({name!r})")
        self.writeline("return (")
        for number, part in enumerate(parts):
            if isinstance(part, nodes.TemplateData):
                self.write(f"text_{number}")
            else:
                self.visit(part, frame)
            self.write(", ")
        self.write(")")

    def _needs_context(self, node: Any) -> bool:
        if isinstance(node, nodes.Call):
            return True
        known = self.environment.filters if type(node) is nodes.Filter else self.environment.tests
        return hasattr(known[node.name], "jinja_pass_arg")

    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:  # noqa: N802
        for child in node.nodes:
            if frame.buffer is not None:
                self.writeline(f"{frame.buffer}.append(as_text(", child)
            elif isinstance(child, nodes.TemplateData):
                self.writeline("yield (Literal(", child)
            else:
                self.writeline("yield ((", child)
            self.visit(child, frame)
            self.write("))")

    def _arithmetic(self, node: nodes.BinExpr, frame: Frame) -> None:
        self.write(f"arithmetic[{node.operator!r}](")
        for operand in (node.left, node.right):
            self.write("as_written(" if node.operator == "*" and _is_written(operand) else "(")
            self.visit(operand, frame)
            self.write("), ")
        self.write(")")

    visit_Add = visit_Sub = visit_Mul = visit_Div = _arithmetic  # noqa: N815
    visit_FloorDiv = visit_Mod = visit_Pow = _arithmetic  # noqa: N815

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:  # noqa: N802
        """Write `a < b <= c` as `(less(a, t := b) and less_or_equal(t, u := c))`."""
        left = None
        self.write("(")
        for operand in node.ops:
            self.write(f"{' and ' if left else ''}comparisons[{operators[operand.op]!r}](")
            if left:
                self.write(left)
            else:
                self.visit(node.expr, frame)
            left = self.temporary_identifier()
            self.write(f", {left} := ")
            self.visit(operand.expr, frame)
            self.write(")")
        self.write(")")

    def visit_CondExpr(self, node: nodes.CondExpr, frame: Frame) -> None:  # noqa: N802
        node.expr2 = node.expr2 or nodes.Const(None)
        super().visit_CondExpr(node, frame)
