"""Detours: for a while, a share of each batch is steered off the control's own paths.

On its own paths a control learns nothing about where it seldom goes. It then drops a small mode of Q, such as
staying put when that costs little, or sends its rare stray paths further astray. Log-variance has the same minimum
under every sampling control, so it can learn from paths of two more kinds:

- **held back**, with the control turned down, in one coordinate or in all;
- **pushed** in one coordinate, as the noise would do once in a few dozen to a million paths.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

EVERY = 4
"""The last of every so many paths takes a detour."""


class Detours(NamedTuple):
    """From its first step to its stop, a path is drawn under v = u + push − drop·u. All are float32.

    Attributes:
        window: (2, K) The first step and the stop, which is 0 for a path without a detour.
        drop, push: (m, K)
    """

    window: Any
    drop: Any
    push: Any

    @classmethod
    def none(cls, paths: int, size: int) -> "Detours":
        return cls(*(np.zeros((rows, paths), np.float32) for rows in (2, size, size)))

    @classmethod
    def draw(
        cls, random: np.random.Generator, paths: int, size: int, steps: int, horizon: float
    ) -> "Detours":
        detours, chosen, count = cls.none(paths, size), slice(EVERY - 1, None, EVERY), paths // EVERY
        held, middle = random.random(count) < 0.5, random.random(count)
        length = np.where(held, random.uniform(0.2, 1.8, count), 30 ** -random.random(count))
        first = np.floor(steps * (middle - length / 2)).clip(0)
        stop = np.ceil(steps * (middle + length / 2)).clip(max=steps)
        one = np.arange(size)[:, None] == random.integers(size, size=count)
        everywhere = random.random(count) < 0.3
        deviations = random.choice([-1, 1], count) * random.uniform(2, 5, count)
        detours.window[:, chosen] = first, stop
        detours.drop[:, chosen] = held * (one | everywhere) * random.uniform(0.3, 1.5, count).clip(max=1)
        detours.push[:, chosen] = ~held * one * deviations / np.sqrt((stop - first) * horizon / steps)
        return detours

    @property
    def taken(self) -> np.ndarray:
        """(K,) The paths that take one."""
        return self.window[1] > 0

    def select(self, paths: slice) -> "Detours":
        return Detours(*(part[:, paths] for part in self))

    def to(self, device: torch.device | str) -> "Detours":
        """As tensors, which `steer` needs."""
        return Detours(*(torch.tensor(part, device=device) for part in self))

    def steer(self, u: Tensor, step: int | Tensor) -> Tensor:
        """v at `step`, for u (K, m). For u (N, K, m), `step` is (N, 1)."""
        away = (self.window[0] <= step) & (self.window[1] > step)
        return u + away[..., None] * (self.push.T - self.drop.T * u)
