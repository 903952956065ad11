"""Reads formulas into graphs. Only what is matched here is allowed."""

import ast
import inspect
import math
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from hjb.errors import InputError, suggest
from hjb.formula import graph, text
from hjb.formula.functions import FUNCTIONS, whole
from hjb.formula.graph import FormulaError, Node, constant, elementwise

MAX_DEPTH = 100

_OPERATORS: dict[type, Callable[[Node, Node], Node]] = {
    ast.Add: Node.__add__,
    ast.Sub: Node.__sub__,
    ast.Mult: Node.__mul__,
    ast.Div: Node.__truediv__,
    ast.Pow: graph.power,
    ast.MatMult: graph.matmul,
    ast.Mod: FUNCTIONS["mod"],
    ast.Lt: lambda a, b: elementwise("lt", a, b),
    ast.LtE: lambda a, b: elementwise("le", a, b),
    ast.Gt: lambda a, b: elementwise("lt", b, a),
    ast.GtE: lambda a, b: elementwise("le", b, a),
    ast.Eq: lambda a, b: elementwise("eq", a, b),
    ast.NotEq: lambda a, b: elementwise("ne", a, b),
    ast.And: lambda a, b: elementwise("ne", a, 0.0) * elementwise("ne", b, 0.0),
    ast.Or: lambda a, b: elementwise("maximum", elementwise("ne", a, 0.0), elementwise("ne", b, 0.0)),
}
_OPERATORS |= {ast.BitAnd: _OPERATORS[ast.And], ast.BitOr: _OPERATORS[ast.Or]}


class Reader:
    """Reads the formulas of one problem, which share x, t and the parameters."""

    def __init__(self, dim: int, horizon: float, parameters: Mapping[str, Any]) -> None:
        self.x, self.t = graph.variable("x", (dim,)), graph.variable("t", ())
        self._names = {"x": self.x, "t": self.t}
        self._names |= {"horizon": constant(horizon), "pi": constant(math.pi), "inf": constant(math.inf)}
        for name in parameters:
            if not isinstance(name, str) or not name.isidentifier() or name in self._names:
                taken = ", ".join(self._names)
                raise InputError(f"A parameter cannot be called {name!r}. Use one word, and none of {taken}.")
        self._parameters = {text.spelling(name): value for name, value in parameters.items()}
        self._open: list[str] = []
        self._depth = 0
        for name in self._parameters:
            self._lookup(name)

    def read(self, field: str, value: Any) -> Node:
        """Numbers, a formula, or a list (of lists) of both."""
        if isinstance(value, str):
            return self._visit(*text.parse(field, value))
        if hasattr(value, "detach"):
            value = value.detach().cpu().numpy()
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind in "iuf" and array.size:
            if np.isnan(array).any():
                raise InputError(f"{field} holds NaN. Give a number in its place.")
            return constant(array.astype(np.float64))
        if not isinstance(value, list | tuple):
            raise InputError(f"{field} must be a number, a formula or a list of them, but is {value!r:.60}.")
        try:
            return graph.stack([self.read(f"{field}[{i}]", entry) for i, entry in enumerate(value)])
        except FormulaError as fault:
            raise InputError(f"{field}: {fault}.") from None

    def _lookup(self, name: str) -> Node:
        if name not in self._names:
            if name in FUNCTIONS and name not in self._parameters:
                raise FormulaError(f"{name} is a function. Write {name}(...)")
            if name not in self._parameters:
                known = map(text.as_typed, {*self._names, *self._parameters})
                hint = "Did you mean horizon?" if name == "T" else suggest(text.as_typed(name), known)
                raise FormulaError(f"{text.as_typed(name)} is not among the parameters. {hint}")
            if name in self._open:
                raise FormulaError(f"{text.as_typed(name)} is defined by itself. Break the circle")
            self._open.append(name)
            self._names[name] = self.read(f"parameters.{text.as_typed(name)}", self._parameters[name])
            self._open.pop()
        return self._names[name]

    def _visit(self, tree: ast.expr, source: text.Source) -> Node:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise FormulaError(f"the formula nests deeper than {MAX_DEPTH} levels. Simplify it")
            return self._build(tree, lambda branch: self._visit(branch, source))
        except InputError:
            raise
        except (ValueError, IndexError, OverflowError) as fault:
            raise source.error(tree.col_offset, str(fault)) from None
        finally:
            self._depth -= 1

    def _build(self, tree: ast.expr, visit: Callable[[ast.expr], Node]) -> Node:
        match tree:
            case ast.Constant(value=int(number) | float(number)):
                return constant(float(number))
            case ast.Name(id=name):
                return self._lookup(name)
            case ast.List(elts=entries):
                return graph.stack([visit(entry) for entry in entries])
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
                return -visit(tree.operand) if isinstance(sign, ast.USub) else visit(tree.operand)
            case ast.UnaryOp():
                return elementwise("eq", visit(tree.operand), 0.0)
            case ast.BinOp() if type(tree.op) in _OPERATORS:
                chain = []  # a long sum is a deep tree, but is not nesting
                while isinstance(tree, ast.BinOp) and type(tree.op) in _OPERATORS:
                    chain.append(tree)
                    tree = tree.left
                return reduce(
                    lambda a, b: _OPERATORS[type(b.op)](a, visit(b.right)), chain[::-1], visit(tree)
                )
            case ast.BoolOp():
                return reduce(_OPERATORS[type(tree.op)], map(visit, tree.values))
            case ast.Compare() if all(type(op) in _OPERATORS for op in tree.ops):
                pairs = zip(tree.ops, pairwise(map(visit, [tree.left, *tree.comparators])), strict=True)
                return reduce(Node.__mul__, [_OPERATORS[type(op)](*pair) for op, pair in pairs])
            case ast.Attribute(attr="T"):
                return graph.transpose(visit(tree.value))
            case ast.Subscript():
                return _index(visit(tree.value), tree.slice, visit)
            case ast.Call(func=ast.Name(id=name)):
                return _call(name, tree, visit)
        raise FormulaError(_remedy(tree))


