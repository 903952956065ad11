"""The form that a formula takes once it is read: a graph of a few array operations.

A node stands for an array of `shape` for each path, stored flat as (paths, size). All of NumPy's shape logic
(indexing, transposing, broadcasting) is settled here, once, on arrays of positions. What is left to run is
element-wise arithmetic, gathers, joins, reductions and products with constant matrices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hjb.formula.operations import bind

MAX_SIZE = 10_000_000


class FormulaError(ValueError):
    """A fault in a formula, before its field and column are known."""


@dataclass(frozen=True, eq=False)
class Node:
    """`op` applied to `args`. `data` is a constant's values or an operation's fixed argument."""

    op: str
    shape: tuple[int, ...]
    args: tuple[Node, ...] = ()
    data: Any = None
    inputs: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def value(self) -> np.ndarray | None:
        """The values, where they depend on neither x nor t."""
        return self.data.reshape(self.shape) if self.op == "constant" else None

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.shape)

    def __repr__(self) -> str:
        return f"Node({self.op}, {self.shape})"

    def __add__(self, other: Node | float) -> Node:
        return elementwise("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return elementwise("subtract", self, other)

    def __mul__(self, other: Node | float) -> Node:
        return elementwise("multiply", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return elementwise("divide", self, other)

    def __neg__(self) -> Node:
        return self * -1.0


def constant(value: Any) -> Node:
    array = np.asarray(value, dtype=np.float64)
    return Node("constant", array.shape, data=array.reshape(1, -1))


def variable(name: str, shape: tuple[int, ...]) -> Node:
    return Node("input", shape, data=name, inputs=frozenset([name]))


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) == 0:
        raise FormulaError("this selects no values. Check the slice")
    if math.prod(shape) > MAX_SIZE:
        raise FormulaError(
            f"this makes {math.prod(shape):,} values for each state. The limit is {MAX_SIZE:,}"
        )


def make(op: str, shape: tuple[int, ...], args: Sequence[Node], data: Any = None) -> Node:
    """A node, or its value at once where all its arguments are constants."""
    _check_size(shape)
    inputs = frozenset().union(*(arg.inputs for arg in args))
    if inputs:
        return Node(op, shape, tuple(args), data, inputs)
    with np.errstate(all="ignore"):
        return constant(bind(op, data, np, np.asarray)(*(arg.data for arg in args)).reshape(shape))


def gather(node: Node, positions: np.ndarray) -> Node:
    """The entries of `node` at the flat `positions`, in the shape of `positions`."""
    flat = np.ravel(positions)
    if flat.size == node.size and np.array_equal(flat, np.arange(node.size)):
        same = np.shape(positions) == node.shape
        return node if same else make("reshape", np.shape(positions), [node])
    return make("gather", np.shape(positions), [node], flat)


def rearrange(node: Node, change: Callable[[np.ndarray], Any]) -> Node:
    """Apply a NumPy function that only moves entries about."""
    return gather(node, change(node.positions))


def broadcast(node: Node, shape: tuple[int, ...]) -> Node:
    _check_size(shape)
    return rearrange(node, lambda positions: np.broadcast_to(positions, shape))


def join(nodes: Sequence[Node]) -> Node:
    """All entries of `nodes`, end to end."""
    return make("join", (sum(node.size for node in nodes),), nodes)


def stack(nodes: Sequence[Node]) -> Node:
    shapes = {node.shape if node.size > 1 else () for node in nodes}
    if len(shapes) != 1:
        raise FormulaError("a list needs entries that all have the same length, and at least one")
    return rearrange(join(nodes), lambda positions: positions.reshape(len(nodes), *shapes.pop()))


def elementwise(op: str, *operands: Node | float) -> Node:
    args = [arg if isinstance(arg, Node) else constant(arg) for arg in operands]
    try:
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
    except ValueError:
        shapes = " and ".join(str(arg.shape) for arg in args)
        raise FormulaError(f"the shapes {shapes} do not match. Check the lengths of the parameters") from None
    if op == "multiply":
        if args[1].value is not None:
            args.reverse()
        factor, other = args
        if factor.value is not None and other.op == "multiply" and other.args[0].value is not None:
            return broadcast(factor * other.args[0] * other.args[1], shape)
        if factor.value is not None and np.all(factor.value == 1):
            return broadcast(other, shape)
    size = math.prod(shape)
    return make(op, shape, [arg if arg.size in (1, size) else broadcast(arg, shape) for arg in args])


def power(base: Node, exponent: Node) -> Node:
    """Small whole powers become products, which are much faster than the general case."""
    if exponent.value is None or exponent.shape or float(exponent.value) not in range(1, 17):
        return elementwise("pow", base, exponent)
    half, odd = divmod(int(exponent.value), 2)
    if not half:
        return base
    root = power(base, constant(half))
    return root * root * base if odd else root * root


def reduce(op: str, node: Node, axis: int | None = None) -> Node:
    """`sum`, `prod` or `amax` over one axis, or over all."""
    if axis is not None and not -len(node.shape) <= axis < len(node.shape):
        raise FormulaError(f"axis {axis} does not exist in a value of shape {node.shape}")
    last = rearrange(node, lambda p: p.ravel() if axis is None else np.moveaxis(p, axis, -1))
    if last.shape[-1] == 1:
        return rearrange(last, lambda positions: positions[..., 0])
    return make(op, last.shape[:-1], [last], last.shape[-1])


def transpose(node: Node) -> Node:
    return rearrange(node, np.transpose)


def matmul(left: Node, right: Node) -> Node:
    if not (0 < len(left.shape) <= 2 and 0 < len(right.shape) <= 2 and left.shape[-1] == right.shape[0]):
        raise FormulaError(f"@ cannot multiply the shapes {left.shape} and {right.shape}. For scalars use *")
    shape = left.shape[:-1] + right.shape[1:]
    _check_size(shape)
    if right.value is not None:
        return make("linear", shape, [left], right.value.reshape(right.shape[0], -1))
    if left.value is not None:
        return transpose(matmul(transpose(right), transpose(left)))
    rows = rearrange(left, lambda p: p.reshape(-1, p.shape[-1], 1))
    columns = rearrange(right, lambda p: p.reshape(1, p.shape[0], -1))
    return rearrange(reduce("sum", rows * columns, axis=1), lambda p: p.reshape(shape))


def in_order(root: Node) -> list[Node]:
    """Every node that `root` needs, each after its arguments."""
    order: dict[Node, None] = {}
    pending = [root]
    while pending:
        missing = [arg for arg in pending[-1].args if arg not in order]
        if missing:
            pending.extend(missing)
        else:
            order[pending.pop()] = None
    return list(order)
