"""Evaluates a loss on paths that may have blown up, missed the target, taken detours or set out from several starts."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hjb.errors import Error, InputError
from hjb.neural.batch import Batch
from hjb.neural.detours import Detours
from hjb.neural.losses import Loss
from hjb.neural.paths import Paths, log_mean_exp

_FAR_BELOW = 12.0
_MISS = 3.0
_TOO_RARE = -14.0
"""A detour is left out if both Pᵘ and Q draw it less often than it was drawn, by this logarithm."""


@dataclass(frozen=True)
class Score:
    """A batch's figures, as in `Iteration`, and the loss's derivatives. The figures leave detours out.

    Attributes:
        own: (K,) The paths without a detour.
        used: (K,) The paths whose weight is a number, be it zero, less the detours that are too rare to matter.
        lost: The share of paths whose weight is no number.
        hits: The share of paths whose weight is above zero.
        reach: The largest distance of a log-weight from the mean of its start.
    """

    loss: float
    log_z: float
    cost: float
    spread: float
    lost: float
    hits: float
    own: Tensor
    used: Tensor
    slopes: dict[str, Tensor]
    y0_slope: float = 0.0
    reach: float = 0.0


def score(batch: Batch, loss: Loss, y0: float | None, starts: int, detours: Detours | None = None) -> Score:
    """`y0` of None takes the batch's own best."""
    paths = batch.paths
    raw = paths.log_weight.detach()
    used = (raw < torch.inf) & (paths.final_states.abs().amax(1) < 1e30)
    hit = used & (raw > -torch.inf)
    own = torch.from_numpy(~detours.taken).to(raw.device) if detours else torch.ones_like(used)
    lost, hits = 1 - used[own].double().mean().item(), hit[own].double().mean().item()
    if not hits:
        return Score(torch.nan, -torch.inf, torch.inf, torch.nan, lost, hits, own, used, {})
    if loss.smooth and (paths.work[used] == torch.inf).any():
        raise InputError(
            "loss: this loss needs finite, differentiable costs, but they are infinite on some paths. Use log-variance."
        )
    weights = torch.where(hit, paths.sampling_log_weight, -torch.inf).view(starts, -1)
    log_z = log_mean_exp(weights[:, own[: len(weights.T)]].T)
    if detours:
        used = used & (
            own | (torch.fmax(weights.flatten() - raw, (weights - log_z[:, None]).flatten()) > _TOO_RARE)
        )
    with torch.enable_grad():
        softened = _softened(paths, hit, own, starts)
        values = softened.log_weight.detach().view(starts, -1)
        reach = (values - values.mean(1, keepdim=True)).abs().max().item()
        values = values.flatten()[own].view(starts, -1)
        mean, spread = values.mean().item(), values.var(1).mean().item()
        offset = raw.new_tensor(-mean if y0 is None else y0, requires_grad=True)
        softened = replace(softened, y0=offset)
        size = len(paths) // starts
        groups = (
            [softened.select(slice(i * size, (i + 1) * size)) for i in range(starts)]
            if starts > 1
            else [softened]
        )
        if not used.all():
            groups = [
                group.select(keep)
                for group, keep in zip(groups, used.view(starts, -1), strict=True)
                if keep.sum() > 1
            ]
        if not groups:
            return Score(torch.nan, -torch.inf, torch.inf, torch.nan, 1.0, hits, own, used, {})
        value = torch.stack([_evaluate(loss, group) for group in groups]).mean()
        value.backward()
    y0_slope = 0.0 if offset.grad is None else offset.grad.item()
    figures = spread if detours else value.item(), log_z.mean().item(), -mean, spread, lost, hits
    return Score(*figures, own, used, batch.slopes(), y0_slope, reach)


def _softened(paths: Paths, hit: Tensor, own: Tensor, starts: int) -> Paths:
    """Lower the work of paths with an infinite or absurd one, so that they count as clearly bad and no more.

    This is a finite stand-in for an infinite g that follows the control as it learns. Estimates never use it.
    A detour's log-weight can be far off on either side, and is kept near the others', so that it cannot drown them.
    """
    raw = torch.where(hit, paths.log_weight.detach(), torch.nan).view(starts, -1)
    usual = torch.where(own.view(starts, -1), raw, torch.nan)
    middle = usual.nanmedian(1, keepdim=True).values
    deviation = 1.5 * (usual - middle).abs().nanmedian()
    middle = middle.nan_to_num(usual.nanmedian().item())
    floor = torch.where(
        raw.isnan(), middle - _MISS - 2 * deviation, middle - _FAR_BELOW * (1 + deviation)
    ).flatten()
    near = middle + (raw - middle).nan_to_num(-torch.inf).clamp(-1 - 3 * deviation, 1 + 3 * deviation)
    changed, value = ~(raw.flatten() >= floor) | ~own, torch.where(own, floor, near.flatten())
    if not changed.any():
        return paths
    # The derivative stays the path's own.
    log_weight = torch.where(changed, _Replace.apply(paths.log_weight, value), paths.log_weight)
    return replace(
        paths,
        log_weight=log_weight,
        sampling_log_weight=torch.where(changed, value + _gap(paths), paths.sampling_log_weight),
    )


def _gap(paths: Paths) -> Tensor:
    return (paths.sampling_log_weight - paths.log_weight.detach()).nan_to_num(0.0)


class _Replace(torch.autograd.Function):
    @staticmethod
    def forward(context: object, original: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(context: object, *slopes: Tensor) -> tuple[Tensor, None]:
        return slopes[0], None


def _evaluate(loss: Loss, paths: Paths) -> Tensor:
    try:
        value = loss(paths)
    except Error:
        raise
    except Exception as fault:
        raise InputError(
            f"loss raised {type(fault).__name__}: {fault}. It is called with a neural.Paths."
        ) from fault
    if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
        raise InputError(
            "loss must return one number, as a tensor that depends on paths.log_weight or paths.controls."
        )
    return value.reshape(())
