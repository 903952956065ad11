"""The two truths of a problem, the SDE's and its Euler chain's, as functions of tensors."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hjb import reference
from hjb.errors import SolveError
from hjb.problem import Problem

_COARSE = 0.5


@dataclass(frozen=True)
class Field:
    """V and u* of a reference, on float64 tensors (paths, dim) on the CPU."""

    solution: reference.Solution

    def _states(self, x: Tensor) -> np.ndarray:
        # A path that has exploded is counted by its caller, and must not stop the others.
        return x.detach().double().nan_to_num(0.0, 0.0, 0.0).numpy()

    def control(self, x: Tensor, t: float) -> Tensor:
        """u*, continued beyond the reference's box so that paths can run on."""
        return torch.from_numpy(np.array(self.solution.control(self._states(x), t, outside="nearest")))

    def value(self, x: Tensor, t: float) -> Tensor:
        """V, continued in the same way."""
        return torch.from_numpy(np.array(self.solution.value(self._states(x), t, outside="nearest")))

    def covers(self, x: Tensor, t: float) -> Tensor:
        return torch.from_numpy(np.array(self.solution.covers(self._states(x), t))) & x.isfinite().all(1)

    def known_value(self, x: Tensor, t: float) -> Tensor:
        """V, and NaN wherever the reference does not vouch for it."""
        return torch.where(self.covers(x, t), self.value(x, t), torch.nan)

    def __str__(self) -> str:
        steps, method = self.solution.steps, self.solution.method
        return (
            f"SDE reference ({method})"
            if steps is None
            else f"reference for the {steps}-step chain ({method})"
        )


class Fault(str):
    """Why a method that applies gave no reference. The problem itself is then in doubt."""


@dataclass(frozen=True)
class Truth:
    """Whichever references exist. In place of a missing one stands the reason."""

    sde: Field | str
    chain: Field | str

    @classmethod
    def of(cls, problem: Problem, steps: int, spread: np.ndarray | None = None) -> "Truth":
        """With a `spread` of the starts, the references also cover those."""
        region = None if spread is None else (problem.start - 4.5 * spread, problem.start + 4.5 * spread)
        return cls(solved(problem, None, region), solved(problem, steps, region))

    @property
    def cautions(self) -> list[str]:
        """What a reader should know before any verdict."""
        if not (isinstance(self.sde, Field) and isinstance(self.chain, Field)):
            return [str(reason) for reason in (self.sde, self.chain) if isinstance(reason, Fault)][:1]
        bias = self.chain.solution.log_z - self.sde.solution.log_z
        coarse = (
            f"The verdict is about a chain whose log Z is {bias:+.2g} from the SDE's. More steps narrow that."
        )
        return [coarse] if abs(bias) > _COARSE else []

    @property
    def nearest(self) -> Field | None:
        """What sampled results are held against: the chain's truth, or else the SDE's."""
        return next((field for field in (self.chain, self.sde) if isinstance(field, Field)), None)


def solved(
    problem: Problem, steps: int | None, region: tuple[np.ndarray, np.ndarray] | None = None
) -> Field | str:
    """The reference, or why there is none. Its error enters the checks, so it need not warn."""
    try:
        with warnings.catch_warnings(action="ignore", category=reference.AccuracyWarning):
            return Field(reference.solve(problem, steps=steps, region=region))
    except SolveError as fault:
        kind = str if isinstance(fault, reference.NoReference) else Fault
        return kind(f"The {'SDE' if steps is None else 'chain'} has no reference. {fault}")
