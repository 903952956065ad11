"""What cutting the space down to a box costs: solve on a larger box too, and grow the sides that matter."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hjb import threads
from hjb.reference.grid import Box
from hjb.reference.table import Table

Run = Callable[[Box, Table | None], Table]
"""Solves on a box at one fixed spacing, with the time steps of another table if one is given."""

TRIAL = 0.2
"""The larger box adds this share of the size on each side."""


@dataclass(frozen=True, eq=False)
class Walls:
    """Two tables that differ in their box alone."""

    small: Table
    large: Table

    @classmethod
    def measure(cls, run: Run, box: Box, spacing: np.ndarray) -> "Walls":
        large = run(box.grown(np.ones_like(box.edges), TRIAL), None)
        # A grid overshoots its box by up to a cell. Without this, a coarse one would flatter the finer ones.
        inner = replace(box, edges=box.edges + np.minimum(spacing, box.size / 16) * [[1], [-1]])
        return cls(run(inner, large), large)

    @property
    def change(self) -> float:
        """What the larger box adds to log Z."""
        return self.large.log_z - self.small.log_z

    def better_box(self, run: Run, box: Box, enough: float) -> Box:
        """`box` with each side moved out that alone changes log Z by a fair share of `enough`."""
        every, inner = np.ones_like(box.edges), self.small.grid.box
        sides = np.eye(every.size).reshape(-1, *every.shape)
        faster, *alone = threads.parallel_map(
            lambda side: run(inner.grown(side, TRIAL), self.large).log_z, [0 * every, *sides]
        )
        effects = np.abs(np.array(alone) - faster).reshape(every.shape)
        limit = max(enough / every.size, 1e-3 * effects.max())
        same_speed = abs(faster - self.small.log_z) < enough / 4
        moved = effects > limit
        shares = np.where(effects > 0.01, 0.5, np.where(effects > 30 * enough, TRIAL, TRIAL / 2))
        grown = box.grown(every, TRIAL) if same_speed and not moved.any() else box.grown(moved * shares, 1)
        return replace(grown, speed=box.speed) if same_speed else grown
