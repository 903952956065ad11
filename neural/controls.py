"""Controls: any callable `control(x, t)` from a tensor (paths, dim) and a float to (paths, m)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.errors import Error, InputError
from hjb.problem import Problem

Control = Callable[[Tensor, float], Tensor]


class NumpyControl:
    """A control that works on float64 NumPy arrays."""

    def __init__(self, function: Callable[[np.ndarray, float], Any]) -> None:
        self.function = function

    def __call__(self, x: Tensor, t: float) -> Tensor:
        values = self.function(x.detach().cpu().numpy().astype(np.float64), float(t))
        return torch.from_numpy(np.array(values, np.float64)).to(x)


def from_numpy(function: Callable[[np.ndarray, float], Any]) -> Control:
    """Adapt a control that works on NumPy arrays."""
    return NumpyControl(function)


def zero_control(problem: Problem) -> Control:
    """u = 0."""
    return lambda x, t: x.new_zeros(len(x), problem.noise_dim)


def trainable(control: Any) -> dict[str, Tensor]:
    """The parameters that make up θ, in its order."""
    named = control.named_parameters() if isinstance(control, torch.nn.Module) else ()
    return {name: parameter for name, parameter in named if parameter.requires_grad}


def resolves_in_float32(problem: Problem, steps: int) -> bool:
    """Whether float32 holds a state to a thousandth of a step's noise, and far from overflow."""
    sigma = problem.diffusion.entries(problem.start[None], 0.0)[0].reshape(problem.dim, -1)
    noise = np.linalg.norm(sigma, axis=1) * (problem.horizon / steps) ** 0.5
    noise = np.where(noise > 0, noise, noise.max() * problem.horizon / steps)
    return bool(np.all(np.abs(problem.start) * 1e-4 <= noise) and 1e-15 < noise.max() < 1e15)


class Checked:
    """A user's control, tried once at the start and then called in the precision that suits it and the problem.

    It takes states of either precision, and gives (paths, m) or a clear error.
    """

    def __init__(
        self, control: Control, problem: Problem, steps: int, device: torch.device, field: str = "control"
    ) -> None:
        if not callable(control):
            raise InputError(f"{field} must be a callable control(x, t), but is a {type(control).__name__}.")
        self.control, self.field, self.size = control, field, problem.noise_dim
        probe = torch.tensor(problem.start, device=device).repeat(7 if problem.dim != 7 else 11, 1)
        # A control that does not mind gets float64 where float32 cannot resolve a step.
        order = [torch.float32, torch.float64]
        if isinstance(control, NumpyControl) or not resolves_in_float32(problem, steps):
            order.reverse()
        faults = []
        for self.dtype in order:
            try:
                with torch.no_grad():
                    self(probe, 0.0)
                return
            except Error:
                raise
            except Exception as fault:
                faults.append(fault)
        raise InputError(
            f"{field} raised {type(faults[0]).__name__}: {faults[0]}. It is called as control(x, t), with x a "
            f"tensor (paths, {problem.dim}) and t a float. Wrap a NumPy control in neural.from_numpy."
        ) from faults[0]

    def __call__(self, x: Tensor, t: float) -> Tensor:
        u = self.control(x.to(self.dtype, copy=True), t)  # it may write into its argument
        if not isinstance(u, Tensor):
            u = torch.from_numpy(np.array(u)).to(x.device)
        if u.is_complex():
            raise InputError(f"{self.field} gives complex numbers, but must give real ones.")
        u = u if u.dtype in (torch.float32, torch.float64) else u.to(self.dtype)
        if u.shape == (len(x), self.size):
            return u
        if self.size == 1 and u.shape == (len(x),):
            return u[:, None]
        raise InputError(
            f"{self.field} gives shape {tuple(u.shape)} for {len(x)} paths, but must give "
            f"({len(x)}, {self.size}): a row for each path, and a column for each column of the diffusion."
        )
