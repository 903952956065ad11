"""Noise-free paths under trial controls, each scored by its action ∫(f + ½|u|²)dt + g.

A path whose action is S above the least stands for a share of about e^{−S} of the optimal paths.
"""

import math
from dataclasses import dataclass
from functools import cached_property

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

    def only(self, chosen: np.ndarray) -> "Scouts":
        return Scouts(self.pushes[:, chosen], self.paths[:, chosen], *(each[chosen] for each in self._costs))

    def __add__(self, other: "Scouts") -> "Scouts":
        pushes, paths = np.hstack([self.pushes, other.pushes]), np.hstack([self.paths, other.paths])
        return Scouts(pushes, paths, *(np.r_[a, b] for a, b in zip(self._costs, other._costs, strict=True)))

    @property
    def _costs(self) -> tuple[np.ndarray, ...]:
        return self.effort, self.running, self.final

    @cached_property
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


@dataclass(frozen=True, eq=False)
class Stepper:
    """Moves scouts through the horizon in equal `legs`: Euler's steps if `euler`, and else stable ones."""

    block: Block
    chart: Chart
    legs: int
    euler: bool

    @property
    def dt(self) -> float:
        return self.block.horizon / self.legs

    @cached_property
    def _fixed_noise(self) -> np.ndarray:
        return cholesky(self.block.covariance(np.zeros((1, self.block.dim)), 0.0) * self.dt)

    @cached_property
    def _walled(self) -> bool:
        return bool(np.isfinite([self.chart.floor, self.chart.ceiling]).any())

    def noise(self, y: np.ndarray, n: int) -> np.ndarray:
        """What takes a push to a move: (n or 1, k, k). It is NaN where σ is."""
        if self.block.additive and not self.block.timed:
            return self._fixed_noise
        covariance = self.block.covariance(y, n * self.dt)
        return cholesky(covariance * self.dt) + 0 * covariance

    def step(self, y: np.ndarray, n: int, pushes: np.ndarray) -> np.ndarray:
        block, dt, noise = self.block, self.dt, self.noise(y, n)
        flow = block.drift(y, n * dt) * dt
        move = flow + (
            np.dot(pushes, noise[0].T) if len(noise) == 1 else np.einsum("nij,nj->ni", noise, pushes)
        )
        if not self.euler:
            # Heun's step, or a backward Euler step along the secant where the drift is too stiff for it.
            change = block.drift(self._inside(y, y + move), n * dt) * dt - flow
            change[~np.isfinite(change)] = 0
            metric = block.scale**-2
            rate = (np.dot(move * change, metric) / (np.dot(move * move, metric) + 1e-300))[:, None]
            move = np.where(rate < -1, move / (1 - rate), move + change / 2)
        return self._inside(y, y + move)

    def _inside(self, y: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """A step goes at most most of the way to a wall."""
        if not self._walled:
            return moved
        return np.clip(moved, 0.8 * self.chart.floor + 0.2 * y, 0.8 * self.chart.ceiling + 0.2 * y)

    def travel(self, pushes: np.ndarray, goals: np.ndarray) -> Scouts:
        """Follow `pushes`. The last len(goals) paths are instead steered towards `goals` (m, k)."""
        block, (legs, count, dim) = self.block, pushes.shape
        guided, departure = slice(count - len(goals), count), np.arange(len(goals)) % 3 * 0.4 * legs
        paths, running = np.zeros((legs + 1, count, dim)), np.zeros(count)
        for n, y in enumerate(paths[:-1]):
            running += block.running_cost(y, n * self.dt) * self.dt
            if len(goals):
                wanted = (goals - y[guided]) / (legs - n) - block.drift(y[guided], n * self.dt) * self.dt
                gain = np.diagonal(self.noise(y[guided], n), axis1=1, axis2=2)
                pushes[n, guided] = np.where((gain > 0) & (n >= departure)[:, None], wanted / gain, 0)
            paths[n + 1] = self.step(y, n, pushes[n])
        return self._scored(pushes, paths, running)

    def _scored(self, pushes: np.ndarray, paths: np.ndarray, running: np.ndarray) -> Scouts:
        effort = 0.5 * np.einsum("snk,snk->n", pushes, pushes)
        return Scouts(pushes, paths, effort, running, self.block.terminal_cost(paths[-1]))

    def flood(self, random: np.random.Generator, budget: float) -> Scouts:
        """A cheap way to every place that an action of `budget` reaches, by dynamic programming.

        After each leg, the cheapest scout in each cell branches. Unlike random pushes, this finds the passes.
        """
        block, dim = self.block, self.block.dim
        cells, brood = (40, 22, 11)[dim - 1], 4 + dim
        y, pushes, cost, running = np.zeros((1, dim)), np.zeros((1, dim)), np.zeros(1), np.zeros(1)
        history, sizes = [], math.sqrt(budget / dim) * np.geomspace(0.02, 0.7, 64)
        places = (cells + 1) ** np.arange(dim)
        for n in range(self.legs):
            parent = np.repeat(np.arange(len(y)), max(brood, 64 // len(y)))
            kind = (np.arange(len(parent)) % brood)[:, None]
            size = sizes[(64 * random.random(kind.shape)).astype(int)]
            # A child drifts, or pushes on much as its parent did, or tries something new.
            again = pushes[parent] * random.uniform(0.5, 1.6, kind.shape)
            fresh = size * random.standard_normal((len(parent), dim))
            pushes = np.where(kind > 2, fresh, (kind > 0) * again + (kind == 2) * fresh / 4)
            pushes *= self.noise(y[parent], n).diagonal(0, 1, 2) > 0
            toll = (block.running_cost(y, n * self.dt) * self.dt)[parent]
            cost, running = (
                cost[parent] + toll + 0.5 * np.einsum("nk,nk->n", pushes, pushes),
                running[parent] + toll,
            )
            y = self.step(y[parent], n, pushes)
            z = self.chart.inward(y)
            sound = np.flatnonzero((np.abs(y).sum(1) < ESCAPED) & np.isfinite(cost))
            if not len(sound):
                return self.travel(np.zeros((self.legs, 1, dim)), y[:0])
            sound = sound[cost[sound] <= cost[sound].min() + budget]
            z = z[sound] - z[sound].min(0)
            cell = (z * cells / (z.max(0) + 1e-300) + random.random(dim)).astype(int) @ places
            order, winners = np.argsort(-cost[sound]), np.full((cells + 1) ** dim, -1)
            winners[cell[order]] = sound[order]
            kept = winners[winners >= 0]
            y, pushes, cost, running = y[kept], pushes[kept], cost[kept], running[kept]
            history.append((parent[kept], pushes, y))
        line, lineage = np.arange(len(y)), np.zeros((2, self.legs + 1, len(y), dim))
        for n, (parent, pushes, y) in reversed(list(enumerate(history))):
            lineage[0, n], lineage[1, n + 1], line = pushes[line], y[line], parent[line]
        return self._scored(lineage[0, :-1], lineage[1], running)
