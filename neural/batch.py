"""What training and estimation need from an engine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hjb.neural.detours import Detours
from hjb.neural.paths import Paths
from hjb.neural.streams import Stream
from hjb.problem import Problem

LEAVES = ("log_weight", "controls", "pathwise_cost", "pathwise_log_weight")


@dataclass(frozen=True)
class Ends:
    """All that is kept of paths that stream by: float64 log-weights (K,), work (K,) and final states (K, dim)."""

    log_weight: np.ndarray
    work: np.ndarray
    final_states: np.ndarray

    @classmethod
    def joined(cls, parts: list["Ends"]) -> "Ends":
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))


class Batch(ABC):
    """A record of paths, and its derivatives in the control's parameters θ, flat.

    The fields of `paths` named in `LEAVES` are leaves for autograd, so a loss's `backward` stops at them.
    """

    paths: Paths

    def slopes(self) -> dict[str, Tensor]:
        """After `backward`: the loss's derivative in each leaf that it used."""
        found = {name: self.paths.fetched.get(name, vars(self.paths).get(name)) for name in LEAVES}
        return {name: leaf.grad for name, leaf in found.items() if leaf is not None and leaf.grad is not None}

    def some_states(self, steps: slice) -> Tensor:
        """(steps, K, dim) The states before these steps."""
        return self.paths.states[:-1][steps]

    @abstractmethod
    def mute(self, steps: Tensor) -> None:
        """Leave the `steps` (N, K) that are True out of the derivatives of `log_weight`."""

    @abstractmethod
    def gradient(self, slopes: dict[str, Tensor]) -> Tensor:
        """(P,) The chain rule, from `slopes` to θ."""

    @abstractmethod
    def jacobian(self, used: Tensor) -> Tensor:
        """(K, P) J = −∂ log_weight/∂θ, with rows of zeros where `used` (K,) is False."""


class Engine(ABC):
    """Samples the chain of `steps` under one control. `problem` may change from call to call, as in exploration.

    `gain` multiplies the control. `starts` (K, dim) replaces x₀. `detours` are for paths drawn under the control.
    """

    steps: int
    paths_at_once: int
    """A good count for one call of `ends`."""
    torch_work: int = 0
    """The multiply-adds that torch does for one step of one path."""

    @abstractmethod
    def batch(
        self,
        problem: Problem,
        stream: Stream,
        count: int,
        *,
        gain: float = 1.0,
        starts: np.ndarray | None = None,
        detours: Detours | None = None,
    ) -> Batch:
        """Draw `count` paths and keep them whole. A batch holds until the next is drawn."""

    @abstractmethod
    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        """Draw `count` paths, in memory that does not grow with the steps."""

    def gram(self, jacobian: Tensor, prior: Tensor) -> Tensor:
        """J·diag(prior)·Jᵀ."""
        return (jacobian * prior) @ jacobian.T
