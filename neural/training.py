"""`train`: sets a run up, loops, and keeps it safe on disk."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.errors import InputError, SolveError
from hjb.kernels import clock
from hjb.neural import ranks, runs
from hjb.neural.controls import Control
from hjb.neural.engines import device_for, engine_for
from hjb.neural.exploration import Easer, Easing
from hjb.neural.fingerprint import fingerprint
from hjb.neural.history import History, Iteration
from hjb.neural.losses import Loss, as_loss
from hjb.neural.network import Network
from hjb.neural.paths import Paths
from hjb.neural.placement import network_for, rate_share
from hjb.neural.quiet import quiet_libraries
from hjb.neural.runs import Folder, Run
from hjb.neural.schedule import Schedule
from hjb.neural.scouting import Survey, survey
from hjb.neural.settings import Settings, resolve
from hjb.neural.trainer import State, Trainer, set_weights, weights_of
from hjb.problem import Problem

_CHECKPOINT_EVERY = 2.0


@dataclass(frozen=True)
class Progress(Iteration):
    """What a callback gets: the iteration, the control after its step, and the seconds left where they are known."""

    remaining: float | None
    control: torch.nn.Module = field(repr=False)

    def __str__(self) -> str:
        stage = f"exploring {self.level:.0%}" if self.level < 1 else "training"
        left = "until it converges" if self.remaining is None else f"{self.remaining:.0f} s left"
        return f"{stage}: iteration {self.iteration}, loss {self.loss:.4g}, log Z {self.log_z:.4f}, {left}"


def train(
    problem: Problem,
    *,
    loss: str | Loss | Callable[[Paths], Tensor] | None = None,
    optimizer: str | None = None,
    lr: float | None = None,
    iterations: int | None = None,
    seconds: float | None = None,
    batch: int | None = None,
    steps: int | None = None,
    width: int | None = None,
    seed: int | None = None,
    control: torch.nn.Module | None = None,
    sampling_control: Control | None = None,
    callback: Callable[[Progress], Any] | None = None,
    explore: bool | None = None,
    constant_rate: bool | None = None,
    noise_scale: bool | None = None,
    start_spread: Any = None,
    y0: float | None = None,
    device: str | torch.device = "auto",
    engine: str = "auto",
    out: Folder | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Run:
    """Train a control. Whatever is None is derived from the problem, or on `resume` taken from the run.

    Args:
        loss: A name in `LOSSES` (default `log-variance`), or a function from `Paths` to a scalar.
        optimizer: `gauss-newton` (the default where the loss and the control allow it) or `adam`.
        lr: The learning rate before its decay.
        iterations, seconds: Limits that the run plans for. With neither it stops when it has converged.
        batch: Paths in an iteration.
        steps: Euler steps.
        width: Units in each hidden layer of the built-in network.
        seed: Default 0.
        control: A module of your own, called as `control(x, t)`. It is trained in place.
        sampling_control: v, to draw the paths under. By default the control itself, frozen.
        callback: Called with a `Progress` after each iteration, off the clock. Return True to stop.
        explore: False trains on the true problem and the control's own paths, as for a control that is already good.
        constant_rate: True keeps the rate from rising at first and decaying later.
        noise_scale: Train a noise scale beside the control. The default method does, since it learns faster so.
        start_spread: Draw starts from a normal around x₀ with this standard deviation (one, or one a coordinate).
        y0: The moment loss's first y₀. By default the first batch's best.
        device: `auto`, `cpu` or `cuda`.
        engine: `auto`, `compiled` or `torch`.
        out: A folder for checkpoints and the result.
        resume: Continue the run in `out`.
        overwrite: Replace a run that is in `out`.

    A run that diverges is returned with that status and its last good control.
    """
    began = clock()
    asked = {name: value for name, value in locals().items() if name in Settings.__dataclass_fields__}
    earlier = _earlier_run(problem, out, control) if resume else None
    if earlier:
        control = earlier.control
    chosen = as_loss(loss or (earlier.settings.loss if earlier else "log-variance"))
    settings = _settings(problem, chosen, control, sampling_control is not None, asked, earlier)
    if settings.off_policy and chosen.off_policy:
        chosen = replace(chosen, function=chosen.off_policy)
    where = device_for(device, control)
    out = out if ranks.leads() else None
    if out is not None and not earlier:
        runs.prepare(out, overwrite=overwrite)
    with quiet_libraries():
        easer = Easer(problem, settings.steps)
        control, state = (earlier.control, earlier.state) if earlier else _set_out(control, easer, settings)
    if (
        state.rescale
        and not earlier
        and lr is None
        and width is None
        and settings.optimizer == "gauss-newton"
    ):
        settings = replace(settings, lr=settings.lr * rate_share(control))
    if isinstance(control, Network):
        control.trained_steps = settings.steps
    options = {
        "noise_scale": settings.noise_scale,
        "sampling_control": sampling_control,
        "pathwise": chosen.pathwise,
    }
    sampler = engine_for(control.to(where), problem, settings.steps, name=engine, device=where, **options)  # type: ignore[arg-type]
    with quiet_libraries(sampler.torch_work * settings.batch):
        state = _moved(state, where)
        state = replace(state, seconds=state.seconds + ranks.agreed(clock() - began))
        run = Run(
            control,
            earlier.history if earlier else History(),
            "running",
            "",
            settings,
            fingerprint(problem),
            state,
            ranks.count(),
        )
        return _loop(Trainer(control, sampler, easer, chosen, settings), run, callback, out)


def _earlier_run(problem: Problem, out: Folder | None, control: torch.nn.Module | None) -> Run:
    if out is None:
        raise InputError("resume needs out, the folder of the run to continue.")
    run = runs.load_run(out, problem=problem, control=control)
    if run.problem["start"] != problem.start.tolist():
        raise InputError(f"resume: {out} was trained from another start. Give the same one.")
    return run


def _settings(
    problem: Problem, loss: Loss, control: Any, off_policy: bool, asked: dict[str, Any], earlier: Run | None
) -> Settings:
    asked.pop("loss")
    if earlier is None:
        return resolve(problem, loss, control, off_policy, **asked | {"seed": asked["seed"] or 0})
    saved = vars(earlier.settings)
    merged = {name: saved[name] if value is None else value for name, value in asked.items()}
    if asked["iterations"] is not None or asked["seconds"] is not None:  # a new limit replaces both old ones
        merged |= {"iterations": asked["iterations"], "seconds": asked["seconds"]}
    settings = replace(
        resolve(problem, loss, control, off_policy, **merged | {"width": None}), width=merged["width"]
    )
    for name, value in vars(settings).items():
        if value != saved[name] and name not in ("iterations", "seconds"):
            raise InputError(
                f"resume: the run has {name} = {saved[name]}, not {value}. Only its limits can change."
            )
    return settings


def _moved(state: State, device: torch.device) -> State:
    parts = {name: getattr(state, name) for name in ("weights", "good", "memory")}
    tensors: Any = {
        name: {key: value.to(device) for key, value in part.items()} for name, part in parts.items()
    }
    return replace(state, **tensors)


def _set_out(
    control: torch.nn.Module | None, easer: Easer, settings: Settings
) -> tuple[torch.nn.Module, State]:
    """The control, built if none is given, and the state before the first iteration."""
    problem, failure, build = easer.problem, "", control is None
    explore, found = settings.explore and not settings.off_policy, Survey(Easing(), problem.start[None])
    try:
        if explore or build:
            found = survey(easer, settings.steps, settings.seed, explore=explore)
    except SolveError as fault:
        failure = str(fault)
    if control is None:
        options: dict[str, Any] = {name: getattr(settings, name) for name in ("width", "noise_scale", "seed")}
        control = network_for(problem, found.final_states, spread=settings.start_spread or 0, **options)
        control.amplitude *= found.easing.heat
    weights, schedule = weights_of(control), Schedule(level=0.0 if build or found.easing != Easing() else 1.0)
    return control, State(
        weights, weights, found.easing, schedule, y0=settings.y0, rescale=build, failure=failure
    )


def _loop(trainer: Trainer, run: Run, callback: Callable[[Progress], Any] | None, out: Folder | None) -> Run:
    settings, history, state = run.settings, run.history, run.state
    status, saved_at = "", -math.inf
    recent: list[float] = []

    def snapshot(status: str) -> Run:
        set_weights(run.control, state.weights)
        result = replace(
            run, history=history[: state.iteration], status=status, message=state.failure, state=state
        )
        if out is not None:
            result.save(out, overwrite=True)
        return result

    if state.schedule.done and not state.failure:
        state = replace(state, schedule=state.schedule.extended(settings, state.iteration, state.seconds))
    try:
        while not (status or state.failure or state.schedule.done):
            began = clock()
            if began - saved_at > _CHECKPOINT_EVERY and out is not None:
                snapshot("running")
                saved_at = clock()
            following, found = trainer.iterate(state)
            recent = [*recent[-8:], ranks.agreed(clock() - began)]
            pace, seconds, count = float(np.median(recent)), state.seconds + recent[-1], following.iteration
            level = state.schedule.level if state.easing != Easing() else 1.0
            figures = found.loss, found.log_z, found.cost, found.spread, level, trainer.rate(state)
            history.append(
                Iteration(count, seconds, count * settings.batch, *figures, following.rejections > 0)
            )
            left = state.schedule.remaining(settings, count, seconds, pace)
            schedule = state.schedule.advanced(settings, history, found, left)
            state = replace(following, seconds=seconds, schedule=schedule)
            if callback is not None:
                set_weights(run.control, state.weights)
                remaining = None if math.isinf(left) else max(0.0, left * pace)
                answer = callback(Progress(**vars(history[-1]), remaining=remaining, control=run.control))
                if answer is True or (getattr(answer, "dtype", None) in (np.bool_, torch.bool) and answer):
                    status = "stopped"
    except BaseException:
        snapshot("interrupted")
        raise
    if state.failure:
        return snapshot("diverged")
    return snapshot(status or ("finished" if settings.iterations or settings.seconds else "converged"))
