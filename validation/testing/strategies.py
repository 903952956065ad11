"""Hypothesis strategies for small problems, controls and batches. Everything is in float64."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

from hjb import neural, reference
from hjb.neural.losses import as_loss
from hjb.problem import Problem
from hjb.validation.walks import cost_from, variant

Kind = Literal["linear", "quadratic", "nonlinear"]

_RANDOM = st.integers(0, 2**16).map(np.random.default_rng)


@dataclass(frozen=True)
class SmallControl:
    """u = base + [1, t, z]·`parameters`, where z is x, or tanh x if `bent`."""

    parameters: Tensor
    bent: bool = False
    base: neural.Control | None = field(default=None, repr=False)

    def __call__(self, x: Tensor, t: float) -> Tensor:
        weights = self.parameters
        u = weights[0] + t * weights[1] + (x.tanh() if self.bent else x) @ weights[2:]
        return u if self.base is None else u + self.base(x, t)


@dataclass(frozen=True)
class Case:
    """A batch: a problem, u, standard normals (steps, paths, m), v or None for v = u, and y₀."""

    problem: Problem
    control: SmallControl
    noise: Tensor = field(repr=False)
    sampling_control: SmallControl | None = None
    y0: float = 0.0

    def paths(self, pathwise: bool = False) -> neural.Paths:
        v = self.sampling_control
        return neural.simulate(
            self.problem, self.control, noise=self.noise, sampling_control=v, pathwise=pathwise, y0=self.y0
        )

    def evaluate(self, loss: Any) -> tuple[float, np.ndarray]:
        """The loss on this batch, and its gradient in the control's parameters."""
        chosen, parameters = as_loss(loss), self.control.parameters.clone().requires_grad_()
        attached = replace(self, control=replace(self.control, parameters=parameters))
        value = chosen(attached.paths(chosen.pathwise))
        assert isinstance(value, Tensor) and value.numel() == 1, (
            "The loss must return one number, as a tensor."
        )
        assert value.requires_grad, "The loss does not depend on the control."
        return value.item(), torch.autograd.grad(value, parameters)[0].numpy()

    def with_terminal_cost(self, *, times: float = 1.0, plus: float = 0.0) -> "Case":
        """The same batch under times·g + plus. y₀ follows the constant, as −log Z does."""
        cost = cost_from(lambda x, t: times * self.problem.terminal_cost(x) + plus)
        return replace(self, problem=variant(self.problem, terminal_cost=cost), y0=self.y0 + plus)

    def __repr__(self) -> str:
        given = {name: value for name, value in self.problem.definition.items() if value is not None}
        controls = f"u = {self.control}, v = {self.sampling_control or 'u'}, y0 = {self.y0}"
        return f"Case({given}, {controls}, noise of shape {tuple(self.noise.shape)})"


@st.composite
def problems(
    draw: st.DrawFn, kind: Kind = "nonlinear", *, most_dim: int = 3, additive_noise: bool = False
) -> Problem:
    """Problems with a rectangular σ, a time-dependent drift and, at times, a running cost.

    `linear` and `quadratic` name the costs, under a linear drift. In a `nonlinear` problem σ may depend on x,
    unless `additive_noise`.
    """
    dim, columns, random = draw(st.integers(1, most_dim)), draw(st.integers(1, most_dim)), draw(_RANDOM)
    parameters = {
        "A": random.normal(0, 0.5, (dim, dim)),
        "B": np.eye(dim, columns) + random.normal(0, 0.2, (dim, columns)),
        "c": random.normal(0, 0.5, dim),
    }
    bends = {"linear": "", "quadratic": " + 0.3*sum(x**2)", "nonlinear": " + sum(cos(x))"}[kind]
    varying = kind == "nonlinear" and not additive_noise and draw(st.booleans())
    return Problem(
        dim=dim,
        horizon=draw(st.sampled_from([1.0, 0.3, 1.5])),
        start=random.normal(0, 0.5, dim),
        drift="A @ x + t*c" + " + sin(x)" * (kind == "nonlinear"),
        diffusion="B*(1 + 0.3*sin(x[0] + t))" if varying else "B",
        running_cost=f"t*sum(x){bends}" if draw(st.booleans()) else 0,
        terminal_cost=f"dot(c, x){bends}",
        parameters={name: value.round(2).tolist() for name, value in parameters.items()},
    )


@st.composite
def controls(draw: st.DrawFn, problem: Problem, *, bent: bool = True) -> SmallControl:
    """Controls of modest size. They are affine in x unless `bent`."""
    return SmallControl(
        torch.tensor(draw(_RANDOM).normal(0, 0.4, (2 + problem.dim, problem.noise_dim))), bent
    )


def _normals(draw: st.DrawFn, problem: Problem, paths: int) -> Tensor:
    shape = draw(st.integers(1, 5)), paths, problem.noise_dim
    return torch.tensor(draw(_RANDOM).standard_normal(shape))


def _other_control(draw: st.DrawFn, problem: Problem, off_policy: bool) -> SmallControl | None:
    if not off_policy:
        return None
    v = draw(controls(problem))
    return replace(v, parameters=v.parameters.flip(0))  # the simplest draw would be u itself


@st.composite
def cases(draw: st.DrawFn, *, off_policy: bool = False, additive_noise: bool = False) -> Case:
    """Batches of 2 to 24 paths of nonlinear problems, drawn under u, or under another v if `off_policy`."""
    problem = draw(problems(additive_noise=additive_noise))
    noise = _normals(draw, problem, draw(st.integers(2, 24)))
    u, v = draw(controls(problem)), _other_control(draw, problem, off_policy)
    return Case(problem, u, noise, v, draw(st.integers(-5, 5)))


@st.composite
def optima(draw: st.DrawFn, *, off_policy: bool = False) -> Case:
    """Batches at u* and y₀ = −log Z. The costs are linear, so that the chain's u* gives Q exactly.

    The 64 paths come in mirrored pairs.
    """
    problem = draw(problems("linear"))
    half = _normals(draw, problem, 32)
    truth = reference.solve(problem, steps=len(half), method="exact")
    zeros = torch.zeros(2 + problem.dim, problem.noise_dim, dtype=torch.float64)
    best = SmallControl(zeros, base=neural.from_numpy(truth.control))
    return Case(
        problem, best, torch.cat([half, -half], 1), _other_control(draw, problem, off_policy), -truth.log_z
    )


@st.composite
def grids(draw: st.DrawFn) -> Case:
    """Batches whose means are expectations, for polynomials of degree five or less in the noise.

    The noise is the three-point Gauss–Hermite grid, with each node repeated by its weight. The problem is
    linear-quadratic and the control affine, so the log-weight is quadratic in the noise.
    """
    problem = draw(problems("quadratic", most_dim=2))
    shape = draw(st.integers(2, 4 // problem.noise_dim)), problem.noise_dim
    nodes = np.array(list(itertools.product([-(3**0.5), 0, 0, 0, 0, 3**0.5], repeat=shape[0] * shape[1])))
    noise = torch.tensor(nodes).view(-1, *shape).transpose(0, 1)
    return Case(problem, draw(controls(problem, bent=False)), noise, y0=draw(st.integers(-5, 5)))
