"""The settings of a run: what was asked for, checked, with the rest derived from the problem."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hjb.errors import InputError, positive_number, suggest, whole_number
from hjb.neural.controls import trainable
from hjb.neural.losses import LOSSES, Loss
from hjb.neural.network import Network
from hjb.neural.optimisers import OPTIMIZERS
from hjb.neural.placement import WIDEST, architecture_for
from hjb.neural.simulation import check_record_size
from hjb.neural.stiffness import steps_for
from hjb.problem import Problem

PATHS_PER_START = 16
MAX_BATCH = 1_000_000
MAX_WIDTH = 2048
MAX_JACOBIAN = 400_000_000
MAX_GAUSS_NEWTON_BATCH = 8192

_USUAL_RECORD = 60_000_000


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run, as `train` documents it. `exploration` is its length in iterations at most."""

    loss: str
    optimizer: str
    lr: float
    iterations: int | None
    seconds: float | None
    batch: int
    steps: int
    width: int | None
    seed: int
    explore: bool
    exploration: int
    constant_rate: bool
    noise_scale: bool
    start_spread: list[float] | None
    y0: float | None
    off_policy: bool

    @property
    def detours(self) -> bool:
        """They need a loss whose minimum is the same on any paths, and that gives rare ones a say."""
        return self.loss == "log-variance" and self.explore and not self.off_policy

    @property
    def starts(self) -> int:
        return 1 if self.start_spread is None else self.batch // PATHS_PER_START


def resolve(problem: Problem, loss: Loss, control: Any, off_policy: bool, **asked: Any) -> Settings:
    """Check what was `asked`, where None leaves the choice to us, and refuse what is unsound."""
    name = next(
        (key for key, known in LOSSES.items() if known is loss), getattr(loss.function, "__name__", "own")
    )
    if control is not None and not trainable(control):
        raise InputError("control must be a torch.nn.Module with parameters to train.")
    if control is not None and asked["width"] is not None:
        raise InputError("width sets the built-in network, so it cannot go with control. Leave one out.")
    built_in = control is None or type(control) is Network
    # Under a fixed v, only log-variance is sure to have residuals that vanish at u*, as Gauss–Newton wants.
    suits_adam = loss.adam_only or not built_in or (off_policy and name != "log-variance")
    optimizer = asked["optimizer"] or ("adam" if suits_adam else "gauss-newton")
    if optimizer not in OPTIMIZERS:
        raise InputError(
            f"optimizer: there is no optimizer {optimizer!r}. {suggest(str(optimizer), OPTIMIZERS)}"
        )
    newton = optimizer == "gauss-newton"
    can_scale = (
        not off_policy and not loss.smooth and built_in and (control is None or bool(control.noise_scale))
    )
    noise_scale = (
        can_scale and newton and name == "log-variance"
        if asked["noise_scale"] is None
        else asked["noise_scale"]
    )
    spread = as_spread(asked["start_spread"], problem.dim)
    if newton and loss.adam_only:
        raise InputError(
            f"optimizer: gauss-newton cannot minimise {name}, because {loss.adam_only}. Use adam."
        )
    if off_policy and loss.on_policy:
        raise InputError(
            f"sampling_control: {name} is only right on the control's own paths. Use log-variance."
        )
    if loss.additive_noise and problem.diffusion.uses_state:
        raise InputError(f"loss: {name} is biased where the diffusion depends on x. Use log-variance.")
    if noise_scale and not can_scale:
        raise InputError(
            "noise_scale needs the built-in network on its own paths, and a loss of the log-weights."
        )
    if spread and name == "moment":
        raise InputError(
            "start_spread: moment has one y₀ for all starts, but V differs among them. Use log-variance."
        )

    def given(field: str, least: int, most: int) -> Any:
        return None if asked[field] is None else whole_number(field, asked[field], least, most)

    steps, width = steps_for(problem, control, asked["steps"]), given("width", 1, MAX_WIDTH)
    size = sum(map(torch.numel, trainable(control).values()))
    size = size or architecture_for(problem, width, noise_scale, min(problem.dim, WIDEST)).parameter_count
    room = min(MAX_JACOBIAN // size, _USUAL_RECORD // (steps * (problem.dim + problem.noise_dim)))
    usual = 256 if problem.dim == 1 and not spread else 512
    batch = given("batch", 2, MAX_BATCH) or max(32, min(usual, room // PATHS_PER_START * PATHS_PER_START))
    if spread and batch % PATHS_PER_START:
        raise InputError(
            f"batch must be a multiple of {PATHS_PER_START}, the paths from each start, but is {batch}."
        )
    check_record_size("batch", problem, batch, steps)
    if newton and (batch > MAX_GAUSS_NEWTON_BATCH or batch * size > MAX_JACOBIAN):
        most = min(MAX_GAUSS_NEWTON_BATCH, MAX_JACOBIAN // size)
        raise InputError(
            f"batch: gauss-newton takes up to {most:,} paths with this network. Take fewer, or use adam."
        )
    if asked["y0"] is not None and not math.isfinite(asked["y0"]):
        raise InputError(f"y0 must be a finite number, but is {asked['y0']}.")
    default_rate = 0.5 if newton else 0.005
    return Settings(
        loss=name,
        optimizer=optimizer,
        lr=default_rate if asked["lr"] is None else positive_number("lr", asked["lr"]),
        iterations=given("iterations", 1, 10**9),
        seconds=None if asked["seconds"] is None else positive_number("seconds", asked["seconds"]),
        batch=batch,
        steps=steps,
        width=width,
        seed=whole_number("seed", asked["seed"], 0, 2**63),
        explore=asked["explore"] is None or bool(asked["explore"]),
        exploration=100 if newton else 500,
        constant_rate=bool(asked["constant_rate"]),
        noise_scale=bool(noise_scale),
        start_spread=spread,
        y0=None if asked["y0"] is None else float(asked["y0"]),
        off_policy=off_policy,
    )


def as_spread(spread: Any, dim: int) -> list[float] | None:
    try:
        values = np.broadcast_to(np.asarray(0 if spread is None else spread, np.float64), dim)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"start_spread must be a standard deviation, or {dim} of them, but is {spread!r}.")
    return values.tolist() if values.any() else None
