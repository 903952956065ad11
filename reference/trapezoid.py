"""The chain in one dimension, by the trapezoid rule on log ψ, which no tail can underflow."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hjb.kernels import kernel
from hjb.reference.chain import Quadrature, Step
from hjb.reference.grid import Box, Grid
from hjb.reference.interpolation import in_shares
from hjb.reference.terminal import final_cost, masses

NEGLIGIBLE = 34.0


class Trapezoid(Quadrature):
    name = "quadrature"
    monotone = logarithmic = True
    order = 6
    """That of the interpolation between nodes. At them, the error falls faster than any power."""

    @property
    def integrates_end(self) -> bool:
        return self.accuracy is not None

    @cached_property
    def _step_width(self) -> float:
        """The least σ√Δt in the chart along likely paths, short of the places where noise vanishes."""
        assert self.steps is not None
        chart, block = self.survey.box.chart, self.block
        z = chart.inward(self.survey.paths[:, :16].reshape(-1, 1))
        variance = np.concatenate([chart.dynamics(block, z, t)[1].ravel() for t in block.times])
        return math.sqrt(max(variance.min(), variance.mean() / 64) * block.horizon / self.steps)

    def spacing(self, box: Box, refinement: float) -> np.ndarray:
        return np.minimum(super().spacing(box, refinement), 0.9 * self._step_width / refinement)

    def work(self, grid: Grid, refinement: float) -> float:
        assert self.steps is not None
        band = min(grid.size, 20 * self._step_width / grid.spacing.item())
        return self.steps * (7e-5 + 1e-8 * (band + 10 + self.survey.effort**0.4) * grid.size)

    def sweep(self, grid: Grid, steps: int, refinement: float) -> Iterator[Step]:
        chart = grid.box.chart
        value = final_cost(self.block, chart, grid.nodes)
        yield Step(value)
        y = grid.states[:, 0]
        cell = grid.spacing * chart.stretch(grid.nodes)[:, 0] * np.ones(grid.size)
        nodes, terms = (y, np.log(cell) - value) if self.accuracy is None else self.rough_end(grid)
        for mean, covariance, cost in self.moves(grid, steps):
            # A step narrower than a cell would miss the nodes. Widening it errs less on each finer grid.
            width = np.maximum(np.sqrt(covariance[:, 0, 0]), 0.7 * cell)
            result = average(nodes, terms, mean[:, 0], width)
            value = cost + result[:, 0]
            yield Step(value, result[:, 1].copy)
            nodes, terms = y, np.log(cell) - value

    def rough_end(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Ascending states and log weights for the measure e^{−g} dy."""
        assert self.accuracy is not None
        batches = [
            (np.zeros(1), np.full(1, -np.inf)),
            *masses(self.block, grid, self.accuracy, self.survey.ceiling),
        ]
        z, terms = (
            np.concatenate([each.ravel() for each in column]) for column in zip(*batches, strict=True)
        )
        kept = (terms > -np.inf) | (np.arange(len(z)) == 0)
        z, terms = z[kept, None], terms[kept]
        chart, order = grid.box.chart, np.argsort(z[:, 0])
        return chart.outward(z)[order, 0], (terms + np.log(chart.stretch(z)[:, 0]))[order]


def average(nodes: np.ndarray, terms: np.ndarray, mean: np.ndarray, width: np.ndarray) -> np.ndarray:
    """W = −log Σⱼ exp(termsⱼ) N(nodesⱼ; mean, width²) and ∂W/∂mean, as (n, 2)."""
    level = np.r_[terms, np.full(2 ** math.ceil(math.log2(len(terms) + 1)) - len(terms), -np.inf)]
    levels = [level]
    while len(level) > 1:
        levels.append(level := np.maximum(level[::2], level[1::2]))
    tree, result = np.concatenate([level, *levels[::-1]]), np.empty((len(mean), 2))
    in_shares(lambda a, b: _average(nodes, tree, mean[a:b], width[a:b], result[a:b]), len(mean), 300)
    return result


@kernel(fastmath={"contract", "arcp"})
def _average(
    nodes: np.ndarray, tree: np.ndarray, mean: np.ndarray, width: np.ndarray, result: np.ndarray
) -> None:
    """No fixed band is wide enough for every tail, so this searches all nodes, by branch and bound.

    `tree` is a binary heap of maxima whose leaves are the terms. A branch is skipped if its largest term,
    at its nearest node, would be negligible.
    """
    leaves, last, peak = len(tree) // 2, len(nodes) - 1, 0
    for i in range(len(mean)):
        z = (nodes[peak] - mean[i]) / width[i]
        top, total, moment = max(tree[leaves + peak] - z * z / 2, -1e300), 0.0, 0.0
        branch, span = 1, leaves
        while True:
            first = branch * span - leaves
            end = min(first + span - 1, last)
            z = max(nodes[min(first, last)] - mean[i], mean[i] - nodes[end], 0.0) / width[i]
            if tree[branch] - z * z / 2 > top - NEGLIGIBLE:
                if span > 16:
                    branch, span = 2 * branch, span // 2
                    continue
                for j in range(first, end + 1):
                    z = (nodes[j] - mean[i]) / width[i]
                    term = tree[leaves + j] - z * z / 2
                    if term > top:
                        shrink = math.exp(top - term) if term < top + NEGLIGIBLE else 0.0
                        top, peak, total, moment = term, j, total * shrink + 1, moment * shrink + z
                    elif term > top - NEGLIGIBLE:
                        weight = math.exp(term - top)
                        total, moment = total + weight, moment + weight * z
            while branch % 2:
                branch, span = branch // 2, span * 2
            if not branch:
                break
            branch += 1
        result[i, 0] = -top - np.log(total / (width[i] * math.sqrt(2 * math.pi)))
        result[i, 1] = -moment / (total * width[i])
