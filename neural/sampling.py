"""`sample`: weighted draws from Q, the measure of optimal paths."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hjb.errors import InputError, SolveError, whole_number
from hjb.neural.batch import Ends
from hjb.neural.controls import Control
from hjb.neural.simulation import MAX_RECORD, check_record_size
from hjb.neural.streams import Stream
from hjb.neural.tally import Tally
from hjb.neural.vetting import DEFAULT_RTOL, Job
from hjb.problem import Problem


class Expectation(NamedTuple):
    """A weighted mean and its error: floats, or arrays for a function with several values."""

    value: Any
    error: Any

    def __float__(self) -> float:
        return float(self.value)


@dataclass(frozen=True, eq=False)
class Samples:
    """Paths of the chain of `steps` under a control. With their weights they follow Q.

    Attributes:
        final_states: (paths, dim) in float64.
        log_weights: (paths,) log dQ/dPᵘ + log Z.
        states: (steps + 1, paths, dim) Whole paths, if they were asked for.
        log_z: The chain's, from these paths. `standard_error` is its.
        reason: Why the weights cannot be trusted. Empty when they are `reliable`.
    """

    final_states: Tensor = field(repr=False)
    log_weights: Tensor = field(repr=False)
    states: Tensor | None = field(repr=False)
    times: np.ndarray = field(repr=False)
    steps: int
    log_z: float
    standard_error: float
    effective_size: float
    reason: str
    control: Control = field(repr=False)
    finer: Callable[[], Ends] | None = field(repr=False)

    @property
    def reliable(self) -> bool:
        return not self.reason

    def expectation(self, function: Callable[[Tensor], Any]) -> Expectation:
        """E_Q[function(X_T)], for a function from a tensor (paths, dim) to (paths, ...).

        The error is the standard error. Unless `steps` was given, the distance from this chain to the SDE is
        added in quadrature, as measured on the same noise at half the step.
        """
        value, error = _weighted_mean(function, self.final_states, self.log_weights)
        if self.finer is not None:
            finer = self.finer()
            other = _weighted_mean(
                function, torch.from_numpy(finer.final_states), torch.from_numpy(finer.log_weight)
            )
            error = np.hypot(error, 2 * (value - other[0]))
        return Expectation(value, error) if value.ndim else Expectation(float(value), float(error))

    def resample(self, count: int | None = None, seed: int = 0) -> Tensor:
        """(count, dim) End states of equal weight, by systematic resampling, in random order."""
        count = len(self.log_weights) if count is None else whole_number("count", count, 1, MAX_RECORD)
        random, edges = Stream.of(seed, "resample").numpy(), _weights(self.log_weights).cumsum()
        marks = (random.permutation(count) + random.random()) / count * edges[-1]
        return self.final_states[np.searchsorted(edges, marks)]

    def save(self, path: str | os.PathLike[str], seed: int = 0) -> None:
        """Write `final_states`, `log_weights`, `draws` (resampled) and any `states` and `times` as `.npz`."""
        arrays: dict[str, Any] = {"final_states": self.final_states, "log_weights": self.log_weights}
        if self.effective_size:
            arrays["draws"] = self.resample(seed=seed)
        if self.states is not None:
            arrays |= {"states": self.states, "times": self.times}
        arrays = {name: part.numpy() if isinstance(part, Tensor) else part for name, part in arrays.items()}
        with open(path, "wb") as file:
            np.savez(file, **arrays)

    def summary(self) -> dict[str, Any]:
        names = "steps", "log_z", "standard_error", "effective_size", "reliable", "reason"
        return {"paths": len(self.log_weights)} | {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        return (
            f"{len(self.log_weights):,} weighted paths of {self.steps} steps ({self.effective_size:,.0f} effective); "
            f"log Z of that chain {self.log_z:.4f} ± {self.standard_error:.2g} (standard error)\n"
            + ("reliable" if self.reliable else f"unreliable: {self.reason}")
        )


def _weights(log_weights: Tensor) -> np.ndarray:
    if log_weights.max() == -math.inf:
        raise SolveError("No path has a weight above 0. Give a control that reaches the target.")
    return log_weights.softmax(0).numpy()


def _weighted_mean(function: Callable[[Tensor], Any], states: Tensor, log_weights: Tensor) -> tuple[Any, Any]:
    weights, values = (
        _weights(log_weights),
        torch.as_tensor(function(states.clone())).detach().double().numpy(),
    )
    if values.shape[:1] != weights.shape:
        raise InputError(
            f"function gives shape {values.shape} for {len(weights)} states. Put the paths on axis 0."
        )
    weights, values = weights[weights > 0], values[weights > 0]
    mean = np.tensordot(weights, values, 1)
    return mean, np.sqrt(np.tensordot(weights**2, (values - mean) ** 2, 1))


def sample(
    problem: Problem,
    control: Control | None = None,
    *,
    paths: int = 10_000,
    steps: int | None = None,
    whole_paths: bool = False,
    seed: int = 0,
    noise_scale: bool = True,
    search: bool = True,
    device: str | torch.device = "auto",
    progress: Callable[[str], None] | None = None,
) -> Samples:
    """Draw weighted paths under `control`, or under one that is trained first. The options are `estimate`'s."""
    job = Job.of(problem, control, steps, seed, noise_scale, search, device, progress)
    count, chain = whole_number("paths", paths, 2, MAX_RECORD // problem.dim), job.steps
    if whole_paths:
        check_record_size("paths", problem, count, chain)
    (vetted, doubt, unseen), stream = job.vetted(control, DEFAULT_RTOL), Stream.of(seed, "sample")
    exact = steps is not None or problem.has_exact_chain
    coupled = replace(stream, merged=1 if exact else 2)

    def draw(steps: int, stream: Stream) -> Ends:
        engine = job.engine(vetted, steps)
        firsts = range(0, count, engine.paths_at_once)
        return Ends.joined([job.draw(engine, stream.skip(at), min(count - at, firsts.step)) for at in firsts])

    ends, tally, states = draw(chain, coupled), Tally(), None
    tally.add(ends.log_weight[None])
    if not doubt and unseen.variance > max(
        2 * tally.relative_error(np.ones(1)) ** 2, count * DEFAULT_RTOL**2
    ):
        doubt = "The search found rare, heavy paths that so few draws do not show. Draw more paths."
    if whole_paths:
        states = job.engine(vetted, chain).batch(problem, coupled, count).paths.states.cpu()
    return Samples(
        final_states=torch.from_numpy(ends.final_states),
        log_weights=torch.from_numpy(ends.log_weight),
        states=states,
        times=np.linspace(0, problem.horizon, chain + 1),
        steps=chain,
        log_z=float(tally.log_z[0]) if tally.has_hits else math.nan,
        standard_error=tally.standard_error(np.ones(1)),
        effective_size=tally.effective_size,
        reason=doubt or tally.doubt(),
        control=vetted,
        finer=None if exact else cache(lambda: draw(2 * chain, stream)),
    )
