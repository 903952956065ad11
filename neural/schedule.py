"""When exploration ends, how the rate decays, and when training stops. All of it follows one measure of progress."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hjb.neural.history import History
from hjb.neural.scoring import Score
from hjb.neural.settings import Settings

EXPLORING = 0.25
"""The share of a limited run that explores."""
DECAY_FROM = 0.3
FINAL_RATE = 0.15

_FEW_HITS = 0.1
"""With a smaller share of paths of finite cost, exploration waits: a harder problem could leave none."""
_LONGEST_WAIT = 2.0  # times the length of exploration
_WINDOW = 30
_IMMATERIAL = 0.03
_LONGEST_HOLD = {"gauss-newton": 1_000, "adam": 10_000}


@dataclass(frozen=True)
class Schedule:
    """Where a run stands.

    Attributes:
        progress: From 0 to 1. Without a limit it waits at `DECAY_FROM` until the loss levels off.
        level: From 0, the easiest problem, to 1, the true one.
        explored_at: The iteration at which `level` reached 1.
        planned: Without a limit, the last iteration, once that is known.
    """

    progress: float = 0.0
    level: float = 0.0
    explored_at: int | None = None
    planned: int | None = None

    @property
    def done(self) -> bool:
        return self.progress >= 1

    @property
    def decay(self) -> float:
        """The factor on the learning rate."""
        share = max(0.0, self.progress - DECAY_FROM) / (1 - DECAY_FROM)
        return FINAL_RATE**share

    def remaining(self, settings: Settings, iteration: int, seconds: float, pace: float) -> float:
        """Iterations left at `pace` seconds for each. Infinite while that is not known."""
        last = settings.iterations or (None if settings.seconds else self.planned)
        left = math.inf if last is None else last - iteration
        return left if settings.seconds is None else min(left, (settings.seconds - seconds) / pace - 1)

    def extended(self, settings: Settings, iteration: int, seconds: float) -> "Schedule":
        """Where a finished run stands under new limits. If it was only a start by their measure, it explores on."""
        if self.remaining(settings, iteration, seconds, seconds / iteration) < 1:
            return self
        spent = max(iteration / (settings.iterations or math.inf), seconds / (settings.seconds or math.inf))
        level = min(1.0, max(spent / EXPLORING, iteration / settings.exploration))
        return replace(self, progress=min(0.9, spent), level=level)

    def advanced(self, settings: Settings, history: History, found: Score, left: float) -> "Schedule":
        """After the last iteration of `history`, which `found` describes, with `left` to go."""
        iteration = len(history)
        if left < 1:
            return replace(self, progress=1.0, level=1.0)
        progress = self.progress + (1 - self.progress) / (left + 1)
        pace = (
            0.0
            if found.hits < _FEW_HITS
            else max((progress - self.progress) / EXPLORING, 1 / settings.exploration)
        )
        latest = max(progress / EXPLORING, iteration / settings.exploration) - _LONGEST_WAIT
        # The last of a very few iterations still sees the true problem.
        level = 1.0 if left < 2 else min(1.0, max(round(self.level + pace, 9), latest))
        explored_at = iteration if level == 1 and self.explored_at is None else self.explored_at
        if math.isinf(left) and explored_at is not None:
            held = history[explored_at:]
            if len(held) >= _LONGEST_HOLD[settings.optimizer] or _has_levelled(held, found.effort):
                return Schedule(DECAY_FROM, level, explored_at, 2 * iteration)
        return Schedule(progress, level, explored_at, self.planned)


def _has_levelled(history: History, effort: float) -> bool:
    """Whether the last third of the history is hardly better than the third before, in both the variance of the
    log-weights and J(u). The variance alone can rise while a control finds a better mode.

    The variance is about the L² error. While that is large beside the control itself, a plateau gets time, and
    even slow gains count.
    """
    third = len(history) // 3
    if third < _WINDOW or len(history) % 10:
        return False
    spread, cost = history["spread"], history["cost"]
    earlier, later = slice(-2 * third, -third), slice(-third, None)
    before, now = np.median(spread[earlier]), np.median(spread[later])
    if np.clip(effort / 20, 1e-3, 1) < now < (1.2 if third < 4 * _WINDOW else 0.95) * before:
        return False
    noise = 2 * math.sqrt(2 / third) * cost[later].std()
    saved = np.median(cost[earlier]) - np.median(cost[later])
    return bool(now > 0.8 * before - _IMMATERIAL and saved < noise + 0.1 * now + _IMMATERIAL)
