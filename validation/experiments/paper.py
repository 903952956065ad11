"""The runs behind the poster's three figures, with the paper's settings: Adam at a constant rate, v = u."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hjb import neural
from hjb.problem import Problem

FIVE = ("log-variance", "relative-entropy", "cross-entropy", "variance", "moment")
DEFAULT = "hjb default"


@dataclass(frozen=True)
class Setting:
    """One panel's problem and training. `quick` is the iterations of a quick look, or 0 to skip it."""

    title: str
    problem: str
    dim: int
    network: Callable[[Problem, int], neural.Network]
    batch: int
    rate: float
    iterations: int
    quick: int
    labels: tuple[str, ...] = (*FIVE, DEFAULT)


@dataclass(frozen=True)
class Figure:
    caption: str
    settings: tuple[Setting, ...]


SLOW_Y0: dict[str, Callable[[float], float]] = {
    "moment from y₀ = 0": lambda value: 0.0,
    "moment from y₀ = 10": lambda value: 10.0,
    "moment from y₀ = −log Z": lambda value: value,
}
"""The first y₀, given V(x₀, 0), of the runs that learn it at the network's rate."""
FAST_Y0 = "moment from y₀ = 10, at its own rate"

_MLP, _DENSENET = neural.Network.paper_mlp, neural.Network.paper_densenet
_Y0_LABELS = ("log-variance", *SLOW_Y0, FAST_Y0, DEFAULT)
FIGURES = {
    "fig1": Figure(
        "Different convergence speeds of the losses; the independence of y₀ seems to be beneficial.",
        (
            Setting("ou-linear, d = 40", "ou-linear", 40, _DENSENET, 500, 0.001, 10_000, 60),
            Setting("ou-linear, d = 20", "ou-linear", 20, _MLP, 200, 0.001, 7_000, 300, _Y0_LABELS),
        ),
    ),
    "fig2": Figure(
        "One-dimensional double well: the instability of relative entropy close to u*.",
        tuple(
            Setting(f"double-well, batch {batch}", "double-well", 1, _MLP, batch, 0.05, 1_000, quick)
            for batch, quick in ((50, 0), (300, 250), (1000, 0))
        ),
    ),
    "fig3": Figure(
        "Only the log-variance loss can cope with a 10-dimensional metastable double well.",
        (Setting("double-well-10", "double-well-10", 10, _MLP, 500, 0.05, 20_000, 120),),
    ),
}


class SlowMoment:
    """The moment loss as the paper trains it: y₀ is one more parameter for Adam, at the network's rate."""

    def __init__(self, y0: float, rate: float) -> None:
        self.y0 = torch.tensor(y0, dtype=torch.float64)
        self.adam = torch.optim.Adam([self.y0], lr=rate)

    def __call__(self, paths: neural.Paths) -> Tensor:
        loss = neural.losses.moment(replace(paths, y0=float(self.y0)))
        self.y0.grad = 2 * (self.y0 + paths.log_weight.detach().mean())
        self.adam.step()
        return loss


def training_options(
    setting: Setting, label: str, problem: Problem, value: float, seed: int
) -> dict[str, Any]:
    """What `neural.train` is given for one curve, but for its length. `value` is V(x₀, 0)."""
    if label == DEFAULT:
        return {}
    options = {
        "loss": label,
        "control": setting.network(problem, seed),
        "optimizer": "adam",
        "lr": setting.rate,
        "batch": setting.batch,
        "constant_rate": True,
        "explore": False,
        "noise_scale": False,
    }
    if label in SLOW_Y0:
        return options | {"loss": SlowMoment(SLOW_Y0[label](value), setting.rate)}
    return options | {"loss": "moment", "y0": 10.0} if label == FAST_Y0 else options
