"""Adam and Gauss–Newton. Each maps a batch and its own memory to a step in θ and a new memory."""

import os
from dataclasses import dataclass

import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural.batch import Batch, Engine


def K(n,d): return float(os.environ.get(n,d))

Memory = dict[str, Tensor]


@dataclass(frozen=True)
class Descent:
    """What an optimiser needs from an iteration.

    Attributes:
        slopes: The loss's derivatives in the batch's leaves.
        used: (K,) The paths that did not blow up.
        starts: How many starts share the batch, each with a run of paths.
        rate: The learning rate, after its decay.
    """

    engine: Engine
    batch: Batch
    slopes: dict[str, Tensor]
    used: Tensor
    starts: int
    rate: float


def adam(descent: Descent, memory: Memory) -> tuple[Tensor, Memory]:
    """Kingma and Ba's rule, with their constants."""
    gradient = descent.batch.gradient(descent.slopes).double()
    count = memory.get("count", gradient.new_zeros(())) + 1
    mean = 0.9 * memory.get("mean", 0) + 0.1 * gradient
    square = 0.999 * memory.get("square", 0) + 0.001 * gradient.square()
    step = -descent.rate * mean / (1 - 0.9**count) / ((square / (1 - 0.999**count)).sqrt() + 1e-8)
    return step, {"count": count, "mean": mean, "square": square}


def gauss_newton(descent: Descent, memory: Memory) -> tuple[Tensor, Memory]:
    """δ = μδ′ + Jᵀ(JJᵀ + λI)⁻¹(r − μJδ′), with r = Kc/2 and c the loss's slopes in the log-weights.

    For log-variance r is the centred log-weights. JᵀJ/K estimates the Fisher matrix, so δ is a natural gradient,
    found in the space of K paths. The last step δ′ is the prior mean, and the step's KL is capped.
    """
    if set(descent.slopes) != {"log_weight"}:
        raise InputError("optimizer: gauss-newton needs a loss that is a function of log_weight alone. Use adam.")
    slopes, count = descent.slopes["log_weight"], len(descent.used)

    def centred(values: Tensor) -> Tensor:
        groups = values.unflatten(0, (descent.starts, -1))
        return (groups - groups.mean(1, keepdim=True)).flatten(0, 1)

    jacobian = descent.batch.jacobian(descent.used)
    travel = memory.get("travel", jacobian.new_zeros(jacobian.shape[1]))
    T = travel.square()
    if K("GRP",0):
        net = descent.engine.network
        parts=[]
        for M in net.matrices(T):
            parts.append(((1-K("GRP",0))*M + K("GRP",0)*M.mean(1,keepdim=True)*M.mean(0,keepdim=True)/(M.mean()+1e-30)).flatten())
        T=torch.cat(parts)
    T = T**K("PW",0.5)
    scale = (1 + K("ARD",10) * (T / (T.mean() + 1e-30)).clamp(max=K("MX",1e9))).sqrt()
    jacobian *= scale
    gram = centred(centred(descent.engine.gram(jacobian).double()).T)
    residual = centred(slopes * (count / 2))
    prior = K("MOM",0.8) * memory.get("step", jacobian.new_zeros(jacobian.shape[1]))
    explained = centred((jacobian @ (prior / scale)).double())
    damping = K("DAMP",0.02) * gram.diagonal().median() + 1e-30
    gram.diagonal().add_(damping)
    factor = torch.linalg.cholesky_ex(gram).L
    half = torch.linalg.solve_triangular(factor, (residual - explained)[:, None], upper=False)
    dual = torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]
    step = prior + scale * (centred(dual).to(jacobian.dtype) @ jacobian)
    fitted = residual - damping * dual  # Jδ
    allowed = K("CAP",2) + K("CAPV",0.02) * residual.square().mean()
    shrink = (allowed / (0.5 * (descent.rate * fitted).square().mean())).sqrt().clamp(max=1).to(step.dtype)
    return descent.rate * shrink * step, {"step": shrink * step, "travel": K("FG",1) * travel + descent.rate * shrink * step}


OPTIMIZERS = {"gauss-newton": gauss_newton, "adam": adam}
