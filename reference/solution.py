"""The result of `reference.solve`."""

import math
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hjb.errors import InputError
from hjb.problem import Problem
from hjb.reference import export
from hjb.reference.errors import OutsideWarning
from hjb.reference.part import Part, typical

Outside = Literal["nan", "nearest"]

TRUSTED = 0.05
"""A state is in the solved region if each block's V there errs by less than this, or ten times `error`."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A solved `part` that serves `copies` blocks, whose coordinates are (x − x₀) @ `dual`, side by side."""

    part: Part
    dual: np.ndarray
    copies: int

    @property
    def dim(self) -> int:
        return self.dual.shape[1] // self.copies


@dataclass(frozen=True, eq=False)
class Solution:
    """Ground truth for a problem, or for its Euler chain of `steps` steps.

    `error` bounds the absolute error of `log_z` = −V(x₀, 0). The fields take states x of shape (n, dim) and
    one time t. A chain's fields are those of the step that contains t. Outside the solved region they are
    NaN, with an `OutsideWarning`, unless `outside="nearest"` asks in silence for the nearest solved state's.
    """

    log_z: float
    error: float
    method: str
    seconds: float
    steps: int | None
    tol: float
    problem: Problem = field(repr=False)
    pieces: tuple[Piece, ...] = field(repr=False)
    shortfall: str = field(default="", repr=False)
    """Why `tol` was missed, if it was."""

    @property
    def converged(self) -> bool:
        """Whether `error` is within `tol`. It can be False only when no tolerance was asked for."""
        return self.error <= self.tol

    def __str__(self) -> str:
        digits = int(np.clip(1 - math.floor(math.log10(self.error)), 1, 14))
        what = f"chain of {self.steps} steps" if self.steps else "continuous time"
        return f"log Z = {self.log_z:.{digits}f} ± {self.error:.1e} ({what}; {self.method})"

    def summary(self) -> dict[str, Any]:
        names = "log_z", "error", "method", "seconds", "steps", "tol", "converged"
        return {"problem": self.problem.name} | {name: getattr(self, name) for name in names}

    def save(self, out: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Write `reference.npz` and `reference.png` in a folder, and return their paths."""
        return export.save(self, out)

    def value(self, x: Any, t: float, *, outside: Outside = "nan") -> np.ndarray:
        """V(x, t), of shape (n,)."""
        x, t = self._arguments(x, t)
        if t == self.problem.horizon:
            return np.array(self.problem.terminal_cost(x))
        values = sum(each.sum(1) for _, each in self._each(lambda part: part.value, x, t))
        return self._flagged(np.asarray(values), x, t, outside)

    def control(self, x: Any, t: float, *, outside: Outside = "nan") -> np.ndarray:
        """u*(x, t), of shape (n, m): −σᵀ∇V, or for a chain the mean of ΔW/Δt on optimal paths."""
        x, t = self._arguments(x, t)
        slope = sum(np.dot(each, piece.dual.T) for piece, each in self._each(lambda part: part.slope, x, t))
        diffusion = self.problem.diffusion
        entries = diffusion.entries(x if diffusion.uses_state else x[:1], t)
        if diffusion.is_diagonal:
            control = -entries * slope
        else:
            control = -slope @ entries[0] if len(entries) == 1 else -np.einsum("ni,nim->nm", slope, entries)
        return self._flagged(control, x, t, outside)

    def value_error(self, x: Any, t: float) -> np.ndarray:
        """An estimate of the error of V(x, t), of shape (n,). It is inf off the grid."""
        errors = self._each(lambda part: part.value_error, *self._arguments(x, t))
        return np.sum([each.sum(1) for _, each in errors], axis=0)

    def covers(self, x: Any, t: float) -> np.ndarray:
        """Whether each state is in the solved region at time t: on the grid, and resolved there."""
        errors = self._each(lambda part: part.value_error, *self._arguments(x, t))
        return np.all([(each <= max(TRUSTED, 10 * self.error)).all(1) for _, each in errors], axis=0)

    @cached_property
    def field_error(self) -> float:
        """The root mean square of `value_error` where optimal paths go, over t < T."""
        total = 0.0
        for piece in self.pieces:
            paths = piece.part.paths
            legs = len(paths) - 1
            with np.errstate(all="ignore"):
                errors = [
                    piece.part.value_error(paths[n], self._time(self.problem.horizon * n / legs))
                    for n in range(0, legs, 1 + legs // 32)
                ]
            total += piece.copies * math.sqrt(np.mean(np.square(errors)))
        return total

    def states_at(self, t: float, count: int = 128) -> np.ndarray:
        """States (count, dim) that are typical of optimal paths near time t. They are not exact samples."""
        share = self._arguments(self.problem.start, t)[1] / self.problem.horizon
        return self._states(np.full(count, share))

    @cached_property
    def extent(self) -> np.ndarray:
        """Corners (2, dim) of a box around the states where optimal paths go."""
        x = self._states(np.linspace(0, 1, 2048))
        size = np.ptp(x, axis=0)
        return np.array([x.min(0), x.max(0)]) + np.where(size > 0, 0.1 * size, 1) * [[-1], [1]]

    def _states(self, shares: np.ndarray) -> np.ndarray:
        """One typical state for each share of the horizon."""
        y = np.hstack(
            [typical(piece.part, shares, piece.copies).reshape(len(shares), -1) for piece in self.pieces]
        )
        return self.problem.start + np.linalg.solve(np.hstack([piece.dual for piece in self.pieces]).T, y.T).T

    def _each(
        self, pick: Callable[[Part], Any], x: np.ndarray, t: float
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        """A field of every piece, as (n, copies) or (n, copies · k)."""
        for piece in self.pieces:
            with np.errstate(all="ignore"):
                y = np.dot(x - self.problem.start, piece.dual).reshape(-1, piece.dim)
                values = pick(piece.part)(y, t)
            yield piece, values.reshape(len(x), piece.copies * math.prod(values.shape[1:]))

    def _flagged(self, values: np.ndarray, x: np.ndarray, t: float, outside: str) -> np.ndarray:
        if outside not in ("nan", "nearest"):
            raise InputError(f'outside must be "nan" or "nearest", but is {outside!r}.')
        if outside == "nan" and (lost := ~self.covers(x, t)).any():
            warnings.warn(
                f"{lost.sum()} of {len(x)} states lie outside the solved region at t = {t:g}, and give NaN. "
                "Test states with covers(x, t), or solve again with region=(low, high).",
                OutsideWarning,
                stacklevel=3,
            )
            values[lost] = np.nan
        return values

    def _arguments(self, x: Any, t: float) -> tuple[np.ndarray, float]:
        dim, horizon = self.problem.dim, self.problem.horizon
        states = np.asarray(x, dtype=float)
        if states.ndim < 2 and (dim == 1 or states.shape == (dim,)):
            states = states.reshape(-1, dim)
        if states.ndim != 2 or states.shape[1] != dim:
            raise InputError(f"x has shape {states.shape}, but must have shape (n, {dim}).")
        if np.ndim(t) or not -1e-6 <= float(t) / horizon <= 1 + 1e-6:
            raise InputError(f"t must be one number from 0 to the horizon, {horizon:g}, but is {t!r}.")
        return states, self._time(float(t))

    def _time(self, t: float) -> float:
        horizon = self.problem.horizon
        if self.steps:
            n = math.floor(t / horizon * self.steps + 1e-3)
            t = horizon if n >= self.steps else n * horizon / self.steps
        return min(max(t, 0.0), horizon)
