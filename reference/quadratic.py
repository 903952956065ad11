"""Recognise linear drift, additive noise and quadratic costs from their values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hjb.reference.block import Block

Cost = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Linear:
    """The coefficients at one time, in homogeneous coordinates ŷ = (y, 1), each of shape (k + 1, k + 1).

    The drift is `drift` @ ŷ, the noise has `covariance`, and f = ½ ŷᵀ `cost` ŷ.
    """

    drift: np.ndarray
    covariance: np.ndarray
    cost: np.ndarray

    @classmethod
    def fit(cls, block: Block, t: float) -> "Linear":
        dim, steps = block.dim, np.diag(block.scale)
        drift, covariance = np.zeros((2, dim + 1, dim + 1))
        drift[:dim, :dim] = (block.drift(steps, t) - block.drift(-steps, t)).T / (2 * block.scale)
        drift[:dim, dim] = block.drift(np.zeros((1, dim)), t)[0]
        covariance[:dim, :dim] = block.covariance(np.zeros((1, dim)), t)[0]
        return cls(
            drift,
            covariance,
            0 * drift if block.free else fit_form(partial(block.running_cost, t=t), block.scale),
        )


def fit_form(cost: Cost, scale: np.ndarray) -> np.ndarray:
    """The symmetric M for which ½ ŷᵀMŷ equals `cost`, if that is quadratic."""
    dim, steps = len(scale), np.diag(scale)
    middle, ahead, behind = cost(np.zeros((1, dim)))[0], cost(steps), cost(-steps)
    form = np.zeros((dim + 1, dim + 1))
    for i in range(1, dim):
        form[i, :i] = (cost(steps[i] + steps[:i]) - ahead[i] - ahead[:i] + middle) / (scale[i] * scale[:i])
    form[dim, :dim] = (ahead - behind) / (2 * scale)
    return form + form.T + np.diag(np.r_[(ahead - 2 * middle + behind) / scale**2, 2 * middle])


def homogeneous(y: np.ndarray) -> np.ndarray:
    return np.c_[y, np.ones(len(y))]


def form_at(form: np.ndarray, y: np.ndarray) -> np.ndarray:
    """½ ŷᵀMŷ for states (n, k)."""
    lifted = homogeneous(y)
    return 0.5 * np.einsum("ni,ni->n", lifted @ form, lifted)


def looks_quadratic(block: Block) -> bool:
    """A cheap first test: along a few lines, the drift's second differences and the costs' third vanish."""
    if not block.additive:
        return False
    ends = block.probes(8, farthest=3)
    drift, _, *costs = zip(
        *(block.coefficients(ends * step, 0.0) for step in (-0.9, -0.2, 0.5, 1.2)), strict=True
    )
    for values, order in ((drift, 2), (costs[0], 3), (costs[1], 3)):
        size = 100 * np.abs(values).max()
        if not (np.isfinite(size) and block.agree(np.diff(values, order, axis=0), np.zeros(1), size).all()):
            return False
    return True


def fits(block: Block, y: np.ndarray) -> bool:
    """Whether the fitted linear-quadratic model equals the block at states y, up to rounding."""
    # The fit's own rounding is that of values one `scale` from the start, and grows away from there.
    growth = 1 + np.abs(y / block.scale).sum(1)
    offset = 1 + np.abs(block.problem.start @ block.dual / block.scale).max() / 100
    reach = block.scale[None]

    def matches(form: np.ndarray, values: np.ndarray) -> bool:
        size = form_at(np.abs(form), reach) * growth**2 * offset / 100
        return bool(block.agree(form_at(form, y), values, size + form_at(np.abs(form), np.abs(y))).all())

    for t in block.times:
        model = Linear.fit(block, t)
        size = (homogeneous(reach) @ np.abs(model.drift[:-1].T)) * growth[:, None] * offset
        size += np.abs(block.dual).T @ np.abs(block.basis) @ size.max(0) * 1e-2
        if not block.agree(homogeneous(y) @ model.drift[:-1].T, block.drift(y, t), size).all():
            return False
        if not matches(model.cost, block.running_cost(y, t)):
            return False
    return matches(fit_form(block.terminal_cost, block.scale), block.terminal_cost(y))
