"""The path-space losses. Each maps a record of paths to a scalar. Equation numbers are Nüsken and Richter's."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hjb.errors import InputError, suggest
from hjb.neural.adjoints import lean_adjoint_target, matching_targets
from hjb.neural.paths import Paths, log_mean_exp

TRUST_REGION = 0.5


def relative_entropy(paths: Paths) -> Tensor:
    """J(u) = KL(Pᵘ | Q) − log Z, equations (14) and (16), differentiated through the simulation."""
    return _pathwise(paths.pathwise_cost).mean()


def cross_entropy(paths: Paths) -> Tensor:
    """KL(Q | Pᵘ), equation (14), with the weights of Q normalised over the batch."""
    weights = paths.sampling_log_weight.softmax(0)
    return (weights * torch.where(weights > 0, paths.log_weight - paths.log_z, 0)).sum()


def variance(paths: Paths) -> Tensor:
    """Var_v[dQ/dPᵘ], equation (15), with the batch's own estimate of Z."""
    return (paths.log_weight - paths.log_z).exp().var()


def _relative_variance(paths: Paths) -> Tensor:
    """Under a fixed v, the variance also falls to 0 as u flees from v's paths. This has the one zero at u*."""
    return (paths.log_weight - log_mean_exp(paths.log_weight)).exp().var()


def log_variance(paths: Paths) -> Tensor:
    """Var_v[log dQ/dPᵘ], equation (18). The sampling control v is frozen."""
    return paths.log_weight.var()


def moment(paths: Paths) -> Tensor:
    """E_v[(y₀ + Ỹ − g)²], equation (19)."""
    return (paths.y0 + paths.log_weight).square().mean()


def trust_region(paths: Paths) -> Tensor:
    """Log-variance towards (Pᵛ)^(1−α) Q^α, the nearest measure within a KL of Pᵛ (arXiv 2508.12511)."""
    return (paths.log_weight - (1 - _tempering(paths.sampling_log_weight)) * paths.sampling_log_weight).var()


def sticking_the_landing(paths: Paths) -> Tensor:
    """Relative entropy without the score term, whose mean is zero: its gradient is quiet at u*."""
    score = paths.log_weight - paths.log_weight.detach()
    return (score - _pathwise(paths.pathwise_log_weight)).mean()


def adjoint_matching(paths: Paths) -> Tensor:
    """½E∫|u + σᵀa|²dt, with a the lean adjoint of paths drawn under u (arXiv 2409.08861)."""
    return 0.5 * _squared_distance(paths, lean_adjoint_target(paths)).mean()


def soc_matching(paths: Paths) -> Tensor:
    """E_Q∫|u − w|²dt (arXiv 2312.02027), at the best of the reparameterisations M = exp(−γ(s − t))·I."""
    weights = paths.sampling_log_weight.softmax(0)
    with torch.no_grad():
        best = min(
            matching_targets(paths), key=lambda target: float(weights @ _squared_distance(paths, target))
        )
    return weights @ _squared_distance(paths, best)


def _squared_distance(paths: Paths, target: Tensor) -> Tensor:
    return (paths.controls - target).square().sum(0).sum(1, dtype=torch.float64) * paths.dt


def _pathwise(values: Tensor | None) -> Tensor:
    if values is None:
        raise InputError(
            "This loss differentiates through the simulation. Draw its paths with pathwise=True."
        )
    return values


def _tempering(log_weight: Tensor) -> Tensor:
    """The largest α ≤ 1 with KL(softmax(α·log_weight) | uniform) within the trust region."""
    centred = log_weight - log_weight.max()
    alphas = 2 ** -torch.arange(0, 40, 0.25, dtype=centred.dtype, device=centred.device)
    weights = (alphas[:, None] * centred).softmax(1)
    divergence = torch.xlogy(weights, weights * len(centred)).sum(1)
    return torch.where(divergence <= TRUST_REGION, alphas, alphas[-1]).max()


@dataclass(frozen=True)
class Loss:
    """A loss and what training must know about it.

    Attributes:
        function: Maps `Paths` to a scalar.
        pathwise: It differentiates through the simulation.
        on_policy: It is only right on paths drawn under u itself.
        adam_only: Why Gauss–Newton cannot minimise it, where it cannot.
        smooth: It needs the derivatives of b, f and g, so g must be finite.
        additive_noise: It is only right where σ does not depend on x.
        off_policy: What training minimises in its place under a `sampling_control`.
    """

    function: Callable[[Paths], Tensor]
    pathwise: bool = False
    on_policy: bool = False
    adam_only: str = ""
    smooth: bool = False
    additive_noise: bool = False
    off_policy: Callable[[Paths], Tensor] | None = None

    def __call__(self, paths: Paths) -> Tensor:
        return self.function(paths)


_THROUGH = "it differentiates through the simulation, and is no function of the log-weights"
_REGRESSION = "it is a regression on the control, and is no function of the log-weights"

LOSSES = {
    "relative-entropy": Loss(
        relative_entropy, pathwise=True, on_policy=True, adam_only=_THROUGH, smooth=True
    ),
    "cross-entropy": Loss(cross_entropy),
    "variance": Loss(variance, off_policy=_relative_variance),
    "log-variance": Loss(log_variance),
    "moment": Loss(moment, adam_only="centring the log-weights erases y₀, which leaves log-variance"),
    "trust-region": Loss(trust_region, on_policy=True),
    "sticking-the-landing": Loss(
        sticking_the_landing, pathwise=True, on_policy=True, adam_only=_THROUGH, smooth=True
    ),
    "adjoint-matching": Loss(
        adjoint_matching, on_policy=True, adam_only=_REGRESSION, smooth=True, additive_noise=True
    ),
    "soc-matching": Loss(soc_matching, adam_only=_REGRESSION, smooth=True, additive_noise=True),
}


def as_loss(loss: str | Loss | Callable[[Paths], Tensor]) -> Loss:
    """The loss of that name or function, or a user's own."""
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return next((known for known in LOSSES.values() if known.function is loss), Loss(loss))
    if loss not in LOSSES:
        raise InputError(f"loss: there is no loss {loss!r}. {suggest(str(loss), LOSSES)}")
    return LOSSES[loss]
