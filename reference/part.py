"""What the solution of one block offers, however it was found."""

from typing import Protocol

import numpy as np


class Part(Protocol):
    """All states y are in the block's coordinates, of shape (n, k)."""

    @property
    def log_z(self) -> float: ...

    @property
    def error(self) -> float: ...

    @property
    def method(self) -> str: ...

    @property
    def paths(self) -> np.ndarray:
        """States (times, n, k) where optimal paths go, at equal steps from 0 to T."""

    def value(self, y: np.ndarray, t: float) -> np.ndarray:
        """V, of shape (n,)."""

    def slope(self, y: np.ndarray, t: float) -> np.ndarray:
        """p (n, k), such that u* = −σᵀp. For an SDE it is ∇V."""

    def value_error(self, y: np.ndarray, t: float) -> np.ndarray:
        """An estimate of V's error, of shape (n,). It is inf outside the solved region."""


def typical(part: Part, shares: np.ndarray, copies: int) -> np.ndarray:
    """States (n, copies, k) from the part's paths, at `shares` (n,) of the horizon."""
    legs, count = len(part.paths) - 1, part.paths.shape[1]
    which = np.random.default_rng(copies).integers(count, size=(len(shares), copies))
    return part.paths[(legs * shares).round().astype(int)[:, None], which]
