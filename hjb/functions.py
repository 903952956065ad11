"""Users' functions of torch tensors, as coefficients. Only this module of the core imports torch."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hjb.coefficients import Array, Coefficient
from hjb.errors import InputError

_OF_STATE_ALONE = ("potential", "terminal_cost", "log_density")


class TorchFunction:
    """Calls a user's function in the precision that it can take, and holds it to its shape."""

    def __init__(self, field: str, function: Callable[..., Any], start: np.ndarray, *, timed: bool) -> None:
        self.field, self.function = field, function
        self.timed = not _accepts(function, 1) or (timed and _names_time(function))
        dim = len(start)
        # A count of paths that no other axis is likely to have tells the axis of paths from the rest.
        paths = next(count for count in (7, 11, 13) if count != dim)
        probe = torch.tensor(start).repeat(paths, 1)
        results, faults = {}, []
        for dtype in (torch.float64, torch.float32):
            try:
                with torch.no_grad():
                    results[dtype] = self._call(probe.to(dtype, copy=True), 0.0)
            except Exception as fault:
                faults.append(fault)
        if not results:
            call = f"{field}(x, t)" if timed else f"{field}(x)"
            raise InputError(
                f"{field} raised {type(faults[-1]).__name__}: {faults[-1]}. "
                f"It is called as {call}, with x a torch tensor of shape (paths, {dim})."
            ) from faults[-1]
        # A closure over a matrix of one precision raises on the other.
        self.dtype = next(iter(results)) if faults else None
        found = tuple(next(iter(results.values())).shape)
        self.per_path = found[:1] == (paths,)
        self.shape = found[1:] if self.per_path else found

    def _call(self, x: torch.Tensor, t: Any) -> torch.Tensor:
        # As a tensor, t suits torch.sin(t) and math.sin(t) alike.
        args = (x, torch.as_tensor(t, dtype=x.dtype)) if self.timed else (x,)
        return torch.as_tensor(self.function(*args), dtype=x.dtype, device=x.device)

    def values(self, x: torch.Tensor, t: Any) -> torch.Tensor:
        result = self._call(x.to(self.dtype or x.dtype, copy=True), t).to(x.dtype)  # it may write into x
        rows = len(x) if self.per_path else 1
        if result.numel() != rows * math.prod(self.shape):
            raise InputError(
                f"{self.field} gives shape {tuple(result.shape)} for {len(x)} paths. Keep one shape."
            )
        return result.reshape(rows, math.prod(self.shape))

    def __call__(self, x: Array, t: Any) -> Array:
        if not isinstance(x, np.ndarray):
            return self.values(x, t)
        with torch.no_grad():
            return self.values(torch.from_numpy(x.copy(order="K")), t).detach().numpy()


class Force(TorchFunction):
    """Minus the gradient of a potential."""

    def values(self, x: torch.Tensor, t: Any) -> torch.Tensor:
        nested = x.requires_grad and torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            at = x if nested else x.clone().requires_grad_()
            energy = super().values(at, t).sum()
            if not energy.requires_grad:
                raise InputError(
                    "potential has no gradient in x. Write it with torch operations, or give drift."
                )
            return -torch.autograd.grad(energy, at, create_graph=nested)[0]


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(getattr(function, "forward", function)).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # built-ins such as torch.sin have no signature
        return count == 1
    return True


def _names_time(function: Callable[..., Any]) -> bool:
    """Whether an optional second argument is t, and not a constant as in `lambda x, k=5: -k*x`."""
    if not _accepts(function, 2):
        return False
    second = list(inspect.signature(getattr(function, "forward", function)).parameters.values())[:2][-1]
    return second.name in ("t", "time") or second.kind is second.VAR_POSITIONAL


def function_coefficient(field: str, function: Callable[..., Any], start: np.ndarray) -> Coefficient:
    """The coefficient for `field`, in whatever shape `function` gives for one state."""
    kind = Force if field == "potential" else TorchFunction
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        wrapped = kind(field, function, start, timed=field not in _OF_STATE_ALONE)
    if not wrapped.per_path and field in _OF_STATE_ALONE:
        raise InputError(
            f"{field} gives shape {wrapped.shape} for a batch of paths, but must give (paths,). "
            "Did you mean .sum(dim=1)?"
        )
    if not wrapped.per_path and _varies(wrapped, start):
        raise InputError(
            f"{field} gives shape {wrapped.shape} for a batch of paths. Put the paths on axis 0."
        )
    return Coefficient(wrapped, wrapped.shape, uses_state=wrapped.per_path, uses_time=wrapped.timed)


def _varies(function: TorchFunction, start: np.ndarray) -> bool:
    """Whether a function without an axis of paths depends on x all the same, as after a bare `.sum()`."""
    near = np.tile(start, (17, 1))
    return not np.array_equal(function(near, 0.37), function(1.1 * near + 0.37, 0.37), equal_nan=True)
