"""Find where optimal paths go, before any grid is laid, and refuse a problem that has no finite answer.

Scouts evolve towards the least action. The box holds every scout within `depth` of it.
"""

import math
from dataclasses import dataclass

import numpy as np

from hjb.errors import SolveError
from hjb.reference.block import Block
from hjb.reference.errors import infinite_z
from hjb.reference.faults import Texture, dynamics_texture, texture
from hjb.reference.grid import Box, Chart, lattice
from hjb.reference.scouts import ESCAPED, Scouts, Stepper, bursts
from hjb.reference.terminal import final_cost

LIKELY = 15.0
"""Paths within this action of the best are too common to ignore."""


@dataclass(frozen=True, eq=False)
class Survey:
    """A first `box`, near-optimal `paths` (times, n, k), and the largest `stiffness` and |u| along them.

    `effort` is the best path's ½∫|u|²dt. No path that matters ends where g is above `ceiling`.
    `dynamics` is the texture of b, σ and f in the box, and `end` that of g.
    """

    box: Box
    paths: np.ndarray
    stiffness: float
    control: float
    effort: float
    ceiling: float
    dynamics: Texture
    end: Texture


def survey(
    block: Block, chart: Chart, steps: int | None, tol: float, region: np.ndarray | None = None
) -> Survey:
    """Survey the SDE, or its chain of `steps` steps, for a box that loses far less than `tol` of Z."""
    dim = block.dim
    depth = max(-math.log(min(tol, 0.01)) + 6, (50, 16, 0)[dim - 1])
    rate = max(block.stiffness(np.zeros((1, dim)), t)[0] for t in block.times)
    legs = int(np.clip(block.horizon * rate / 1.5, 24 if dim == 1 else 48, 600))
    euler = steps is not None and steps <= 2 * legs
    troop, needed, free = _evolve(Stepper(block, chart, steps if steps and euler else legs, euler), depth)
    # Paths without control are covered too, as far as that is cheap, since controls are compared along them.
    allowed = needed + (2, 0.5, 0.25)[dim - 1] * np.ptp(needed, axis=0) * [[-1], [1]]
    edges = _union(needed, free).clip(*allowed)
    size = np.where(np.ptp(edges, axis=0) > 0, np.ptp(edges, axis=0), block.scale)
    edges = edges + (0.15, 0.08, 0.06)[dim - 1] * size * [[-1], [1]]

    speed, rate = np.zeros(dim), 0.0
    paths, action = troop.paths, troop.action
    likely = paths[:, : max(8, np.sum(action <= action[0] + 6))][:, :200]
    likely = likely[:, np.isfinite(likely).all((0, 2))]
    for n in np.linspace(0, len(paths) - 1, 4 if dim == 1 else 12).astype(int):
        t = block.horizon * n / (len(paths) - 1)
        speed = np.maximum(speed, np.abs(chart.dynamics(block, chart.inward(paths[n]), t)[0]).max(0))
        rate = max(rate, block.stiffness(likely[n, :32], t).max())
    best = troop.pushes[:, 0]
    control = np.abs(best).max() * math.sqrt(len(best) / block.horizon)
    box = Box(chart, edges, 2 * speed + 8 * size / block.horizon)
    box = box if region is None else _covering(box, block, region)
    ceiling = troop.final[action <= action[0] + depth].max() + 30 if dim == 1 or region is None else math.inf
    end = texture(lambda z: final_cost(block, chart, z)[:, None], block, box)
    return Survey(
        box, likely, rate, control, troop.effort[0], ceiling, dynamics_texture(block.line, box), end
    )


def _covering(box: Box, block: Block, region: np.ndarray) -> Box:
    """A box that also holds `region` (2, k), with room for the paths from there."""
    chart = box.chart
    wanted = chart.inward(np.clip(region, 0.999 * chart.floor, 0.999 * chart.ceiling))
    drift = chart.dynamics(block, lattice(list(np.linspace(wanted[0], wanted[1], 7).T)), 0.0)[0]
    edges = _union(box.edges, wanted + 0.4 * box.size * [[-1], [1]])
    return Box(chart, edges, np.maximum(box.speed, 2 * np.abs(drift).max(0)))


