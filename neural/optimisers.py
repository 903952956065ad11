"""Adam and Gauss–Newton. Each maps a batch and its own memory to a step in θ and a new memory."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural.batch import Batch, Engine

Memory = dict[str, Tensor]

_MOMENTUM = 0.8
_DAMPING = 0.02  # of a typical path's entry in the Gram matrix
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
    found in the space of K paths. The last step δ′ is the prior mean, and the step's KL is capped.

    K paths cannot fix all weights. The diagonal prior D favours those that have moved far already, so that what
    a batch leaves open does not become noise in the weights that play no part.
    """
    if set(descent.slopes) != {"log_weight"}:
        raise InputError(
            "optimizer: gauss-newton needs a loss that is a function of log_weight alone. Use adam."
        )

    # On the control's own paths J has mean zero, and centring only removes noise. On other paths it would move the
    # minimum of a loss that a constant in the log-weights changes.
    slopes = descent.slopes["log_weight"]
    centring = not descent.off_policy or slopes.sum().abs() <= 1e-6 * slopes.abs().sum()

    def centred(values: Tensor) -> Tensor:
        groups = values.unflatten(0, (descent.starts, -1))
        used = descent.used.view(descent.starts, -1, *[1] * (values.ndim - 1))
        mean = groups.sum(1, keepdim=True) / used.sum(1, keepdim=True).clamp(min=1)
        return (groups - mean).mul_(used).flatten(0, 1) if centring else values

    jacobian = descent.batch.jacobian(descent.used)
    last, travel = (memory.get(name, jacobian.new_zeros(jacobian.shape[1])) for name in ("step", "travel"))
    residual = centred(slopes * (descent.used.sum() / 2))
    # No step should try to move a log-weight further than they are spread, as one heavy weight would ask.
    residual = residual * (1.1 * descent.reach / (residual.abs().max() + 1e-300)).clamp(max=1)
    unexplained = residual - centred((jacobian @ (_MOMENTUM * last)).double())
    root = (1 + _RELEVANCE * travel.abs() / (travel.abs().mean() + 1e-30)).sqrt()
    gram = centred(centred(descent.engine.gram(jacobian.mul_(root)).double()).T)
    damping = _DAMPING * gram.diagonal()[descent.used].median() + 1e-30
    gram.diagonal().add_(damping)
    factor = torch.linalg.cholesky_ex(gram).L
    half = torch.linalg.solve_triangular(factor, unexplained[:, None], upper=False)
    dual = torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
    step = _MOMENTUM * last + root * (centred(dual).to(jacobian.dtype) @ jacobian)
    fitted = residual - damping * dual  # Jδ
    allowed = _KL_CAP + _KL_SHARE * residual.square().mean()
    step *= (allowed / (0.5 * (descent.rate * fitted).square().mean())).sqrt().clamp(max=1).to(step.dtype)
    return descent.rate * step, {"step": step, "travel": travel + descent.rate * step}


OPTIMIZERS = {"gauss-newton": gauss_newton, "adam": adam}
