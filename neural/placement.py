"""Builds the built-in network for a problem: its size, its scaling and its first weights."""

import math
from typing import Any

import numpy as np
import torch

from hjb.neural.architecture import Architecture
from hjb.neural.directions import Directions, directions_of
from hjb.neural.network import Network
from hjb.problem import Problem

WIDEST = 160

_USUAL_WIDTH = 48
_UNITS_PER_DIRECTION = 5


def architecture_for(
    problem: Problem, width: int | None, noise_scale: bool, directions: float = 1.0
) -> Architecture:
    """Without a `width`, wide enough for this many directions in which the problem is not linear."""
    least = 32 if problem.dim == 1 else _USUAL_WIDTH
    first = min(WIDEST, max(least, 16 * round(_UNITS_PER_DIRECTION * directions / 16)))
    widths = (width, width) if width else (first, max(least, first // 32 * 16))
    timed = any(c.uses_time for c in (problem.drift, problem.diffusion, problem.running_cost))
    shape = problem.dim, problem.noise_dim, problem.horizon, widths
    return Architecture(*shape, waves=11 if timed else 3, noise_scale=noise_scale)


def network_for(
    problem: Problem,
    final_states: np.ndarray,
    *,
    width: int | None,
    noise_scale: bool,
    seed: int,
    spread: Any = 0,
) -> Network:
    """A network that gives u = 0, set up for paths from the start, give or take `spread`, to `final_states`."""
    final = _surviving(final_states)
    directions = directions_of(problem, final)
    network = Network(architecture_for(problem, width, noise_scale, directions.count), seed)
    scale_to(network, problem, final, spread)
    _align(network, directions, seed)
    return network


def _surviving(final_states: np.ndarray) -> np.ndarray:
    """The ends of the paths that did not blow up."""
    return final_states[(np.abs(final_states) < 1e100).all(1)]


def rate_share(network: Any) -> float:
    """A network that was widened for many directions has more to fit from the same batch, and takes smaller steps."""
    return min(1.0, max(0.3, (_USUAL_WIDTH / network.architecture.widths[0]) ** 2))


def scale_to(network: Network, problem: Problem, final_states: np.ndarray, spread: Any = 0) -> None:
    final = _surviving(final_states)
    low, middle, high = np.quantile(final if len(final) else problem.start[None], [0.16, 0.5, 0.84], axis=0)
    scale = np.hypot(np.hypot(0.4 * (high - low), 0.3 * (middle - problem.start)), spread)
    scale = np.where(scale > 0, scale, 1.0)
    network.centre.copy_(torch.from_numpy((middle + problem.start) / 2))
    network.scale.copy_(torch.from_numpy(scale))
    network.amplitude.fill_(problem.horizon**-0.5)
    sigma = np.abs(problem.diffusion.entries(problem.start[None], 0.0)[0])
    if sigma.ndim == 2:
        network.partner.copy_(torch.from_numpy((sigma / scale[:, None]).argmax(0)))


def _owners(bends: np.ndarray, units: int) -> np.ndarray:
    """A direction for each unit, in proportion to the bends."""
    edges = np.cumsum(bends + 0.02 * bends.mean() + 1e-9)
    return np.searchsorted(edges, (np.arange(units) + 0.5) / units * edges[-1])


@torch.no_grad()
def _align(network: Network, directions: Directions, seed: int) -> None:
    """Give each direction its own units in both hidden layers, mixed with the others as far as they are coupled."""
    shape, random = network.architecture, np.random.default_rng([seed, 1])
    first, second = (_owners(directions.bends, width) for width in shape.widths)
    mixing = 0.1 + 0.7 * directions.coupling
    if directions.axes is None:
        own = np.equal.outer(np.arange(shape.dim), first) * 1.0
    else:
        own = directions.axes[:, first] * network.scale.numpy()[:, None]
        own /= np.linalg.norm(own, axis=0)
    inputs = mixing * random.standard_normal((shape.dim + 1, len(first))) / math.sqrt(shape.dim + 1)
    inputs[:-1] += 0.7 * own
    if directions.bends.any() and directions.coupling > 0.5 and shape.dim > 4:
        # Many coupled coordinates often act through the state's size.
        inputs[:-1, ::4], inputs[-1, ::4] = 0, 0.7
    kin = np.equal.outer(first, second)
    sizes = np.where(kin, 0.7 / np.sqrt(kin.sum(0).clip(1)), mixing / math.sqrt(len(first)))
    network.matrix("state", "first").copy_(torch.from_numpy(inputs / math.hypot(1, mixing)))
    network.matrix("first", "second").copy_(torch.from_numpy(sizes * random.standard_normal(kin.shape)))
