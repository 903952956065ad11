"""Adam and Gauss–Newton. Each maps a batch and its own memory to a step in θ and a new memory."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural.batch import Batch, Engine

Memory = dict[str, Tensor]

_MOMENTUM = 0.8
_DAMPING = 0.02  # of a typical path's entry in the Gram matrix
_ROUNDING = 1e-5  # of each path's own entry, which float32 blurs
_RELEVANCE = 10.0
_KL_CAP, _KL_SHARE = 2.0, 0.02


@dataclass(frozen=True)
class Descent:
    """What an optimiser needs from an iteration.

    Attributes:
        slopes: The loss's derivatives in the batch's leaves.
        used: (K,) The paths that the loss saw.
        starts: How many starts share the batch, each with a run of paths.
        rate: The learning rate, after its decay.
        reach: The largest distance of a log-weight from their mean.
    """

    engine: Engine
    batch: Batch
    slopes: dict[str, Tensor]
    used: Tensor
    starts: int
    rate: float
    off_policy: bool
    reach: float


def adam(descent: Descent, memory: Memory) -> tuple[Tensor, Memory]:
    """Kingma and Ba's rule, with their constants."""
    gradient = descent.batch.gradient(descent.slopes).double()
    count = memory.get("count", gradient.new_zeros(())) + 1
    mean = 0.9 * memory.get("mean", 0) + 0.1 * gradient
    square = 0.999 * memory.get("square", 0) + 0.001 * gradient.square()
    step = -descent.rate * mean / (1 - 0.9**count) / ((square / (1 - 0.999**count)).sqrt() + 1e-8)
    return step, {"count": count, "mean": mean, "square": square}


def gauss_newton(descent: Descent, memory: Memory) -> tuple[Tensor, Memory]:
    """δ = μδ′ + DJᵀ(JDJᵀ + λI)⁻¹(r − μJδ′), with r = Kc/2 and c the loss's slopes in the log-weights.

    For log-variance r is the centred log-weights. JᵀJ/K estimates the Fisher matrix, so δ is a natural gradient,
    found in the space of K paths. Each start has a free constant, which centres r and J. The last step δ′ is
    the prior mean, and the step's KL is capped.

    K paths cannot fix all weights. The diagonal prior D favours those that have moved far already, so that what
    a batch leaves open does not become noise in the weights that play no part.
    """
    if set(descent.slopes) != {"log_weight"}:
        raise InputError(
            "optimizer: gauss-newton needs a loss that is a function of log_weight alone. Use adam."
        )

    # On the control's own paths J has mean zero, and a free constant only removes noise. On other paths it would move
    # the minimum of a loss that a constant in the log-weights changes.
    slopes, used = descent.slopes["log_weight"], descent.used
    centring = not descent.off_policy or slopes.sum().abs() <= 1e-6 * slopes.abs().sum()
    jacobian = descent.batch.jacobian(used)
    start = torch.arange(len(used), device=used.device) // (len(used) // descent.starts)
    groups = (torch.nn.functional.one_hot(start) * used[:, None] * centring).to(jacobian.dtype)
    means = groups / groups.sum(0).clamp(min=1)

    last, travel = (memory.get(name, jacobian.new_zeros(jacobian.shape[1])) for name in ("step", "travel"))
    residual = slopes * (used.sum() / 2)
    residual = residual - groups.double() @ (residual @ means.double())
    # No step should try to move a log-weight further than they are spread, as one heavy weight would ask.
    residual = residual * (1.1 * descent.reach / (residual.abs().max() + 1e-300)).clamp(max=1)
    prior = 1 + _RELEVANCE * travel.abs() / (travel.abs().mean() + 1e-30)
    gram = descent.engine.gram(jacobian, prior)
    pull = gram @ means
    centred = gram.diagonal() + (groups * ((pull * means).sum(0) - 2 * pull)).sum(1)
    damping = _DAMPING * centred[used].median().clamp(min=0) + 1e-30
    gram.diagonal().mul_(1 + _ROUNDING).add_(damping)
    dual = _solve(gram, (residual - jacobian @ (_MOMENTUM * last)).to(gram.dtype), groups)
    step = _MOMENTUM * last + prior * (dual @ jacobian)
    fitted = residual - damping * dual  # Jδ, centred
    allowed = _KL_CAP + _KL_SHARE * residual.square().sum() / used.sum()
    divergence = 0.5 * descent.rate**2 * fitted.square().sum() / used.sum()
    step *= (allowed / divergence).sqrt().clamp(max=1).to(step.dtype)
    return descent.rate * step, {"step": step, "travel": travel + descent.rate * step}


def _solve(matrix: Tensor, target: Tensor, groups: Tensor) -> Tensor:
    """α in matrix·α + groups·c = target, with groupsᵀα = 0. NaN if `matrix` is not positive definite."""
    factor, fault = torch.linalg.cholesky_ex(matrix.T)  # symmetric, and so in the order that LAPACK wants
    halves = torch.linalg.solve_triangular(
        factor, torch.cat([target[:, None], groups], 1), upper=False
    ).double()
    half, free = halves[:, 0], halves[:, 1:]
    normal = free.T @ free
    normal.diagonal().add_(normal.diagonal() == 0)
    half = half - free @ torch.linalg.solve_ex(normal, half @ free).result
    dual = torch.linalg.solve_triangular(factor.T, half[:, None].to(factor.dtype), upper=True)[:, 0]
    return torch.where(fault == 0, dual, torch.nan)


OPTIMIZERS = {"gauss-newton": gauss_newton, "adam": adam}
