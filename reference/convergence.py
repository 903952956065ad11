"""From a scheme's answers at growing refinements to one answer and a bound on its error."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hjb.reference.interpolation import lagrange

WINDOWS = (1, 3, 6)
"""How many of the finest levels an extrapolation may use."""


def refinement(level: int, *, erratic: bool) -> float:
    """1, 1.5, 2, 3, 4, 6, …: a ladder whose rungs are cheaper than doublings.

    Those grids share nodes, and an `erratic` error could stay the same on several. Its rungs share none.
    """
    return 1.43**level if erratic else 2 ** (level // 2) * (1.5 if level % 2 else 1.0)


@dataclass(frozen=True, eq=False)
class Estimate:
    """`weights` combine the levels into `log_z`, and `previous` into the estimate before it."""

    log_z: float
    error: float
    weights: np.ndarray
    previous: np.ndarray


def estimate(
    refinements: list[float], answers: list[float], series: float | None, *, erratic: bool
) -> Estimate:
    """The best estimate from three levels or more. `series` is p if the error is a series in refinement⁻ᵖ.

    The error is `erratic` if it depends on where a fault falls between the nodes.
    """
    found = []
    sizes = tuple(each ** -(series or 1.0) for each in refinements)
    for window in (1,) if not series else (1, 2) if erratic else WINDOWS:
        weights = _weights(sizes, window)
        limits = weights @ (np.array(answers) - answers[-1])
        changes = np.abs(np.diff(limits))
        error = max(tail(changes), 2 * changes[-3:].max(), changes[0] / 2) if erratic else tail(changes[-3:])
        if series:  # changes also shrink where the error turns round, but then the next order disagrees
            further = [_weights(sizes, each)[-1] for each in {window + 1, max(window + 1, 3)}]
            gap = np.abs(np.array(further) @ (np.array(answers) - answers[-1]) - limits[-1]).max()
            # Rungs are closer together in a series of first order, so its changes understate more.
            error = max(error, 1.5 * gap) * (1.4 if series < 2 else 1)
        found.append(Estimate(answers[-1] + limits[-1], error, weights[-1], weights[-2]))
    return min(found, key=lambda each: each.error)


def tail(changes: np.ndarray) -> float:
    """A bound on all further changes of a sequence, from its last few.

    One small change may be luck. Only changes that have shrunk fast twice running are taken at their word.
    """
    shrunk = (changes[1:] <= 0.4 * changes[:-1])[-2:]
    if (np.diff(changes[-3:]) > 0).all():  # the grids have only begun to see something
        return float(30 * changes[-1])
    if not shrunk[-1]:
        # Rungs two apart are a factor of two apart, whichever they are. Slow shrinking leaves a long tail.
        ratio = min(changes[-1] / changes[-3], 0.9) if len(changes) > 2 and changes[-3] else 0.5
        return float(max(4, 3 * ratio / (1 - ratio) if ratio < 0.9 else 8) * changes[-2:].max())
    return float(max(1.5 * changes[-1], changes[-2] / (2 if len(shrunk) > 1 and shrunk.all() else 1)))


@lru_cache(maxsize=512)
def _weights(sizes: tuple[float, ...], window: int) -> np.ndarray:
    """For each of the last five levels, weights that extrapolate it and those before it to size 0."""
    weights = np.zeros((len(sizes), len(sizes)))
    for end, row in enumerate(weights, 1):
        begin = max(0, end - window)
        row[begin:end] = lagrange(-np.array(sizes[begin:end]), np.zeros(1), window)[1][0]
    return weights[-5:]
