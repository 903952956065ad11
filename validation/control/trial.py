"""Runs paths under one control and compares another with it, at the same states and times."""

from dataclasses import dataclass

import numpy as np
import torch

from hjb.neural import Control
from hjb.neural.paths import log_ratio
from hjb.neural.streams import Stream
from hjb.problem import Problem
from hjb.validation.checks import Sample
from hjb.validation.statistics import Estimate, mean
from hjb.validation.truth import Field
from hjb.validation.walks import Walk, around_start, dot

SHOWN = 24
_FRAMES = 100
_MOST_MOMENTS = 256


@dataclass(frozen=True)
class Trial:
    """Where and how finely controls are tried. `spread` is that of the starts."""

    problem: Problem
    steps: int
    seed: int
    spread: np.ndarray | None = None

    @property
    def times(self) -> np.ndarray:
        """t₀ to the last step's."""
        return np.arange(self.steps) * (self.problem.horizon / self.steps)

    @property
    def frames(self) -> np.ndarray:
        """The steps at which states are kept for pictures, T included."""
        return np.unique(np.linspace(0, self.steps, _FRAMES + 1).round().astype(int))

    def walk(self, control: Control, paths: int, purpose: str, index: int = 0) -> Walk:
        stream = Stream.of(self.seed, purpose, index)
        return Walk(
            self.problem, control, around_start(self.problem, paths, self.spread, stream), self.steps, stream
        )


@torch.no_grad()
def side_by_side(
    trial: Trial, walk: Walk, other: Control | None = None, field: Field | None = None
) -> Sample:
    """With v the walk's control and u the `other`:

    For each path, `error` ∫|u − v|²dt, `energy` ∫|v|²dt, `log_ratio` log dPᵛ/dPᵘ, `log_weight`, `cost`,
    `final`. For the block, with a first axis of length 1: `profile` (steps, 2), the means of |u − v|² and
    |v|²; `moments` (3, m, m), those of ∫uuᵀ, ∫uvᵀ and ∫vvᵀ; `shown` (frames, SHOWN, dim), the first paths;
    `covered`, the share of states that `field` vouches for.
    """
    totals = torch.zeros(3, len(walk.starts), dtype=torch.float64)
    size, frames = min(_MOST_MOMENTS, trial.problem.noise_dim), set(trial.frames.tolist())
    moments = torch.zeros(2 * size, 2 * size, dtype=torch.float64)
    profile, shown, covered = [], [], []
    for n, (t, step) in enumerate(walk):
        v = step.control
        u = v if other is None else other(step.state, t)
        ratio = log_ratio(u - v, torch.zeros(()), step.increment, walk.dt)
        terms = torch.stack([dot(u - v, u - v), dot(v, v), ratio / walk.dt])
        totals += terms * walk.dt
        profile.append(terms[:2].mean(1))
        both = torch.cat([u[:512, :size], v[:512, :size]], 1)
        moments.addmm_(both.T, both, alpha=walk.dt / len(both))
        if n in frames:
            shown.append(step.state[:SHOWN].clone())
            covered.append(1.0 if field is None else field.covers(step.state[:512], t).numpy().mean())
    blocks = moments[:size, :size], moments[:size, size:], moments[size:, size:]
    found = dict(zip(("error", "energy", "log_ratio"), totals, strict=True)) | {
        "log_weight": walk.log_weight,
        "cost": walk.cost,
        "final": walk.final_states,
        "profile": torch.stack(profile)[None],
        "moments": torch.stack(blocks)[None],
        "shown": torch.stack([*shown, walk.final_states[:SHOWN]])[None],
        "covered": torch.tensor([np.mean(covered)]),
    }
    return {name: values.numpy() for name, values in found.items()}


def cost_of(sample: Sample) -> Estimate:
    """J(u). The cost and minus the log-weight differ by ∫u·dW, of mean zero: take whichever is steadier."""
    return min(mean(sample["cost"]), mean(-sample["log_weight"]), key=lambda estimate: estimate.error)