def _index(node: Node, where: ast.expr, visit: Callable[[ast.expr], Node]) -> Node:
    def convert(part: ast.expr) -> Any:
        match part:
            case ast.Slice():
                return slice(*(end and whole(visit(end)) for end in (part.lower, part.upper, part.step)))
            case ast.List():
                return [whole(visit(entry)) for entry in part.elts]
            case ast.Constant(value=None):
                return None
        return whole(visit(part))

    index = tuple(map(convert, where.elts if isinstance(where, ast.Tuple) else [where]))
    try:
        return graph.gather(node, node.positions[index])
    except IndexError:
        raise FormulaError(
            f"the index does not fit a value of shape {node.shape}. Indices start at 0"
        ) from None


def _call(name: str, call: ast.Call, visit: Callable[[ast.expr], Node]) -> Node:
    if name not in FUNCTIONS:
        hint = "Did you mean log?" if name == "ln" else suggest(name, FUNCTIONS)
        raise FormulaError(f"{text.as_typed(name)} is not a function. For a product, write a *. {hint}")
    args = [visit(arg) for arg in call.args]
    keywords = {str(word.arg): visit(word.value) for word in call.keywords}
    try:
        inspect.signature(FUNCTIONS[name]).bind(*args, **keywords)
    except TypeError as fault:
        hint = (
            f"For two values, write {name}imum(a, b)" if name in ("max", "min") else "Decimals take a point"
        )
        raise FormulaError(f"{name}: {fault}. {hint}") from None
    return FUNCTIONS[name](*args, **keywords)


def _remedy(tree: ast.expr) -> str:
    match tree:
        case ast.Call(func=ast.Attribute(attr=name)) | ast.Attribute(attr=name) if name in {
            *FUNCTIONS,
            "pi",
            "inf",
        }:
            return f"formulas know no modules or methods. Write {name}{'(...)' * (name in FUNCTIONS)} alone"
        case ast.Call(func=ast.Constant() | ast.BinOp() | ast.Call() | ast.Subscript() | ast.UnaryOp()):
            return "a product needs a * before the bracket"
        case ast.Tuple():
            return "a comma cannot stand here. Write decimals with a point, as 0.5, and vectors as [a, b]"
        case ast.IfExp():
            return "write where(condition, a, b) in place of if and else"
    return f"this is not part of the formula language, whose functions are {', '.join(sorted(FUNCTIONS))}"
