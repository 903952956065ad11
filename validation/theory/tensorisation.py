"""Proposition 8, on M copies of one Gaussian step: Pᵘ = N(0, I), Q = N(m, I), and s² = |m|² grows like M.

The sampler scores the paths of a quadrature grid. Their moments give each estimator's relative error exactly,
where sampling could not: the variance loss has a kurtosis of exp(4s²).
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from hjb import neural
from hjb.problem import Problem
from hjb.validation.checks import Check, Claim
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate
from hjb.validation.theory.probe import Probe, parameters
from hjb.validation.theory.short_chain import hermite_grid

GROWTH = Claim(
    "proposition-8",
    "Over M independent copies, the relative error of the log-variance, "
    "relative entropy and moment estimators "
    "stays bounded, while that of cross-entropy and variance grows exponentially.",
    "largest relative difference from the closed forms",
)

BATCH = 100
_SHIFT = 0.5
_COPIES = 1, 2, 4, 8, 16
_ORDER = 96


def _of_variance(kurtosis: float) -> float:
    return (kurtosis - (BATCH - 3) / (BATCH - 1)) / BATCH


CLOSED_FORMS: dict[str, Callable[[float], float]] = {
    "log-variance": lambda s2: 2 / (BATCH - 1),
    "relative entropy": lambda s2: 4 / (BATCH * s2),
    "moment": lambda s2: (2 + s2) / (1 + s2 / 4) ** 2 / BATCH,
    "cross-entropy": lambda s2: (math.exp(s2) * (9 + 4 / s2) - 1) / BATCH,
    "variance": lambda s2: _of_variance(math.exp(4 * s2) + 2 * math.exp(3 * s2) + 3 * math.exp(2 * s2) - 3),
}
"""The squared relative error of each loss's estimate from a batch, given s²."""


def check_tensorisation() -> list[Check]:
    found = np.array([_squared_errors(copies) for copies in _COPIES]).T
    expected = np.array([[form(copies * _SHIFT**2) for copies in _COPIES] for form in CLOSED_FORMS.values()])
    series = [
        Series(name, _COPIES, expected[row] ** 0.5, "line", row) for row, name in enumerate(CLOSED_FORMS)
    ]
    series += [Series("", _COPIES, errors**0.5, "dots", row) for row, errors in enumerate(found)]
    panel = Panel("Closed forms (lines) and quadrature (dots)", "copies M", "relative error", series, "xy")
    evidence = f"Gaussian chain of one step, batches of {BATCH}, {_ORDER} quadrature nodes; closed forms"
    return [GROWTH.judge(Estimate.around(np.abs(found / expected - 1).max()), 1e-6, evidence, [panel])]


@torch.no_grad()
def _squared_errors(copies: int) -> list[float]:
    # g moves the mean to 2m and u moves it to m, so both the cost and the control enter the weight.
    problem = Problem(dim=copies, horizon=1, start=0, terminal_cost=f"{-2 * _SHIFT}*sum(x)")
    direction = np.full(copies, copies**-0.5)
    u = Probe(problem, direction, parameters(_SHIFT * copies**0.5, 0, 0))
    nodes, weights = hermite_grid(_ORDER, 1)  # the weight depends on the noise along m alone
    paths = neural.simulate(problem, u, noise=nodes[:, :, None] * torch.tensor(direction))
    log_ratio = paths.log_weight - 2 * _SHIFT**2 * copies  # minus log Z

    def central(values: torch.Tensor, power: int) -> float:
        return float(weights @ (values - weights @ values) ** power)

    def of_mean(values: torch.Tensor) -> float:
        return central(values, 2) / float(weights @ values) ** 2 / BATCH

    def of_variance(values: torch.Tensor) -> float:
        return _of_variance(central(values, 4) / central(values, 2) ** 2)

    ratio = log_ratio.exp()
    return [
        of_variance(log_ratio),
        of_mean(-log_ratio),
        of_mean(log_ratio**2),
        of_mean(ratio * log_ratio),
        of_variance(ratio),
    ]
