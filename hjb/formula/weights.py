"""Trainable weights in a formula's graph. They enter through one operation, which only tapes can run.

A `dense` node is `input @ matrix + bias`. Its data holds the matrix and then the bias as places in θ, with −1 for 0.
"""

import numpy as np

from hjb.formula import graph
from hjb.formula.graph import Node

THETA = graph.variable("theta", ())
"""The last argument of each `dense` node. It stands for all weights, and its own value is never read."""


def weights(places: np.ndarray) -> Node:
    """The entries of θ at `places`, as a bias with no input."""
    return graph.make("dense", places.shape, [THETA], places.reshape(1, -1))


def dense(source: Node, shape: tuple[int, ...], matrix: np.ndarray, bias: np.ndarray | int = -1) -> Node:
    return graph.make("dense", shape, [source, THETA], np.vstack([matrix, np.full(matrix.shape[1], bias)]))


def _places(node: Node) -> np.ndarray | None:
    """Where in θ the entries of `node` stand, if they are all plain weights."""
    if node.op == "dense" and len(node.args) == 1:
        return node.data.reshape(node.shape)
    if node.op not in ("gather", "reshape") or (inner := _places(node.args[0])) is None:
        return None
    return (inner.ravel()[node.data] if node.op == "gather" else inner).reshape(node.shape)


def product(left: Node, right: Node, bias: Node | None = None) -> Node:
    """`left @ right + bias`, as one node where the factor and the bias are weights."""
    if (matrix := _places(right)) is not None:
        matrix, shape = matrix.reshape(len(matrix), -1), left.shape[:-1] + right.shape[1:]
        if bias is not None and bias.shape == shape[-1:] and (places := _places(bias)) is not None:
            return dense(left, shape, matrix, places)
        result = dense(left, shape, matrix)
    elif _places(left) is not None:
        result = graph.transpose(product(graph.transpose(right), graph.transpose(left)))
    else:
        result = graph.matmul(left, right)
    return result if bias is None else result + bias
