"""The control problem.

    dX = (b + σu) dt + σ dW,   X₀ = x₀,      J(u) = E[ ∫₀ᵀ (f + ½|u|²) dt + g(X_T) ] → min.

Its value is V(x₀, 0) = −log Z, with Z = E[exp(−∫f dt − g)] over the paths without control.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hjb import terms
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
        log_density: log ρ, in place of `terminal_cost`. Optimal paths then end in ρ/Z, with Z = ∫ρ.
            `horizon` defaults to 1 and `start` to 0.
        temperature: The noise level λ. See `hjb.terms`.
        control_weight: R in the cost ½aᵀRa of an action a: a number, a diagonal or a matrix.
        steps: Euler steps for training. Chosen from the problem's stiffness when absent.
        parameters: Numbers, vectors, matrices and named formulas that the formulas may use.
        rotation: An orthogonal Q such that the problem may fall into blocks in y = Qᵀx. A hint for references.
        name: What reports call the problem.
    """

    def __init__(
        self,
        *,
        dim: int,
        horizon: float | None = None,
        start: Any = None,
        terminal_cost: Any = None,
        drift: Any = 0,
        potential: Any = None,
        diffusion: Any = 1,
        running_cost: Any = 0,
        log_density: Any = None,
        temperature: Any = None,
        control_weight: Any = None,
        steps: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        rotation: Any = None,
        name: str = "problem",
    ) -> None:
        self.definition: dict[str, Any] = {key: value for key, value in locals().items() if key != "self"}
        self.name = str(name)
        if log_density is not None:
            horizon, start = 1.0 if horizon is None else horizon, 0.0 if start is None else start
        _check_keys(self.definition | {"horizon": horizon, "start": start})
        self.dim = whole_number("dim", dim, 1, MAX_DIM)
        self.horizon = positive_number("horizon", horizon)
        self.steps = None if steps is None else whole_number("steps", steps, 1, MAX_STEPS)
        if not isinstance(parameters, Mapping | None):
            raise InputError("parameters must be a table of names and values, as in [parameters] kappa = 5.")
        self.parameters = dict(parameters or {})
        reader = Reader(self.dim, self.horizon, self.parameters)
        self.x, self.t = reader.x, reader.t  # the variables of its formulas
        self.start = _start(reader.read("start", start), self.dim)
        self.rotation = None if rotation is None else _rotation(reader.read("rotation", rotation), self.dim)
        self.drift = self._drift(reader, drift, potential)
        self.diffusion = self._diffusion(self._read(reader, "diffusion", diffusion))
        self.running_cost = self._cost("running_cost", self._read(reader, "running_cost", running_cost))
        self.noise_dim = self.diffusion.entries.shape[-1]
        self.terminal_cost = self._terminal_cost(reader, terminal_cost, log_density)
        self.units: terms.Units | None = None
        if temperature is not None or control_weight is not None:
            level = reader.read("temperature", 1 if temperature is None else temperature)
            weight = reader.read("control_weight", 1 if control_weight is None else control_weight)
            self.units = terms.Units.of(level, weight, self.noise_dim)
            self.diffusion = self.units.diffusion(self.diffusion)
            self.running_cost = self.units.cost(self.running_cost)
            self.terminal_cost = self.units.cost(self.terminal_cost)
        self._check_start()

    @property
    def has_exact_chain(self) -> bool:
        """Whether every Euler chain has the SDE's Z and law of X_T, as for Brownian motion with a terminal cost."""
        coefficients = self.drift, self.diffusion.entries, self.running_cost
        return not any(c.uses_state or c.uses_time for c in coefficients)

    def in_own_terms(self, log_z: float, error: float) -> dict[str, tuple[float, float]]:
        """What log Z ± `error` means for a problem with `log_density`, `temperature` or `control_weight`."""
        if self.units is not None:
            return {"optimal_cost": (-self.units.temperature * log_z, self.units.temperature * error)}
        return {} if self.definition["log_density"] is None else {"log_normaliser": (log_z, error)}

    def action(self, u: Array) -> Array:
        """The actions a (paths, m), in the units of `control_weight`, for the values `u` of a control."""
        return u if self.units is None else terms.apply(self.units.matrix, u)

    def from_action(self, a: Array) -> Array:
        """The inverse of `action`, for a policy that is written in your own units."""
        return a if self.units is None else terms.apply(np.linalg.inv(self.units.matrix), a)

    def replace(self, **changes: Any) -> "Problem":
        """The same problem with some keywords changed."""
        return Problem(**self.definition | changes)

    def __repr__(self) -> str:
        return f"Problem({self.name!r}, dim={self.dim}, horizon={self.horizon:g})"

    def _read(self, reader: Reader, field: str, value: Any) -> Coefficient:
        if isinstance(value, Coefficient | Diffusion) and field != "potential":
            # Another problem's formula has variables of its own, so here it counts as a function.
            given = value.entries if isinstance(value, Diffusion) else value
            return replace(given, compact=partial(given.compact))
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

    def _terminal_cost(self, reader: Reader, terminal_cost: Any, log_density: Any) -> Coefficient:
        if log_density is None:
            cost = self._cost("terminal_cost", self._read(reader, "terminal_cost", terminal_cost))
        elif self.drift.is_zero and self.running_cost.is_zero:
            density = self._cost("log_density", self._read(reader, "log_density", log_density))
            cost = terms.density_cost(density, reader.x, self.start, self.diffusion, self.horizon)
        else:
            raise InputError(
                "log_density cannot go with a drift, a potential or a running_cost. Leave them out."
            )
        if not cost.uses_time:
            return cost
        return Coefficient(lambda x, t: cost.compact(x, self.horizon), (), cost.uses_state, uses_time=False)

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
        return force if plain.is_zero else plain + force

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


def check_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        kind = type(problem).__name__
        raise InputError(f"problem is a {kind}. Make one with hjb.Problem or hjb.load_problem.")


def _check_keys(given: dict[str, Any]) -> None:
    sampling = given["log_density"] is not None
    for key in ("horizon", "start") if sampling else ("horizon", "start", "terminal_cost"):
        if given[key] is None:
            raise InputError(f"{key} is missing. Add {key} = ...")
    for key in ("terminal_cost", "temperature", "control_weight") if sampling else ():
        if given[key] is not None:
            raise InputError(f"log_density cannot go with {key}. Leave one of them out.")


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
