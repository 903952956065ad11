"""The stretch of time on which the SDE's claims can be seen at an affordable step.

Where g jumps, is infinite or is very steep, u* is singular at T, and nothing converges at its usual rate
there. By dynamic programming, the problem on [0, 0.9 T] with V(·, 0.9 T) for g has the same V and u*, and is
smooth.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hjb.neural.streams import Stream
from hjb.problem import Problem
from hjb.validation.truth import Field
from hjb.validation.walks import Walk, at_start, cost_from, variant

_SHARE = 0.9
_PATHS = 1024
_SNAPSHOTS = 16


@dataclass(frozen=True)
class Window:
    """Attributes:
    problem: The problem itself, or its first nine tenths.
    steps: The coarsest chain that the checks use.
    snapshots: (t, states) along paths of u*, at even times strictly inside the window.
    """

    problem: Problem
    field: Field
    steps: int
    snapshots: list[tuple[float, Tensor]]
    shortened: bool

    @classmethod
    def of(cls, problem: Problem, field: Field, steps: int, seed: int) -> "Window":
        walk = Walk(problem, field.control, at_start(problem, _PATHS), steps, Stream.of(seed, "window"))
        snapshots, every = [], max(1, steps // _SNAPSHOTS)
        for n, (t, step) in enumerate(walk):
            if n % every == every // 2 and 0 < t < _SHARE * problem.horizon:
                snapshots.append((t, step.state))
        kick = problem.diffusion.times(step.state, t, step.increment)
        if not _is_rough(problem, step.state, kick):
            return cls(problem, field, steps, snapshots, shortened=False)
        end = _SHARE * problem.horizon
        short = variant(problem, horizon=end, terminal_cost=cost_from(lambda x, t: field.value(x, end)))
        return cls(short, field, steps, snapshots, shortened=True)

    def evidence(self, sampling: str) -> str:
        until = f", up to t = {self.problem.horizon:.3g} since g is not smooth" if self.shortened else ""
        return f"{sampling}{until}; {self.field}"


@torch.no_grad()
def _is_rough(problem: Problem, x: Tensor, kick: Tensor) -> bool:
    """Whether g bends too much within the last step's noise, or at a rate that only a kink or a jump has."""
    g = problem.terminal_cost
    wide, narrow = (g(x + size * kick) + g(x - size * kick) - 2 * g(x) for size in (1, 0.25))
    if not (wide.isfinite().all() and narrow.isfinite().all()):
        return True
    # A smooth g bends 16 times less over a quarter of the distance, a kink 8 times, a jump twice.
    return bool(wide.std() > 0.5 or (wide.std() > 1e-4 and wide.norm() < 13 * narrow.norm()))
