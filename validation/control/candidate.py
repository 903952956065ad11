"""Turns whatever a user brings into a control that the checks can call."""

import copy
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hjb import neural, reference
from hjb.errors import Error, InputError
from hjb.loading import load_object, names_python_object
from hjb.neural.controls import Checked
from hjb.problem import Problem
from hjb.validation.walks import CPU


class ControlFault(InputError):
    """The control raised an exception part-way along a path."""


@dataclass(frozen=True)
class Candidate:
    """The control under test. Calling it maps float64 states to float64 controls, on the CPU."""

    control: neural.Control
    name: str
    checked: Checked

    @property
    def for_sampling(self) -> neural.Control:
        """The built-in network as it is, for its compiled engine and its noise scale. Any other, guarded."""
        return self.control if type(self.control) is neural.Network else self

    @property
    def trained_steps(self) -> int | None:
        return getattr(self.control, "trained_steps", None)

    def __call__(self, x: Tensor, t: float) -> Tensor:
        try:
            # A reference's control may warn that it gives NaN.
            with torch.no_grad(), warnings.catch_warnings(action="ignore", category=reference.OutsideWarning):
                return self.checked(x, t).detach().double()
        except Error:
            raise
        except Exception as fault:
            raise ControlFault(
                f"control raised {type(fault).__name__} at t = {t:g}: {fault}. "
                "It must take any state, and any t from 0 up to the horizon."
            ) from fault


def as_candidate(given: Any, problem: Problem) -> Candidate:
    """From a run, its folder, `file.py:name`, a callable, a reference or its control, or "zero"."""
    control, name = _unwrapped(given, problem)
    if isinstance(control, torch.nn.Module):
        with suppress(TypeError, RuntimeError):  # some modules cannot be copied, and are called as they are
            control = copy.deepcopy(control).cpu().eval()  # the user's own keeps its device and its mode
    steps = neural.steps_for(problem, control)
    try:
        with warnings.catch_warnings(
            action="error", category=DeprecationWarning
        ):  # NumPy's, on meeting a tensor
            checked = Checked(control, problem, steps, CPU)
    except InputError as fault:
        if fault.__cause__ is None:
            raise
        control, checked = _second_try(control, problem, steps, fault)
    return Candidate(control, name, checked)


def _second_try(
    control: Any, problem: Problem, steps: int, fault: InputError
) -> tuple[neural.Control, Checked]:
    """On NumPy arrays; and failing that on tensors again, since a mere warning may have been the obstacle."""
    for attempt in (neural.from_numpy(control), control):
        try:
            return attempt, Checked(attempt, problem, steps, CPU)
        except InputError as second:
            if second.__cause__ is None:
                raise
    cause = fault.__cause__
    raise InputError(
        f"control raised {type(cause).__name__}: {cause}. It is called as control(x, t), "
        "with x a torch tensor or a "
        f"NumPy array of shape (paths, {problem.dim}) and t a float, and took neither."
    ) from cause


def _unwrapped(given: Any, problem: Problem) -> tuple[Any, str]:
    if isinstance(given, str | os.PathLike):
        source = os.fspath(given)
        if given == "zero":
            return neural.zero_control(problem), "u = 0"
        if names_python_object(source):
            return _unwrapped(load_object(source), problem)[0], source
        if source.endswith(".py"):
            raise InputError(f"control {source}: say which object is the control, as in {source}:control.")
        return neural.load(source, problem=problem), f"the run in {source}"
    if isinstance(given, neural.Run):
        return (
            given.control,
            f"a run of {given.iterations:,} iterations ({given.settings.loss}, {given.status})",
        )
    if isinstance(solution := getattr(given, "__self__", given), reference.Solution) and given in (
        solution,
        solution.control,
    ):
        if solution.problem.dim != problem.dim:
            raise InputError(
                f"control is a reference in {solution.problem.dim} dimensions, "
                f"but the problem has {problem.dim}."
            )
        whose = "SDE" if solution.steps is None else f"{solution.steps}-step chain"
        control: Any = neural.from_numpy(partial(solution.control, outside="nearest"))
        control.trained_steps = solution.steps
        return control, f"the reference's u* for the {whose}"
    return given, getattr(given, "__name__", type(given).__name__)
