"""The control problem.

    dX = (b + σu) dt + σ dW,   X₀ = x₀,      J(u) = E[ ∫₀ᵀ (f + ½|u|²) dt + g(X_T) ] → min.

Its value is V(x₀, 0) = −log Z, with Z = E[exp(−∫f dt − g)] over the paths without control.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hjb.coefficients import Array, Coefficient, Diffusion
from hjb.errors import InputError, positive_number, whole_number
from hjb.formula import Node, Reader, gradient

MAX_DIM = 10_000
MAX_STEPS = 1_000_000


class Problem:
    """A stochastic optimal control problem.

    Each coefficient is numbers, a formula, a list (of lists) of both, or a function of torch tensors.
    Afterwards `drift`, `diffusion`, `running_cost` and `terminal_cost` are callables on states (paths, dim),
    NumPy or torch.

    Args:
        dim: The dimension of the state.
        horizon: T.
        start: x₀, a number or `dim` of them.
        terminal_cost: g, which may be +inf.
        drift: b. A scalar serves every coordinate.
        potential: Adds minus its gradient to b.
        diffusion: σ: a scalar, a flat list for a diagonal, or `dim` rows of m columns.
        running_cost: f.
        steps: Euler steps for training. Chosen from the problem's stiffness when absent.
        parameters: Numbers, vectors, matrices and named formulas that the formulas may use.
        rotation: An orthogonal Q such that the problem may fall into blocks in y = Qᵀx. A hint for references.
        name: What reports call the problem.
    """

    def __init__(
        self,
        *,
        dim: int,
        horizon: float,
        start: Any,
        terminal_cost: Any,
        drift: Any = 0,
        potential: Any = None,
        diffusion: Any = 1,
        running_cost: Any = 0,
        steps: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        rotation: Any = None,
        name: str = "problem",
    ) -> None:
        self.definition: dict[str, Any] = {key: value for key, value in locals().items() if key != "self"}
        self.name = str(name)
        self.dim = whole_number("dim", dim, 1, MAX_DIM)
        self.horizon = positive_number("horizon", horizon)
        self.steps = None if steps is None else whole_number("steps", steps, 1, MAX_STEPS)
        if not isinstance(parameters, Mapping | None):
            raise InputError("parameters must be a table of names and values, as in [parameters] kappa = 5.")
        self.parameters = dict(parameters or {})
        reader = Reader(self.dim, self.horizon, self.parameters)
        self.start = _start(reader.read("start", start), self.dim)
        self.rotation = None if rotation is None else _rotation(reader.read("rotation", rotation), self.dim)
        self.drift = self._drift(reader, drift, potential)
        self.diffusion = self._diffusion(self._read(reader, "diffusion", diffusion))
        self.running_cost = self._cost("running_cost", self._read(reader, "running_cost", running_cost))
        final = self._cost("terminal_cost", self._read(reader, "terminal_cost", terminal_cost))
        self.terminal_cost = Coefficient(_AtTime(final, self.horizon), (), final.uses_state, uses_time=False)
        self.noise_dim = self.diffusion.entries.shape[-1]
        self._check_start()

    def replace(self, **changes: Any) -> "Problem":
        """The same problem with some keywords changed."""
        return Problem(**self.definition | changes)

    def __repr__(self) -> str:
        return f"Problem({self.name!r}, dim={self.dim}, horizon={self.horizon:g})"

    def _read(self, reader: Reader, field: str, value: Any) -> Coefficient:
        if isinstance(value, Diffusion):
            return value.entries
        if isinstance(value, Coefficient):
            return value
        if callable(value):
            from hjb.functions import function_coefficient

            return function_coefficient(field, value, self.start)
        node = reader.read(field, value)
        return Coefficient.of(node, node.shape)

    def _cost(self, field: str, cost: Coefficient) -> Coefficient:
        if (size := math.prod(cost.shape)) != 1:
            given = self.definition[field]
            remedy = f"sum({given})" if isinstance(given, str) else "their sum"
            raise InputError(
                f"{field} gives {size} values per state, but must give one. Did you mean {remedy}?"
            )
        return _reshaped(cost, ())

    def _drift(self, reader: Reader, drift: Any, potential: Any) -> Coefficient:
        plain = self._read(reader, "drift", drift)
        if math.prod(plain.shape) != 1 and plain.shape != (self.dim,):
            raise InputError(
                f"drift has shape {plain.shape}, but must give 1 or dim = {self.dim} values per state."
            )
        plain = _reshaped(plain, (self.dim,))
        if potential is None:
            return plain
        force = self._cost("potential", self._read(reader, "potential", potential))
        if not callable(potential):
            force = Coefficient.of(gradient(-reader.read("potential", potential), reader.x), ())
        force = _reshaped(force, (self.dim,))
        if plain.is_zero:
            return force
        uses = plain.uses_state or force.uses_state, plain.uses_time or force.uses_time
        return Coefficient(_Sum(plain, force), (self.dim,), *uses)

    def _diffusion(self, given: Coefficient) -> Diffusion:
        if given.is_zero:
            raise InputError(
                "diffusion is 0, but the control acts through it. Give at least one entry above 0."
            )
        if math.prod(given.shape) == 1 or given.shape == (self.dim,):
            return Diffusion(_reshaped(given, (self.dim,)))
        if len(given.shape) != 2 or given.shape[0] != self.dim:
            raise InputError(
                f"diffusion has shape {given.shape}. Give a scalar, a flat list of dim = {self.dim} entries "
                f"for a diagonal, or {self.dim} rows of m columns."
            )
        return Diffusion(given)

    def _check_start(self) -> None:
        x = self.start[None].copy()
        fields = {"drift": self.drift, "diffusion": self.diffusion.entries, "running_cost": self.running_cost}
        for field, coefficient in fields.items():
            if not np.isfinite(coefficient(x, 0.0)).all():
                raise InputError(f"{field} is not finite at the start. Check its formula, or move start.")


class _AtTime:
    def __init__(self, coefficient: Coefficient, time: float) -> None:
        self.compact, self.time = coefficient.compact, time

    def __call__(self, x: Array, t: Any) -> Array:
        return self.compact(x, self.time)


class _Sum:
    def __init__(self, first: Coefficient, second: Coefficient) -> None:
        self.first, self.second = first, second

    def __call__(self, x: Array, t: Any) -> Array:
        return self.first.compact(x, t) + self.second.compact(x, t)


def _reshaped(coefficient: Coefficient, shape: tuple[int, ...]) -> Coefficient:
    return Coefficient(coefficient.compact, shape, coefficient.uses_state, coefficient.uses_time)


def _start(node: Node, dim: int) -> np.ndarray:
    if node.value is None or not np.isfinite(node.value).all():
        raise InputError("start must be finite numbers that depend on neither x nor t.")
    if node.size != 1 and node.shape != (dim,):
        raise InputError(f"start has shape {node.shape}. Give one number, or a list of dim = {dim}.")
    return np.broadcast_to(node.value.ravel(), dim).copy()


def _rotation(node: Node, dim: int) -> np.ndarray:
    matrix = node.value
    if (
        matrix is None
        or matrix.shape != (dim, dim)
        or not np.allclose(matrix.T @ matrix, np.eye(dim), atol=1e-9)
    ):
        raise InputError(f"rotation must be an orthogonal matrix of {dim} rows and columns, to nine digits.")
    return matrix
