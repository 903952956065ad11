"""Evaluates a loss on paths that may have blown up, missed the target, taken detours or set out from several starts."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hjb.errors import Error, InputError
from hjb.neural.batch import Batch
from hjb.neural.detours import Detours
from hjb.neural.losses import Loss
from hjb.neural.paths import Paths

_FAR_BELOW = 12.0
_MISS = 3.0
_ABSURD = 100.0
_TOO_RARE = -14.0
"""A detour is left out if both Pᵘ and Q draw it less often than it was drawn, by this logarithm, or if
its cost is infinite."""


@dataclass(frozen=True)
class Score:
    """A batch's figures, as in `Iteration`, and the loss's derivatives. The figures leave detours out.

    Attributes:
        own: (K,) The paths without a detour.
        used: (K,) The paths whose weight is a number, be it zero, less the detours that are too rare to matter.
        lost: The share of paths whose weight is no number.
        hits: The share of paths whose weight is above zero.
        reach: The largest distance of a log-weight from the mean of its start.
        effort: Twice the median of log dPᵘ/dP, which is about E∫|u|²dt.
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
    effort: float = 0.0


@np.errstate(all="ignore")
def score(batch: Batch, loss: Loss, y0: float | None, starts: int, detours: Detours | None = None) -> Score:
    """`y0` of None takes the batch's own best. The figures are worked out in NumPy, whose small calls cost less."""
    paths = batch.paths

    def by_start(values: Tensor) -> np.ndarray:
        return values.detach().cpu().numpy().reshape(starts, -1)

    def by_path(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values.ravel()).to(paths.work.device)

    raw, sampled = by_start(paths.log_weight), by_start(paths.sampling_log_weight)
    used = (raw < np.inf) & (by_start(paths.final_states.abs().amax(1)) < 1e30)
    hit = used & (raw > -np.inf)
    own = ~detours.taken.reshape(starts, -1) if detours else np.ones_like(used)
    lost, hits = float(1 - used[own].mean()), float(hit[own].mean())
    nothing = Score(np.nan, -np.inf, np.inf, np.nan, lost, hits, by_path(own), by_path(used), {})
    if not hits:
        return nothing
    if loss.smooth and (by_start(paths.work)[used] == np.inf).any():
        raise InputError(
            "loss: this loss needs finite, differentiable costs, but they are infinite on some paths. Use log-variance."
        )
    weights = np.where(hit & own, sampled, -np.inf)
    log_z = np.logaddexp.reduce(weights, 1, keepdims=True) - np.log(own[0].sum())
    values = _softened(np.where(hit, raw, np.nan), own)
    relevant = own | (np.fmax(sampled - raw, sampled - log_z) > _TOO_RARE)
    if (absurd := hit & (raw < values - _ABSURD)).any():
        relevant |= by_start(_mute_runaways(batch, by_path(absurd), by_path(hit & own & ~absurd)))
    used &= relevant
    usual = values[own].reshape(starts, -1)
    mean, spread = float(usual.mean()), float(usual.var(1, ddof=1).mean())
    with torch.enable_grad():
        paths = replace(
            paths, y0=(offset := paths.work.new_tensor(-mean if y0 is None else y0).requires_grad_())
        )
        if (changed := values != raw).any():  # the derivative stays the path's own
            paths = replace(
                paths,
                log_weight=_Replace.apply(paths.log_weight, by_path(values)),
                sampling_log_weight=by_path(
                    np.where(changed, values + np.nan_to_num(sampled - raw), sampled)
                ),
            )
        members = [i * len(keep) + np.flatnonzero(keep) for i, keep in enumerate(used) if keep.sum() > 1]
        if not members:
            return replace(nothing, lost=1.0)
        groups = [paths if len(index) == len(paths) else paths.select(by_path(index)) for index in members]
        value = torch.stack([_evaluate(loss, group) for group in groups]).mean()
        value.backward()
    figures = spread if detours else value.item(), float(log_z.mean()), -mean, spread, lost, hits
    y0_slope = 0.0 if offset.grad is None else offset.grad.item()
    reach = float(np.abs(values - values.mean(1, keepdims=True)).max())
    effort = -2 * float(np.median((raw + by_start(paths.work))[hit & own]))
    return Score(*figures, nothing.own, by_path(used), batch.slopes(), y0_slope, reach, effort)


def _softened(raw: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Raise the log-weights (starts, paths) that are NaN or absurd, so that they count as clearly bad and no more.

    This is a finite stand-in for an infinite g that follows the control as it learns. Estimates never use it.
    A detour's log-weight can be far off on either side, and is kept near the others', so that it cannot drown them.
    """
    usual = np.where(own, raw, np.nan)
    middle = _median(usual)
    deviation = 1.5 * _median(np.abs(usual - middle).reshape(1, -1))
    middle = np.where(np.isnan(middle), _median(usual.reshape(1, -1)), middle)
    below = np.where(np.isnan(raw), _MISS + 2 * deviation, _FAR_BELOW * (1 + deviation))
    near = 1 + 3 * deviation
    return np.fmin(np.fmax(raw, middle - np.where(own, below, near)), np.where(own, np.inf, middle + near))


def _mute_runaways(batch: Batch, absurd: Tensor, sound: Tensor) -> Tensor:
    """(K,) The `absurd` paths that go far beyond the `sound` ones. Their steps from then on are muted.

    The lesson of such a path is in how it left. Out there its derivatives are huge, and would drown that.
    """
    steps, stride = batch.paths.steps, 1 + batch.paths.steps // 50
    states = batch.some_states(slice(None, None, stride))
    low, high = states[:, sound].flatten(0, 1).aminmax(dim=0)
    outside = ((states - (low + high) / 2).abs() > high - low).any(2) & absurd
    muted = outside.cummax(0).values.repeat_interleave(stride, 0)[:steps]
    batch.mute(muted)
    return muted[-1]


def _median(rows: np.ndarray) -> np.ndarray:
    """(rows, 1) The lower median of each row's numbers, or NaN where it has none."""
    return np.take_along_axis(np.sort(rows), ((rows == rows).sum(1, keepdims=True) - 1) // 2, 1)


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
