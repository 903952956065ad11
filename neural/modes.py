"""An active search for mass that a control misses, which no look at its own weights can show.

Small scout controls set out in far-flung directions, and training pulls each into the nearest mode of Q. A scout's
paths then measure, by importance sampling, the share of Z on paths that the control would never draw.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.neural import euler, ranks
from hjb.neural.controls import Control
from hjb.neural.engines import engine_for
from hjb.neural.network import Network
from hjb.neural.paths import Paths
from hjb.neural.placement import architecture_for, network_for, scale_to
from hjb.neural.quiet import quiet_libraries
from hjb.neural.streams import Stream
from hjb.neural.torch_engine import TorchEngine
from hjb.neural.training import Progress, train
from hjb.problem import Problem

SCOUTS = 10

_WIDTH = 16
_RARE = 10.0  # times the mean weight
_FAINT, _PLAIN = math.log(1e-7), math.log(0.01)  # shares of the estimate
_FOLLOWED_UP = 2


@dataclass(frozen=True)
class Miss:
    """`scout` reaches paths that the control never draws, and they hold exp(`log_share`) times the estimate.

    `variance` is what paths that it draws only rarely add to the squared relative error of one.
    """

    scout: Network
    log_share: float
    end: np.ndarray
    variance: float

    def __str__(self) -> str:
        share = math.exp(min(self.log_share, 700))
        size = f"{share:.1%} of" if share < 2 else f"{share:.2g} times"
        where = np.array2string(self.end, precision=3, threshold=10, max_line_width=200)
        return f"The control misses paths that end near {where} and weigh about {size} the estimate."


@dataclass(frozen=True)
class Search:
    """Looks for paths whose weight under `control` is above exp(`log_z`)·`rarity`, so that it draws next to none."""

    problem: Problem
    control: Control
    steps: int
    seed: int
    log_z: float
    rarity: float
    noise_scale: bool
    device: torch.device

    def run(self, show: Callable[[str], None]) -> Miss:
        """The heaviest confirmed miss, with the largest variance that any scout saw."""
        suspects = []
        with ranks.alone(), quiet_libraries():
            for index, start in enumerate(self._scouts()):
                show(f"searching for missed modes: scout {index + 1} of {SCOUTS}")
                if start is not None:  # training may slide past a narrow mode that the first, broad paths hit
                    suspects.append(self._measure(copy.deepcopy(start), 256, index))
                scout = self._train(start, 40 if index else 120, 128 if index else 256, index)
                suspects.append(self._measure(scout, 256, index))
            # A briefly trained scout understates what it has found, so even a faint sign earns more training.
            suspects.sort(key=lambda miss: -miss.log_share)
            worst = replace(suspects[0], log_share=-math.inf)
            for index, suspect in enumerate(suspects[:_FOLLOWED_UP], SCOUTS):
                if suspect.log_share > _FAINT and worst.log_share < _PLAIN:
                    pair = suspect.scout, self._train(copy.deepcopy(suspect.scout), 100, 256, index)
                    suspects += [self._measure(scout, 1024, index) for scout in pair]
                    worst = max(worst, *suspects[-2:], key=lambda miss: miss.log_share)
        return replace(worst, variance=max(miss.variance for miss in suspects))

    def _scouts(self) -> Iterator[Network | None]:
        """One to explore from u = 0, one opposite to the control, and the rest in random opposite pairs."""
        problem, stream = self.problem, Stream.of(self.seed, "scouts")
        own = (
            engine_for(self.control, problem, self.steps, device=self.device).batch(problem, stream, 32).paths
        )
        mean = own.controls.detach().nan_to_num(0.0, 0.0, 0.0).mean((0, 1)).cpu().numpy()
        reach = max(float(np.linalg.norm(mean)), 2 * problem.noise_dim**0.25 / problem.horizon**0.5)
        pushes, random = [-mean], stream.numpy()
        for size in (1.3, 2.0, 3.0, 5.0):
            direction = random.standard_normal(problem.noise_dim)
            pushes += [sign * size * reach * direction / np.linalg.norm(direction) for sign in (1, -1)]
        yield None
        for index, push in enumerate(pushes):
            scout = Network(architecture_for(problem, _WIDTH, noise_scale=False), self.seed + index)
            scout.push(push)
            scale_to(
                scout, problem, engine_for(scout, problem, self.steps).ends(problem, stream, 64).final_states
            )
            scout.push(push)  # again, since scaling sets the amplitude
            yield scout

    def _train(self, scout: Network | None, iterations: int, batch: int, index: int) -> Any:
        def lost(progress: Progress) -> bool:
            return progress.log_z == -math.inf and scout is not None

        options: dict[str, Any] = {"width": _WIDTH} if scout is None else {"control": scout, "explore": False}
        options |= {
            "iterations": iterations,
            "batch": batch,
            "steps": self.steps,
            "seed": self.seed + index + 1,
        }
        return train(self.problem, noise_scale=False, callback=lost, device="cpu", **options).control

    def _measure(self, scout: Network, count: int, index: int) -> Miss:
        engine = engine_for(scout, self.problem, self.steps)
        paths = engine.batch(self.problem, Stream.of(self.seed, "missed", index), count).paths
        weights = paths.sampling_log_weight.nan_to_num(-math.inf, -math.inf, -math.inf)
        weights, order = weights.sort(descending=True)
        shares, excess = weights - math.log(count) - self.log_z, self._log_weight(paths)[order] - self.log_z
        unseen = (excess > math.log(self.rarity)) & (weights > -math.inf)
        rare = (excess > math.log(_RARE)) & ~unseen
        # Without the two heaviest, one lucky path cannot raise the alarm.
        log_share, variance = (
            shares[unseen][2:].logsumexp(0),
            (shares + excess)[rare & (weights > -math.inf)][2:].exp().sum(),
        )
        return Miss(
            scout, log_share.item(), paths.final_states[order[unseen.int().argmax()]].numpy(), variance.item()
        )

    @torch.no_grad()
    def _log_weight(self, paths: Paths) -> Tensor:
        """What each path would weigh had the control drawn it. Infinite where the control gives NaN."""
        engine = TorchEngine(
            self.control, self.problem, self.steps, noise_scale=self.noise_scale, device=self.device
        )
        propose, total = engine.proposal(), -paths.work.to(self.device)
        record = (part.to(self.device) for part in (paths.states, paths.sampling_controls, paths.increments))
        for t, x, v, increment in zip(paths.times, *record, strict=False):
            total += euler.step_log_ratio(*propose(x, t), v, increment, paths.dt)
        return total.nan_to_num(math.inf).cpu()


def covering_control(
    problem: Problem, controls: list[Control], steps: int, seed: int, **options: Any
) -> Network:
    """A new control, trained first on paths shared out among `controls`, and then on its own."""

    def in_turn(x: Tensor, t: float) -> Tensor:
        v = x.new_empty(len(x), problem.noise_dim)
        for index, control in enumerate(controls):
            v[index :: len(controls)] = control(x[index :: len(controls)].cpu(), t).to(v)
        return v

    ends = [
        engine_for(c, problem, steps).ends(problem, Stream.of(seed, "covering"), 64).final_states
        for c in controls
    ]
    network = network_for(problem, np.concatenate(ends), width=None, noise_scale=True, seed=seed)
    options |= {"control": network, "steps": steps, "explore": False}
    train(problem, sampling_control=in_turn, iterations=150, seed=seed, **options)
    train(problem, lr=0.2, iterations=200, seed=seed + 1, **options)
    return network
