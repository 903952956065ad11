"""`simulate`: a record of paths for any control, with plain autograd."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.errors import InputError, whole_number
from hjb.neural import euler
from hjb.neural.controls import Checked, Control
from hjb.neural.paths import Paths
from hjb.neural.quiet import parameter_count, quiet_libraries
from hjb.neural.stiffness import steps_for
from hjb.neural.streams import Stream
from hjb.problem import Problem

MAX_RECORD = 500_000_000


def check_record_size(field: str, problem: Problem, paths: int, steps: int) -> None:
    if (size := paths * steps * (problem.dim + problem.noise_dim)) > MAX_RECORD:
        raise InputError(
            f"{field}: {paths:,} whole paths of {steps:,} steps hold {size:,} numbers, and the limit is "
            f"{MAX_RECORD:,}. Take fewer paths or steps."
        )


def simulate(
    problem: Problem,
    control: Control,
    *,
    paths: int = 1000,
    steps: int | None = None,
    seed: int = 0,
    sampling_control: Control | None = None,
    pathwise: bool = False,
    noise: Tensor | None = None,
    starts: Any = None,
    y0: Tensor | float = 0.0,
    device: str | torch.device = "cpu",
) -> Paths:
    """Draw paths and keep them whole. The record is differentiable in whatever `control` depends on.

    Args:
        sampling_control: v. By default `control` itself, frozen.
        pathwise: Also differentiate through the simulation, as relative entropy does.
        noise: Standard normals (steps, paths, m) in place of the seed's. They then set `steps` and `paths`.
        starts: (paths, dim) in place of x₀.
        y0: The moment loss's scalar.
    """
    if pathwise and sampling_control is not None:
        raise InputError(
            "sampling_control cannot go with pathwise=True: a pathwise loss samples under u itself."
        )
    if noise is not None:
        if noise.ndim != 3 or noise.shape[2] != problem.noise_dim:
            raise InputError(
                f"noise has shape {tuple(noise.shape)}. Give (steps, paths, {problem.noise_dim})."
            )
        steps, paths = noise.shape[:2]
    steps, paths = steps_for(problem, control, steps), whole_number("paths", paths, 1, MAX_RECORD)
    check_record_size("paths", problem, paths, steps)
    device = torch.device(device)
    start = torch.as_tensor(problem.start if starts is None else np.asarray(starts), dtype=torch.float64)
    if start.shape not in ((problem.dim,), (paths, problem.dim)):
        raise InputError(f"starts has shape {tuple(start.shape)}. Give ({paths}, {problem.dim}).")
    u = Checked(control, problem, steps, device)
    v = (
        None
        if sampling_control is None
        else Checked(sampling_control, problem, steps, device, "sampling_control")
    )
    normals = (
        Stream.of(seed, "simulate").normals(steps, paths, problem.noise_dim, device)
        if noise is None
        else noise
    )

    def proposal(x: Tensor, t: float) -> tuple[Tensor, None]:
        return u(x, t), None

    first = start.to(device).expand(paths, -1).contiguous()
    walk = euler.walk(problem, proposal, first, normals, steps, sampling_control=v, pathwise=pathwise)
    with quiet_libraries(paths * parameter_count(control)):
        return replace(euler.record(problem, list(walk), proposal if pathwise else None), y0=y0)