def _hull(chart: Chart, paths: np.ndarray) -> np.ndarray:
    z = chart.inward(paths.reshape(-1, paths.shape[2]))
    return np.array([np.nanmin(z, axis=0), np.nanmax(z, axis=0)])


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def _evolve(stepper: Stepper, depth: float) -> tuple[Scouts, np.ndarray, np.ndarray]:
    """Generations of scouts, until neither the least action nor the region near it changes much.

    Returns the best scouts in order, and hulls (2, k) of those that may matter and of those without control.
    """
    block, chart, legs = stepper.block, stepper.chart, stepper.legs
    random, dim, reach = np.random.default_rng(0), block.dim, math.sqrt(2 * depth)
    count, goals = 128 * dim, _goals(block, chart, 128 * dim**2)
    if not len(goals):  # g is finite on a small set at most
        goals = _goals(block, chart, 65_536)
    norms = np.r_[0, reach * np.linspace(0.02, 0.999, count) ** 0.5, np.geomspace(reach, 1e6, count // 2)]
    troop = stepper.travel(bursts(random, legs, dim, np.r_[norms, np.zeros(len(goals))]), goals)
    idle, free = troop.action[0], _hull(chart, troop.paths[:, troop.effort <= depth])
    _refuse(block, troop, idle, troop.action.min(), stepper.euler)
    leader = troop.action.argmin()
    gain = troop.action[leader] - np.nanmin(troop.running + troop.final)
    # On a line, the first scouts have already gone wherever so small a gain could lure a path.
    flooded = troop.only(np.array([leader]))
    if dim > 1 or not gain < depth / 3:
        flooded = stepper.flood(random, depth + (gain if gain < 200 else 200))
    troop, best, hull, calm = troop + flooded, np.inf, np.zeros((2, dim)), 0
    for generation in range(80):
        order = np.argsort(troop.action)
        least, before = troop.action[order[0]], hull
        if least < np.inf:
            good = order[troop.action[order] <= least + depth]
            hull = _hull(chart, troop.paths[:, good])
            settled = (np.abs(hull - before) <= 0.1 * np.ptp(hull, axis=0)).all()
            calm = calm + 1 if settled and best - least < depth / 10 else 0
            # Parents are the best scouts, and the good ones that went farthest along each axis.
            farthest = np.hstack([troop.paths[:, good].min(0), -troop.paths[:, good].max(0)]).argsort(0)[:4]
            order = np.r_[
                order[: max(16, np.sum(troop.action <= least + depth / 2))][:count], good[farthest.ravel()]
            ]
        elif generation > 8:
            raise SolveError(
                "Z is 0: no path was found on which the cost is finite. "
                "Check that terminal_cost is finite somewhere that the noise can reach, "
                "on more than a sliver."
            )
        troop, best = troop.only(order[: count + 8 * dim]), least
        if calm >= dim:
            break
        children = stepper.travel(_offspring(random, troop.pushes, 2 * count, reach), goals[:0])
        _refuse(block, children, idle, min(least, children.action.min()), stepper.euler)
        troop += children
    # The flood's routes are rough, and a rival to the best path must not be dropped for that.
    rivals = flooded.action - 0.25 * flooded.effort <= best + depth / 2
    hull = _union(hull, _hull(chart, flooded.paths[:, rivals])) if rivals.any() else hull
    return troop.only(np.argsort(troop.action)), hull, free


def _offspring(random: np.random.Generator, parents: np.ndarray, count: int, reach: float) -> np.ndarray:
    """Pushes (legs, count, k) that blend, stretch and disturb the first and the last of `parents`."""
    legs, many, dim = parents.shape
    rank = (many * random.random((3, count)) ** 2).astype(int)
    outlying = np.arange(count) % 4 == 1
    rank[0, outlying] = many - 1 - random.integers(min(many, 8 * dim), size=outlying.sum())
    blend = random.uniform(-0.7, 0.7, (count, 1)) * random.integers(0, 2, (count, 1)) * ~outlying[:, None]
    pushes = parents[:, rank[0]] + blend * (parents[:, rank[1]] - parents[:, rank[2]])
    pushes *= np.exp(random.standard_normal((count, 1)) * 10 ** random.uniform(-4, -0.5, (count, 1)))
    norms = reach * random.random(count) * np.where(outlying, 0.4, 1)
    norms[::4] *= np.geomspace(0.1, 3 + np.linalg.norm(parents[:, 0]) / reach, len(norms[::4]))
    return np.nan_to_num(pushes) + bursts(random, legs, dim, norms)


def _goals(block: Block, chart: Chart, each: int) -> np.ndarray:
    """End points worth a visit: in each shell around the start, the best of `each`. Each comes thrice."""
    shells = 32
    radius = np.r_[np.linspace(0, 12, 13), np.geomspace(14, 1e4, 18), 1e5, 1e6]
    random = np.random.default_rng(1)
    direction = random.standard_normal((shells, each, block.dim))
    length = radius[:-1, None] + np.diff(radius)[:, None] * random.random((shells, each))
    y = direction * (length / np.linalg.norm(direction, axis=2))[:, :, None] * block.scale
    y = np.clip(y, 0.999 * chart.floor, 0.999 * chart.ceiling)
    cost = block.terminal_cost(y.reshape(-1, block.dim)).reshape(shells, each)
    cost = np.where(np.isnan(cost), np.inf, cost + length**2 / 2)
    return np.repeat(y[np.arange(shells), cost.argmin(1)][cost.min(1) < np.inf], 3, axis=0)


def _refuse(block: Block, scouts: Scouts, idle: float, best: float, euler: bool) -> None:
    """Raise if likely paths explode or meet NaN, or if ever farther ones gain more than they cost."""
    escaped = (np.abs(scouts.paths) > ESCAPED).any((0, 2))
    spent = 0.5 * np.nancumsum(np.square(scouts.pushes).sum(2), axis=0)
    # An Euler chain with a steep drift always explodes on some rare paths, at no harm to Z.
    if (escaped & (scouts.effort < (1 if euler else LIKELY))).any():
        remedy = (
            "Use more steps, or check the drift's sign."
            if euler
            else "Check its sign, or shorten the horizon."
        )
        raise SolveError(f"The drift explodes: paths run off to infinity before the horizon. {remedy}")
    leader = scouts.action.argmin()
    rarity = LIKELY + (scouts.effort[leader] if scouts.action[leader] <= best + 1 < np.inf else 0)
    for path in np.flatnonzero(np.isnan(scouts.running + scouts.final + scouts.paths[-1].sum(1)) & ~escaped):
        last = np.isfinite(scouts.paths[:, path]).all(1).sum() - 1
        if spent[min(last, len(spent) - 1), path] < rarity:
            _name_nan(block, scouts.paths[: last + 1, path])
    action = np.where(escaped, np.inf, scouts.action)
    if not min(best, idle) < 1e8:
        return
    if (action == -np.inf).any():
        path = np.where(action == -np.inf, scouts.effort, np.inf).argmin()
        raise infinite_z(
            f"the cost is -inf on a path that ends at {block.describe(scouts.paths[-1, path])}. "
            "If that is only an overflow of exp, write the cost with logsumexp"
        )
    if ((scouts.effort > 1e9) & (action <= min(best, idle) + LIKELY)).any():
        raise infinite_z("the cost falls faster on far paths than their probability does")


def _name_nan(block: Block, path: np.ndarray) -> None:
    """Raise for the first coefficient that is NaN on `path` (states, k)."""
    names = "drift", "diffusion", "running_cost", "terminal_cost"
    for n, y in enumerate(path):
        t = block.horizon * n / max(len(path) - 1, 1)
        values = block.coefficients(y[None], t)[: 4 if n == len(path) - 1 else 3]
        for name, value in zip(names, values, strict=False):
            if np.isnan(value).any():
                raise SolveError(
                    f"{name} is NaN at {block.describe(y)}, where paths go. "
                    "Define it there, for instance with maximum(x, 0) inside sqrt or log."
                )
