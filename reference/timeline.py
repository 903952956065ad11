"""The times at which a scheme stops: dense where V changes fastest, and at every jump of a coefficient."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from hjb.reference.block import Block


def graded(count: int) -> np.ndarray:
    """`count` + 1 shares of an interval from 0 to 1, closer together near the end."""
    return 1 - np.linspace(1, 0, count + 1) ** 2


def timeline(block: Block, count: int, refinement: float) -> np.ndarray:
    """About `count` · `refinement` steps from 0 to T. Each span between jumps keeps its share exactly."""
    ends = np.r_[0, jumps(block), block.horizon]
    spans = []
    for begin, end in pairwise(ends):
        steps = 2 * math.ceil(count / 2 * math.sqrt((end - begin) / block.horizon))
        spans.append(begin + (end - begin) * graded(round(steps * refinement))[:-1])
    return np.r_[np.concatenate(spans), block.horizon]


@lru_cache(maxsize=4)
def jumps(block: Block) -> np.ndarray:
    """The times strictly between 0 and T at which b, σ or f jumps, up to 64 of them."""
    if not block.timed:
        return np.zeros(0)
    y = block.probes(8, farthest=3)

    def sample(t: float) -> np.ndarray:
        values = block.drift(y, t), block.covariance(y, t), block.running_cost(y, t)
        return np.nan_to_num(np.concatenate([each.ravel() for each in values]), posinf=0, neginf=0)

    times = np.linspace(0, block.horizon, 257)
    samples = np.array([sample(t) for t in times])
    unit = 1 / (np.ptp(samples, axis=0) + 1e6 * block.precision * np.abs(samples).max(0) + 1e-300)
    changes = np.diff(samples, axis=0) * unit
    padded = np.pad(changes, ((1, 1), (0, 0)), "reflect")
    surprise = np.minimum(np.abs(changes - padded[2:]), np.abs(changes - padded[:-2])).max(1)
    found = []
    for i in np.argsort(-surprise)[:64]:
        (low, high), (left, right) = times[i : i + 2], samples[i : i + 2]
        while np.max(np.abs(right - left) * unit) > max(surprise[i] / 2, 1e-4):
            if high - low < 1e-14 * block.horizon:
                found.append(high)
                break
            middle = sample((low + high) / 2)
            if np.max(np.abs(middle - left) * unit) > np.max(np.abs(right - middle) * unit):
                high, right = (low + high) / 2, middle
            else:
                low, left = (low + high) / 2, middle
    ends = np.sort(np.r_[0, found])
    return ends[1:][(np.diff(ends) > 1e-9 * block.horizon) & (ends[1:] < (1 - 1e-9) * block.horizon)]
