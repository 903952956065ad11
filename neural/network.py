"""The built-in network, as a torch module."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.neural.architecture import END_RATES, NOISE_BOUND, NOISE_GAIN, Architecture
from hjb.problem import Problem


class Network(torch.nn.Module):
    """A control `network(x, t)`, for x (paths, dim) in float32 or float64 and t a float.

    It sees z = (x − centre)/scale, formed before the cast to float32, and gives `amplitude` times its output.
    The gain of output j multiplies the coordinate `partner[j]`, on which noise j acts most.

    Attributes:
        weights: All parameters, flat, in the order of `architecture.links`.
        trained_steps: The number of Euler steps that it was trained on, if it was.
    """

    centre: Tensor
    scale: Tensor
    amplitude: Tensor
    partner: Tensor

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        super().__init__()
        self.architecture = architecture
        self.trained_steps: int | None = None
        self.register_buffer("centre", torch.zeros(architecture.dim, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(architecture.dim, dtype=torch.float64))
        self.register_buffer("amplitude", torch.ones((), dtype=torch.float32))
        self.register_buffer("partner", torch.arange(architecture.noise_dim) % architecture.dim)
        self.weights = torch.nn.Parameter(torch.from_numpy(_initial_weights(architecture, seed)))

    @classmethod
    def paper_mlp(cls, problem: Problem, seed: int = 0) -> "Network":
        """Two tanh layers of 30 with weights N(0, 0.01²), as in Nüsken and Richter."""
        return cls(Architecture(problem.dim, problem.noise_dim, problem.horizon, (30, 30), "mlp"), seed)

    @classmethod
    def paper_densenet(cls, problem: Problem, seed: int = 0) -> "Network":
        """Two ReLU² layers of 30, each fed all earlier features, with weights N(0, 0.1²)."""
        return cls(Architecture(problem.dim, problem.noise_dim, problem.horizon, (30, 30), "densenet"), seed)

    @classmethod
    def idle(cls, problem: Problem) -> "Network":
        """u = 0, as cheaply as the compiled engine takes it."""
        idle = cls(Architecture(problem.dim, problem.noise_dim, problem.horizon, (1, 1), "mlp"))
        idle.weights.data.zero_()
        return idle

    @property
    def noise_scale(self) -> "NoiseScale | None":
        return NoiseScale(self) if self.architecture.noise_scale else None

    @torch.no_grad()
    def push(self, control: np.ndarray) -> None:
        """Set the output's bias, so that an untrained network gives the constant `control` (m,)."""
        self.matrix("time", "output")[0, : len(control)] = torch.as_tensor(control) / self.amplitude

    def matrix(self, source: str, target: str) -> Tensor:
        """A view of one link's weights."""
        names = [(link.source, link.target) for link in self.architecture.links]
        return self.matrices(self.weights)[names.index((source, target))]

    def extra_repr(self) -> str:
        return str(self.architecture)

    def forward(self, x: Tensor, t: float | Tensor) -> Tensor:
        return self.propose(x, t)[0].to(x.dtype)

    def propose(self, x: Tensor, t: float | Tensor, dt: float | None = None) -> tuple[Tensor, Tensor | None]:
        """u, and given a step `dt` the logarithm of the noise scale, where the network has one."""
        z = self.inputs(x)
        return self.head(z, self.layers(z, self.time_features(t), self.matrices(self.weights)), dt)

    def inputs(self, x: Tensor) -> Tensor:
        z = ((x - self.centre) / self.scale).to(self.weights.dtype)
        if not self.architecture.affine:
            return z
        return torch.cat([z, radius(z.square().mean(-1, keepdim=True), torch.sqrt)], -1)

    def time_features(self, t: float | Tensor) -> Tensor:
        """(..., features) for t of shape (...)."""
        shape, device = self.architecture, self.weights.device
        t = t.to(device, torch.float64) if isinstance(t, Tensor) else self.centre.new_full((), t)
        if not shape.affine:
            return torch.stack([torch.ones_like(t), t], -1).to(self.weights.dtype)
        share = t / shape.horizon
        features = [torch.ones_like(t), 2 * share - 1]
        features += [torch.cos(math.pi * k * share) for k in range(2, shape.waves + 2)]
        features += [2 * torch.exp(rate * (share - 1)) for rate in END_RATES]
        return torch.stack(features, -1).to(self.weights.dtype)

    def matrices(self, weights: Tensor) -> list[Tensor]:
        """Views of flat `weights`, one for each link."""
        links = self.architecture.links
        parts = weights.split([link.rows * link.columns for link in links], -1)
        return [
            part.unflatten(-1, (link.rows, link.columns)) for link, part in zip(links, parts, strict=True)
        ]

    def layers(self, z: Tensor, time: Tensor, matrices: list[Tensor]) -> Tensor:
        """The output units, before the head."""
        units, sizes = {"time": time, "state": z}, self.architecture.sizes
        for target in ("first", "second", "output"):
            total: Any = None
            for link, matrix in zip(self.architecture.links, matrices, strict=True):
                if link.target == target:
                    part = units[link.source][..., : link.rows] @ matrix
                    if link.columns < sizes[target]:
                        part = torch.nn.functional.pad(part, (0, sizes[target] - link.columns))
                    total = part if total is None else total + part
            if target != "output":
                units[target] = (
                    total.relu().square() if self.architecture.kind == "densenet" else total.tanh()
                )
        return total

    def head(self, z: Tensor, output: Tensor, dt: float | None) -> tuple[Tensor, Tensor | None]:
        shape = self.architecture
        parts = output.split(shape.noise_dim, -1)  # the common gain is left over at the end
        u = self.amplitude * (
            parts[0] + (parts[1] + parts[-1]) * z[..., self.partner] if shape.affine else parts[0]
        )
        if dt is None or not shape.noise_scale:
            return u, None
        bound, slope = self.noise_rule(dt)
        return u, bound * torch.tanh(parts[2] * slope)

    def noise_rule(self, dt: float) -> tuple[float, float]:
        """The bound and the slope in log s = bound·tanh(slope·output), for a step `dt`.

        The steps that fill one of training's share its bound, or they would narrow the paths many times over.
        """
        share = dt / self.architecture.horizon
        bound = NOISE_BOUND * min(1.0, share * (self.trained_steps or math.inf))
        return bound, NOISE_GAIN * share / bound


class NoiseScale:
    """`noise_scale(x, t, dt)` gives s (paths, m), by which a proposal scales the noise of a step: log s ≈ Δt·h(x, t).

    The chain's Q takes steps that are narrower or wider than P's, which no shift of the mean can follow.
    """

    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, x: Tensor, t: float, dt: float) -> Tensor:
        log_scale: Any = self.network.propose(x, t, dt)[1]
        return log_scale.exp()


def radius(mean_square: Any, sqrt: Any) -> Any:
    """The input that tells the size of z, about 0 where z is typical."""
    return 4.0 * (sqrt(mean_square + 0.1) - 1.0)


def _initial_weights(shape: Architecture, seed: int) -> np.ndarray:
    random, parts = np.random.default_rng(seed), []
    for link in shape.links:
        matrix = random.standard_normal((link.rows, link.columns))
        if not shape.affine:
            matrix *= 0.01 if shape.kind == "mlp" else 0.1
        elif link.target == "output":
            matrix *= 0  # training starts from u = 0
        elif link.source == "time":
            matrix *= 0.25
            matrix[0] *= 3  # the bias
        else:
            matrix *= 0.7 / math.sqrt(link.rows)
        parts.append(matrix.ravel())
    return np.concatenate(parts).astype(np.float32)
