"""One iteration of training, as a map from a state to the next."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.neural.batch import Batch, Engine
from hjb.neural.controls import trainable
from hjb.neural.detours import Detours
from hjb.neural.exploration import Easer, Easing
from hjb.neural.losses import Loss
from hjb.neural.optimisers import OPTIMIZERS, Descent, Memory
from hjb.neural.schedule import Schedule
from hjb.neural.scoring import Score, score
from hjb.neural.scouting import why_paths_fail
from hjb.neural.settings import PATHS_PER_START, Settings
from hjb.neural.streams import Stream

_MOST_REJECTIONS = 10
_MOST_MISSES = 200
_WARM_UP = 6
"""Iterations over which Gauss–Newton's rate rises. A full first step can throw all paths past a narrow target."""
_Y0_RATE = 0.05
_RESCALING_UNTIL = 0.8
_PULL = 0.05


@dataclass(frozen=True)
class State:
    """All that training carries from one iteration to the next. It is replaced whole, so it is never half updated.

    Attributes:
        weights: θ, flat, and the module's buffers by name.
        good: The last such that gave a sound batch.
        memory: The optimiser's.
        easing: Where exploration starts.
        usual: The variance of the log-weights in the last sound batch.
        caution: A factor on the rate, which halves at each rejection and recovers slowly.
        rejections: How many in a row.
        rescale: The built-in network's input scaling follows the paths early in training.
        failure: Why training cannot go on, if it cannot.
    """

    weights: dict[str, Tensor]
    good: dict[str, Tensor]
    easing: Easing
    schedule: Schedule
    memory: Memory = field(default_factory=dict)
    iteration: int = 0
    seconds: float = 0.0
    y0: float | None = None
    usual: float | None = None
    caution: float = 1.0
    rejections: int = 0
    rescale: bool = False
    failure: str = ""


def weights_of(control: torch.nn.Module) -> dict[str, Tensor]:
    flat = torch.cat([parameter.detach().flatten() for parameter in trainable(control).values()])
    return {"theta": flat} | {
        f"buffer.{name}": buffer.detach().clone() for name, buffer in control.named_buffers()
    }


@torch.no_grad()
def set_weights(control: torch.nn.Module, weights: dict[str, Tensor]) -> None:
    parameters = list(trainable(control).values())
    for parameter, values in zip(
        parameters, weights["theta"].split([p.numel() for p in parameters]), strict=True
    ):
        parameter.copy_(values.view_as(parameter))
    for name, buffer in control.named_buffers():
        buffer.copy_(weights[f"buffer.{name}"])


@dataclass(frozen=True)
class Trainer:
    control: torch.nn.Module
    engine: Engine
    easer: Easer
    loss: Loss
    settings: Settings

    def rate(self, state: State) -> float:
        if self.settings.constant_rate:
            return self.settings.lr * state.caution
        warm = (
            min(1.0, (state.iteration + 1) / _WARM_UP) if self.settings.optimizer == "gauss-newton" else 1.0
        )
        return self.settings.lr * state.caution * warm * state.schedule.decay

    def iterate(self, state: State) -> tuple[State, Score]:
        settings, easing = self.settings, state.easing.towards_truth(state.schedule.level)
        set_weights(self.control, state.weights)
        stream = Stream.of(settings.seed, "training", state.iteration)
        starts, detours = self._starts(stream), self._detours(state.iteration)
        batch = self.engine.batch(
            self.easer(easing), stream, settings.batch, gain=1 / easing.heat, starts=starts, detours=detours
        )
        found = score(batch, self.loss, state.y0, settings.starts, detours)
        rate, state = self.rate(state), replace(state, iteration=state.iteration + 1)
        if fault := self._fault(state, batch, found):
            return self._rejected(state, found, fault), found
        descent = Descent(
            self.engine,
            batch,
            found.slopes,
            found.used,
            settings.starts,
            rate,
            settings.off_policy,
            found.reach,
        )
        step, memory = OPTIMIZERS[settings.optimizer](descent, state.memory)
        current = weights_of(self.control)
        weights = current | {"theta": current["theta"] + step.to(current["theta"].dtype)}
        if not weights["theta"].isfinite().all():
            return self._rejected(
                state,
                found,
                "The gradient is not finite. A coefficient may have no derivative where paths go.",
            ), found
        if state.rescale and state.schedule.level < _RESCALING_UNTIL:
            states = batch.some_states(slice(None, None, 1 + settings.steps // 17))
            weights |= _followed_scaling(weights, states[:, found.used & found.own])
        y0 = (found.cost if state.y0 is None else state.y0) - _Y0_RATE * found.y0_slope
        changes: dict[str, Any] = {
            "weights": weights,
            "good": current,
            "memory": memory,
            "y0": y0,
            "usual": found.spread,
        }
        return replace(state, caution=min(1.0, 1.05 * state.caution), rejections=0, **changes), found

    def _starts(self, stream: Stream) -> np.ndarray | None:
        if self.settings.start_spread is None:
            return None
        problem = self.easer.problem
        offsets = (
            stream.numpy().standard_normal((self.settings.starts, problem.dim)) * self.settings.start_spread
        )
        return np.repeat(problem.start + offsets, PATHS_PER_START, axis=0)

    def _detours(self, iteration: int) -> Detours | None:
        problem, settings = self.easer.problem, self.settings
        if not settings.detours:
            return None
        random = Stream.of(settings.seed, "detours", iteration).numpy()
        return Detours.draw(random, settings.batch, problem.noise_dim, settings.steps, problem.horizon)

    def _fault(self, state: State, batch: Batch, found: Score) -> str:
        """What is wrong with the batch, if anything."""
        if found.lost > (0.25 if state.schedule.level < 1 else 0.05):
            failed = batch.paths.final_states[found.own & ~found.used].cpu().numpy()
            return why_paths_fail(self.easer.problem, self.settings.steps, failed, found.lost)
        if not found.hits:
            return "No path ends where the costs are finite. Train for longer, so that exploration is slower."
        if not math.isfinite(found.loss):
            return f"The loss is {found.loss}. Lower lr, or choose another loss."
        # After some rejections the old weights have shown the same, and the jump is the problem's own.
        if state.usual is not None and state.rejections < 2 and found.spread > 10 * (state.usual + 1):
            return "The variance of the log-weights keeps jumping. Lower lr."
        return ""

    def _rejected(self, state: State, found: Score, fault: str) -> State:
        missed = not found.hits and not found.lost
        # While exploring, hits can be so few that a batch has none by chance.
        blameless = state.rejections or (missed and state.schedule.level < 1)
        return replace(
            state,
            weights=state.good,
            memory={name: value for name, value in state.memory.items() if name == "travel"},
            caution=state.caution if blameless else max(state.caution / 2, 1e-3),
            rejections=state.rejections + 1,
            failure=fault if state.rejections >= (_MOST_MISSES if missed else _MOST_REJECTIONS) else "",
        )


def _followed_scaling(weights: dict[str, Tensor], states: Tensor) -> dict[str, Tensor]:
    """Move the centre and the scale a little towards those of `states` (..., dim). The weights keep up by learning."""
    centre, scale = weights["buffer.centre"], weights["buffer.scale"]
    z = ((states - centre) / scale).flatten(0, -2).clamp(-10, 10)
    spread = z.std(0)
    return {
        "buffer.centre": centre + _PULL * scale * z.mean(0),
        "buffer.scale": scale * torch.where(spread > 0, spread.clamp(min=0.3), 1) ** _PULL,
    }
