"""Noise-free paths under trial controls, each scored by its action ∫(f + ½|u|²)dt + g.

A path whose action is S above the least stands for a share of about e^{−S} of the optimal paths.
"""

import math
from dataclasses import dataclass

import numpy as np

from hjb.reference.block import Block, cholesky
from hjb.reference.grid import Chart

ESCAPED = 1e60


@dataclass(frozen=True, eq=False)
class Scouts:
    """`pushes` (steps, n, k) are u√Δt and `paths` (steps + 1, n, k) the states. The rest has shape (n,)."""

    pushes: np.ndarray
    paths: np.ndarray
    effort: np.ndarray
    running: np.ndarray
    final: np.ndarray

    @property
    def action(self) -> np.ndarray:
        action = self.effort + self.running + self.final
        return np.where(np.isnan(action), np.inf, action)


def bursts(random: np.random.Generator, steps: int, dim: int, norms: np.ndarray) -> np.ndarray:
    """Pushes (steps, n, k) of the given norms, each one burst of a random time, length and direction."""
    count = len(norms)
    centre = np.clip(random.uniform(-0.2, 1.3, count), 0, 1)
    length = np.exp(random.uniform(-math.log(steps), 1.5, count))
    profile = np.exp(-np.abs((np.arange(steps)[:, None] + 0.5) / steps - centre) / length)
    direction = random.standard_normal((count, dim)) * random.choice([0.1, 1.0], (count, dim))
    direction *= (norms / np.linalg.norm(direction, axis=1) / np.linalg.norm(profile, axis=0))[:, None]
    return profile[:, :, None] * direction


def travel(block: Block, chart: Chart, pushes: np.ndarray, goals: np.ndarray, *, euler: bool) -> Scouts:
    """Follow `pushes`. The last len(goals) paths are steered to `goals` (m, k) instead, as far as noise can."""
    steps, count, dim = pushes.shape
    dt, guided = block.horizon / steps, slice(count - len(goals), count)
    paths, running = np.zeros((steps + 1, count, dim)), np.zeros(count)
    departure = np.arange(len(goals)) % 3 * 0.4 * steps
    metric, walled = block.scale**-2, np.isfinite([chart.floor, chart.ceiling]).any()
    for n in range(steps):
        y, t = paths[n], n * dt
        if n == 0 or block.timed or not block.additive:
            covariance = block.covariance(y, t)
            noise = cholesky(covariance * dt) + 0 * covariance
            diagonal = np.broadcast_to(np.diagonal(noise, axis1=1, axis2=2), y.shape)[guided]
            inverse = np.where(diagonal > 0, 1 / diagonal, 0)
        flow = block.drift(y, t) * dt
        running += block.running_cost(y, t) * dt
        if len(goals):
            wanted = (goals - y[guided]) / (steps - n) - flow[guided]
            pushes[n, guided] = wanted * inverse * (n >= departure)[:, None]
        move = flow + np.einsum("nij,nj->ni", noise, pushes[n])
        if not euler:
            # Heun's step, or a backward Euler step along the secant where the drift is too stiff for it.
            change = block.drift(_inside(chart, y, y + move) if walled else y + move, t) * dt - flow
            change[~np.isfinite(change)] = 0
            rate = (np.dot(move * change, metric) / (np.dot(move * move, metric) + 1e-300))[:, None]
            move = np.where(rate < -1, move / (1 - rate), move + change / 2)
        paths[n + 1] = _inside(chart, y, y + move) if walled else y + move
    effort = 0.5 * np.einsum("snk,snk->n", pushes, pushes)
    return Scouts(pushes, paths, effort, running, block.terminal_cost(paths[-1]))


def _inside(chart: Chart, y: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """A step goes at most most of the way to a wall."""
    return np.clip(moved, 0.8 * chart.floor + 0.2 * y, 0.8 * chart.ceiling + 0.2 * y)
