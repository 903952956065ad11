"""A small smooth control with three parameters, for identities that hold for every control."""

import numpy as np
import torch
from torch import Tensor

from hjb.problem import Problem


def unit_vector(random: np.random.Generator, size: int) -> np.ndarray:
    vector = random.standard_normal(size)
    return vector / np.linalg.norm(vector)


class Probe:
    """u(x, t) = Σ θⱼφⱼ(x, t), with φ = (1, sin z, cos(z + 2t/T))·e/√T.

    z is the distance travelled along σe in units of the noise, so that u suits a problem of any scale.
    It takes float64 only, which makes `simulate` keep that precision.
    """

    def __init__(self, problem: Problem, direction: np.ndarray, parameters: Tensor) -> None:
        self.problem, self.direction, self.parameters = problem, torch.tensor(direction), parameters
        push = problem.diffusion(problem.start[None], 0.0)[0] @ direction
        size = np.linalg.norm(push) or 1.0
        self.gauge = torch.tensor(push / size / (size * problem.horizon**0.5))

    def distance(self, x: Tensor) -> Tensor:
        return x @ self.gauge - torch.tensor(self.problem.start) @ self.gauge

    def features(self, x: Tensor, t: float) -> Tensor:
        """(K, 3) The length of each φⱼ along e."""
        z, horizon = self.distance(x), self.problem.horizon
        return torch.stack([torch.ones_like(z), z.sin(), (z + 2 * t / horizon).cos()], 1) / horizon**0.5

    def __call__(self, x: Tensor, t: float) -> Tensor:
        return (self.features(x, t) @ self.parameters)[:, None] * self.direction


def parameters(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def gradient(loss: Tensor, probe: Probe) -> np.ndarray:
    return torch.autograd.grad(loss, probe.parameters, retain_graph=True)[0].numpy()
