"""Streams paths through the package's own Euler loop, in float64, for checks that look at every step."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.coefficients import Array, Coefficient
from hjb.neural import Control, euler
from hjb.neural import paths as record
from hjb.neural.streams import Stream
from hjb.problem import Problem

CPU = torch.device("cpu")

BUDGET = 1.5e8
"""How many numbers (paths × steps × dimension) one experiment may draw before it gives up as inconclusive."""


def affordable(problem: Problem, paths: int, steps: int, most: int) -> int:
    """How many blocks of `paths` paths fit the budget: from 1 to `most`."""
    return max(1, min(most, int(BUDGET / (paths * steps * max(problem.dim, problem.noise_dim)))))


def at_start(problem: Problem, paths: int) -> Tensor:
    return torch.tensor(problem.start).repeat(paths, 1)


def around_start(problem: Problem, paths: int, spread: np.ndarray | None, stream: Stream) -> Tensor:
    """Normal around x₀, where there is a spread."""
    starts = at_start(problem, paths)
    return (
        starts
        if spread is None
        else starts + torch.tensor(spread * stream.numpy().standard_normal(starts.shape))
    )


def variant(problem: Problem, **changes: Any) -> Problem:
    """`problem` with some changes. Its other coefficients stay as compiled, even under a new horizon."""
    kept = {name: getattr(problem, name) for name in ("drift", "diffusion", "running_cost", "terminal_cost")}
    shape: dict[str, Any] = {"dim": problem.dim, "horizon": problem.horizon, "start": problem.start}
    return Problem(**shape | kept | changes)


def cost_from(function: Callable[[Tensor, float], Tensor]) -> Coefficient:
    """A cost for `variant`, from a function that maps tensors (paths, dim) to (paths,)."""

    def compact(x: Array, t: float) -> Array:
        return function(x, t)[:, None] if isinstance(x, Tensor) else compact(torch.tensor(x), t).numpy()

    return Coefficient(compact, ())


@dataclass
class Walk:
    """Iterating runs the paths, and gives (tₙ, step) each time. Afterwards the totals below are whole.

    Attributes:
        noise: A stream, or standard normals (paths, m) for each step.
        log_weight: (K,) The log importance weight.
        cost: (K,) W + ½Σ|u|²Δt.
    """

    problem: Problem
    control: Control
    starts: Tensor
    steps: int
    noise: Stream | Iterable[Tensor]

    @property
    def dt(self) -> float:
        return self.problem.horizon / self.steps

    def __iter__(self) -> Iterator[tuple[float, euler.Step]]:
        problem, dt, noise = self.problem, self.dt, self.noise
        if isinstance(noise, Stream):
            noise = noise.normals(self.steps, len(self.starts), problem.noise_dim, CPU)
        proposal = torch.no_grad()(lambda x, t: (self.control(x, t), None))
        ratio, effort, work = torch.zeros(3, len(self.starts), dtype=torch.float64)
        normals = (normal.double() for normal in noise)
        for n, step in enumerate(euler.walk(problem, proposal, self.starts, normals, self.steps)):
            ratio += record.log_ratio(step.control, step.control, step.increment, dt)
            effort += dot(step.control, step.control)
            if step.running_cost is not None:
                work += step.running_cost * dt
            yield n * dt, step
        self.final_states = step.next_state
        work += problem.terminal_cost(self.final_states).detach()
        self.log_weight, self.cost = ratio - work, work + 0.5 * dt * effort

    def run(self) -> "Walk":
        for _ in self:
            pass
        return self


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Row by row: (K, m) and (K, m) to (K,)."""
    return (first * second).sum(-1)


def step_gain(step: euler.Step, u: Tensor, dt: float) -> Tensor:
    """The step of Y in (17b) for the control u: (−f − u·v + ½|u|²)Δt − u·ΔW."""
    gain = record.log_ratio(u, step.sampling_control, step.increment, dt)
    return gain if step.running_cost is None else gain - step.running_cost * dt
