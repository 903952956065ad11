"""Says why a control failed, where one of the usual reasons fits. Each reason is measured, never guessed."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from hjb.neural import Control
from hjb.validation.checks import Sample
from hjb.validation.control.agreement import Agreement
from hjb.validation.control.candidate import Candidate, ControlFault
from hjb.validation.control.trial import Trial, side_by_side
from hjb.validation.truth import Field, Truth

_PATHS = 512
_BULK = 0.9


def diagnose(trial: Trial, candidate: Candidate, truth: Truth, found: Agreement) -> list[str]:
    """Sentences, the most telling first."""
    sample, tolerance, reasons = found.optimal, found.error.tolerance or 0.0, []
    error, profile = sample["error"].mean(), sample["profile"].mean(0)[:, 0]
    if not np.isfinite(error):
        share, first = np.mean(~np.isfinite(sample["error"])), trial.times[np.argmax(~np.isfinite(profile))]
        return [f"It is vast or not finite on {share:.1%} of the optimal paths, first at t = {first:.3g}."]
    moments, energy = sample["moments"].mean(0), sample["energy"].mean()
    idle = np.trace(moments[0]) < 1e-3 * np.trace(moments[2])
    if found.error.verdict == "fail":
        if error <= tolerance:
            reasons.append("It is right on the optimal paths, but its own paths stray to where it is wrong.")
        elif idle:
            reasons.append(f"It does next to nothing, where u* has E∫|u*|²dt = {energy:.3g}.")
        else:
            # A mended control must be clearly better, or one that barely fails would get every diagnosis.
            mended = _mended(trial, candidate, truth, moments, min(tolerance, error / 2))
            reasons += [mended] if mended else [*_when(trial, profile, tolerance), *_where(moments)]
    if found.own is not None and (lost := np.mean(~np.isfinite(found.own["final"]).all(1))):
        reasons.append(f"{lost:.1%} of its own paths blow up.")
    if found.coverage.verdict != "fail":
        return reasons or [f"No usual slip explains it. {found.error.note}"]
    missed = f"It practically never visits {found.coverage.statistic:.0%} of the optimal paths"
    if not idle and found.own is not None and _unevenness(found.own) < 1 + 1.5 * _unevenness(sample):
        return [
            f"{missed}, yet its own weights look even: it has collapsed onto some of the modes.",
            *reasons,
        ]
    return [*reasons, f"{missed}."]


@np.errstate(invalid="ignore")
def _unevenness(sample: Sample) -> float:
    """The interquartile range of the log-weights."""
    return float(np.ptp(np.quantile(sample["log_weight"], [0.25, 0.75], method="nearest")))


def _mended(trial: Trial, candidate: Candidate, truth: Truth, moments: np.ndarray, tolerance: float) -> str:
    """The first simple change that would bring the control within `tolerance`, tried on paths of its own."""
    field, horizon = truth.nearest, trial.problem.horizon
    assert field is not None
    trials: list[tuple[Field, Control, str, str]] = []
    if slip := _linear_slip(trial, moments, tolerance):
        matrix, name, hint = slip
        trials.append((field, lambda x, t: candidate(x, t) @ torch.tensor(matrix.T), name, hint))
    last = trial.times[-1]
    trials.append(
        (
            field,
            lambda x, t: candidate(x, min(horizon - t, last)),
            "u(x, T − t)",
            "It runs backwards in time.",
        )
    )
    if isinstance(truth.sde, Field) and truth.sde is not field:
        hint = f"A chain of {trial.steps} steps is too coarse to share the SDE's optimum. Take more steps."
        trials.append((truth.sde, candidate, "Against the SDE's u* it", hint))
    for target, control, name, hint in trials:
        pairs = (target.control, control), (control, target.control)
        errors = (
            side_by_side(trial, trial.walk(one, _PATHS, "diagnosis"), other)["error"] for one, other in pairs
        )
        with suppress(ControlFault):
            if (left := next(errors).mean()) <= tolerance:
                if (own := next(errors).mean()) <= tolerance:
                    return f"{name} would pass, with an L² error of about {max(left, own):.2g}. {hint}"
                return f"{name} would be right on the optimal paths, though not on its own. {hint}"
    return ""


def _linear_slip(trial: Trial, moments: np.ndarray, tolerance: float) -> tuple[np.ndarray, str, str] | None:
    """A matrix that takes u close to u*, the name of the product, and what the slip was."""
    (own, cross, optimal), problem = moments, trial.problem
    if len(own) < problem.noise_dim:
        return None

    def error(matrix: np.ndarray) -> float:
        return float(np.trace(matrix @ own @ matrix.T - 2 * matrix @ cross + optimal))

    identity, sigma, slips = np.eye(len(own)), problem.diffusion.constant, []
    if problem.units is not None:
        hint = "It looks like the action in your own units, not u."
        slips.append((problem.from_action(identity).T, "problem.from_action(u)", hint))
    if sigma is not None and sigma.shape[0] == sigma.shape[1] and np.linalg.cond(sigma) < 1e8:
        inverse = np.linalg.inv(sigma)
        slips += [
            (sigma.T, "σᵀu", "It looks like −∇V, without the σᵀ."),
            (inverse, "σ⁻¹u", "It looks like the added drift σu*, not u*."),
            (sigma.T @ inverse, "σᵀσ⁻¹u", "It looks like −σ∇V, with σ for σᵀ."),
        ]
    sign = "Its sign is the opposite of that in dX = (b + σu)dt + σdW."
    slips = [
        (-identity, "−u", sign),
        *slips,
        *((-m, f"−{name}", f"{hint} {sign}") for m, name, hint in slips),
    ]
    factor = np.trace(cross) / np.trace(own)
    size = f"It is too {'weak' if abs(factor) > 1 else 'strong'}.{f' {sign}' if factor < 0 else ''}"
    slips.append((factor * identity, f"{factor:.3g}·u".replace("-", "−"), size))
    # Among those that do about as well as the best, the first is the simplest.
    enough = min(tolerance, min(error(slip[0]) for slip in slips) + tolerance / 10)
    return next((slip for slip in slips if error(slip[0]) <= enough), None)


def _when(trial: Trial, profile: np.ndarray, tolerance: float) -> Iterator[str]:
    """The shortest stretch of time that holds the bulk of the error, if the rest would pass."""
    horizon, steps = trial.problem.horizon, trial.steps
    total = np.concatenate([[0], np.cumsum(profile)]) * horizon / steps
    wanted = max(_BULK * total[-1], total[-1] - tolerance / 10)
    ends = np.searchsorted(total, total[:-1] + wanted)
    lengths = np.where(ends <= steps, ends - np.arange(steps), steps)
    first = int(lengths.argmin())
    if lengths[first] <= 0.6 * steps:
        begin, end = first * horizon / steps, ends[first] * horizon / steps
        if end >= 0.97 * horizon:
            yield f"It is wrong after t = {begin:.3g}, and right before."
        elif begin <= 0.03 * horizon:
            yield f"It is wrong before t = {end:.3g}, and right after."
        else:
            yield f"It is wrong from t = {begin:.3g} to {end:.3g}, and right elsewhere."


def _where(moments: np.ndarray) -> Iterator[str]:
    """The few components that hold the bulk of the error."""
    errors = np.diagonal(moments[0] - 2 * moments[1] + moments[2])
    order = np.argsort(-errors)
    count = 1 + int(np.searchsorted(np.cumsum(errors[order]), _BULK * errors.sum()))
    if count <= min(4, len(errors) / 2):
        names = ", ".join(f"u[{index}]" for index in sorted(order[:count]))
        yield f"{errors[order[:count]].sum() / errors.sum():.0%} of its error is in {names}."
