"""The gradient of a scalar formula in x, as another formula. A `potential` needs no torch this way."""

from collections.abc import Callable

import numpy as np

from hjb.formula.graph import Node, broadcast, constant, gather, in_order, join, make, power, reduce
from hjb.formula.graph import elementwise as apply
from hjb.formula.weights import dense

_ONE = constant(1.0)

# For y = op(*args): the partial derivatives in each argument, None where there is none.
_SLOPES: dict[str, Callable[..., tuple[Node | float | None, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "subtract": lambda y, a, b: (1.0, -1.0),
    "multiply": lambda y, a, b: (a * 2.0, None) if a is b else (b, a),
    "divide": lambda y, a, b: (_ONE / b, -y / b),
    "pow": lambda y, a, b: (b * power(a, b - 1.0), apply("where", y, y * apply("log", a), 0.0)),
    "remainder": lambda y, a, b: (1.0, (y - a) / b),
    "atan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "maximum": lambda y, a, b: (apply("le", b, a), apply("lt", a, b)),
    "minimum": lambda y, a, b: (apply("le", a, b), apply("lt", b, a)),
    "where": lambda y, c, a, b: (None, apply("ne", c, 0.0), apply("eq", c, 0.0)),
    "exp": lambda y, a: (y,),
    "log": lambda y, a: (_ONE / a,),
    "sqrt": lambda y, a: (apply("where", y, constant(0.5) / y, 0.0),),  # so norm(x)**2 is smooth at 0
    "abs": lambda y, a: (apply("sign", a),),
    "sin": lambda y, a: (apply("cos", a),),
    "cos": lambda y, a: (-apply("sin", a),),
    "tan": lambda y, a: (y * y + 1.0,),
    "tanh": lambda y, a: (_ONE - y * y,),
    "sinh": lambda y, a: (apply("cosh", a),),
    "cosh": lambda y, a: (apply("sinh", a),),
    "atan": lambda y, a: (_ONE / (a * a + 1.0),),
    "softplus": lambda y, a: (apply("exp", a - y),),
    "sign": lambda y, a: (None,),
    **dict.fromkeys(("lt", "le", "eq", "ne"), lambda y, a, b: (None, None)),
}


def gradient(root: Node, x: Node) -> Node:
    """d root / d x."""
    return adjoints_of(root, x).get(x, constant(np.zeros(x.shape)))


def adjoints_of(root: Node, x: Node) -> dict[Node, Node]:
    """The slope of `root` in each node between it and x, by reverse accumulation."""
    nodes = in_order(root)
    # A branch that is not taken may have a NaN slope, which must not leak through 0 * NaN.
    guarded = any(node.op in ("where", "maximum", "minimum", "amax") for node in nodes)
    adjoints = {root: constant(np.ones(root.shape))}
    for node in reversed(nodes):
        if node not in adjoints or not node.args:
            continue
        for arg, share in zip(node.args, _pull_back(node, adjoints[node], guarded), strict=True):
            if share is not None and x.data in arg.inputs:
                share = broadcast(reduce("sum", share), arg.shape) if arg.size == 1 else _like(share, arg)
                adjoints[arg] = adjoints[arg] + share if arg in adjoints else share
    return adjoints


def _like(node: Node, other: Node) -> Node:
    return gather(node, other.positions)


def _pull_back(node: Node, adjoint: Node, guarded: bool) -> list[Node | None]:
    """Each argument's share of `adjoint`."""
    first = node.args[0]
    match node.op:
        case "reshape":
            return [adjoint]
        case "gather":
            return [_scatter(adjoint, node.data, first.size)]
        case "join":
            ends = np.cumsum([arg.size for arg in node.args])
            return [
                gather(adjoint, np.arange(end - a.size, end)) for a, end in zip(node.args, ends, strict=True)
            ]
        case "linear":
            return [make("linear", first.shape, [adjoint], node.data.T)]
        case "dense":
            return [dense(adjoint, first.shape, node.data[:-1].T), None] if len(node.args) > 1 else [None]
        case "sum" | "prod" | "amax":
            owner = first.positions // node.data
            return [gather(adjoint, owner) * _reduction_slope(node, owner)]
    shares: list[Node | None] = []
    for slope in _SLOPES[node.op](node, *node.args):
        share = None if slope is None else adjoint * slope
        if share is not None and guarded and isinstance(slope, Node) and slope.value is None:
            share = apply("where", adjoint, share, 0.0)
        shares.append(share)
    return shares


def _reduction_slope(node: Node, owner: np.ndarray) -> Node | float:
    (arg,) = node.args
    if node.op == "sum":
        return 1.0
    if node.op == "amax":
        hits = apply("eq", arg, gather(node, owner))
        return hits / gather(reduce("sum", hits, -1), owner)
    others = [np.roll(arg.positions, shift, axis=-1) for shift in range(1, node.data)]
    return reduce("prod", gather(arg, np.stack(others, axis=-1)), -1)


def _scatter(adjoint: Node, positions: np.ndarray, size: int) -> Node:
    """For each of `size` entries, the sum of `adjoint` over the places where it was gathered."""
    order = np.argsort(positions, kind="stable")
    ranked = positions[order]
    repeat = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
    table = np.full((size, repeat.max() + 1), adjoint.size)  # points at a trailing zero
    table[ranked, repeat] = order
    padded = join([adjoint, constant(0.0)]) if table.max() == adjoint.size else adjoint
    return reduce("sum", gather(padded, table), -1)
