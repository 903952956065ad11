"""A problem's coefficients, which take NumPy arrays or torch tensors and answer in kind."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hjb.formula import Node, Program, graph

Array = Any
"""A NumPy array or a torch tensor."""


def namespace(x: Array) -> Any:
    """numpy or torch, whichever `x` belongs to."""
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def as_states(x: Any) -> Array:
    """Tensors and float arrays as they are; anything else as a float64 array."""
    return x if hasattr(x, "detach") or getattr(x, "dtype", None) == np.float32 else np.asarray(x, np.float64)


@dataclass(frozen=True)
class Coefficient:
    """b, f or g. `coefficient(x, t)` maps states (paths, dim) to values (paths, *shape).

    `compact(x, t)` gives the same values flat and not yet broadcast, as (paths or 1, size or 1).
    `uses_state` and `uses_time` are True where that cannot be known, as for a Python function.
    """

    compact: Callable[[Array, Any], Array]
    shape: tuple[int, ...]
    uses_state: bool = True
    uses_time: bool = True

    @classmethod
    def of(cls, node: Node, shape: tuple[int, ...]) -> "Coefficient":
        return cls(Program(node), shape, "x" in node.inputs, "t" in node.inputs)

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        x = as_states(x)
        values = self.compact(x, t)
        values = values.reshape(len(values), *(self.shape if values.shape[1] > 1 else [1] * len(self.shape)))
        shape = (len(x), *self.shape)
        return values if values.shape == shape else namespace(x).broadcast_to(values, shape)

    def __add__(self, other: "Coefficient") -> "Coefficient":
        if self.node is not None and other.node is not None:
            return Coefficient.of(self.node + other.node, self.shape)
        uses = self.uses_state or other.uses_state, self.uses_time or other.uses_time
        return Coefficient(lambda x, t: self.compact(x, t) + other.compact(x, t), self.shape, *uses)

    def then(self, change: Callable[[Node], Node]) -> "Coefficient":
        """This coefficient followed by the formula `change`."""
        changed = change(graph.variable("x", self.shape) if self.node is None else self.node)
        if self.node is not None:
            return Coefficient.of(changed, changed.shape)
        after, size = Program(changed), math.prod(self.shape)

        def compact(x: Array, t: Any) -> Array:
            values = self.compact(x, t)
            return after(namespace(x).broadcast_to(values, (len(values), size)), t)

        return Coefficient(compact, changed.shape, self.uses_state, self.uses_time)

    @property
    def node(self) -> Node | None:
        """The formula, in the coefficient's shape. None for a Python function."""
        if not isinstance(self.compact, Program):
            return None
        root = self.compact.root
        return graph.gather(root, np.resize(root.positions, self.shape))

    @property
    def constant(self) -> np.ndarray | None:
        """The value, where it depends on neither x nor t."""
        return None if self.uses_state or self.uses_time else self(np.zeros((1, 1)))[0]

    @cached_property
    def is_zero(self) -> bool:
        return self.constant is not None and not self.constant.any()


@dataclass(frozen=True)
class Diffusion:
    """σ. `diffusion(x, t)` gives (paths, dim, m). `entries` is its diagonal, or else the whole matrix."""

    entries: Coefficient

    @property
    def is_diagonal(self) -> bool:
        return len(self.entries.shape) == 1

    @property
    def uses_state(self) -> bool:
        return self.entries.uses_state

    @property
    def uses_time(self) -> bool:
        return self.entries.uses_time

    @property
    def constant(self) -> np.ndarray | None:
        return None if self.entries.constant is None else self(np.zeros((1, 1)))[0]

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        if not self.is_diagonal:
            return self.entries(x, t)
        x = as_states(x)
        xp, (dim,) = namespace(x), self.entries.shape
        identity = xp.eye(dim, dtype=x.dtype, device=x.device)
        return xp.broadcast_to(self.entries.compact(x, t)[:, :, None] * identity, (len(x), dim, dim))

    def times(self, x: Array, t: Any, z: Array) -> Array:
        """σ(x, t) z for each path: (paths, m) to (paths, dim)."""
        values = self.entries.compact(x, t)
        if self.is_diagonal:
            return values * z
        values = values.reshape(-1, *self.entries.shape)
        return z @ values[0].T if len(values) == 1 else (values * z[:, None, :]).sum(-1)
