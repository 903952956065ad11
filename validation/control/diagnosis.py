"""Says why a control failed, where one of the usual reasons fits. Each reason is measured along the optimal paths."""

from collections.abc import Iterator

import numpy as np

from hjb.validation.control.agreement import Agreement
from hjb.validation.control.candidate import Candidate, ControlFault
from hjb.validation.control.trial import Trial, side_by_side
from hjb.validation.statistics import positive_mean
from hjb.validation.truth import Field, Truth

_PATHS = 512
_BULK = 0.9


def diagnose(trial: Trial, candidate: Candidate, truth: Truth, found: Agreement) -> list[str]:
    """Sentences, the most telling first."""
    sample, tolerance = found.optimal, found.error.tolerance or 0.0
    error, energy, reasons = sample["error"].mean(), sample["energy"].mean(), []
    missed = found.coverage.statistic if found.coverage.verdict == "fail" else None
    if not np.isfinite(error):
        first = trial.times[np.argmax(~np.isfinite(sample["profile"].mean(0)[:, 0]))]
        return [
            f"It is not finite on {np.mean(~np.isfinite(sample['error'])):.1%} of the optimal paths, first at t = {first:.3g}."
        ]
    if found.error.verdict == "fail" and error <= tolerance:
        reasons.append("It is right on the optimal paths, but its own paths stray to where it is wrong.")
    elif found.error.verdict == "fail":
        moments = sample["moments"].mean(0)
        if np.trace(moments[0]) < 1e-3 * energy:
            reasons.append(f"It does next to nothing, where u* has E∫|u*|²dt = {energy:.3g}.")
        else:
            reasons += _repair(trial, moments, tolerance) or _mix_up(trial, candidate, truth, tolerance)
            reasons += (
                []
                if reasons
                else [*_when(trial, sample["profile"].mean(0)[:, 0], tolerance), *_where(moments)]
            )
    if missed:
        sentence = f"It practically never visits {missed:.0%} of the optimal paths."
        rest = np.sort(sample["error"])[: int(len(sample["error"]) * (1 - 1.5 * missed))]
        if len(rest) and rest.mean() <= tolerance:
            return [
                f"{sentence[:-1]}, and is right on most others: it has collapsed onto some of the modes.",
                *reasons,
            ]
        reasons.append(sentence)
    return reasons


def _repair(trial: Trial, moments: np.ndarray, tolerance: float) -> list[str]:
    """Whether a multiple of u, or of u with σ misplaced, is close to u*."""
    own, cross, optimal = moments
    if len(own) < trial.problem.noise_dim:
        return []

    def error(matrix: np.ndarray) -> float:
        return float(np.trace(matrix @ own @ matrix.T - 2 * matrix @ cross + optimal))

    slips = {"u": (np.eye(len(own)), "")}
    sigma = trial.problem.diffusion.constant
    if sigma is not None and sigma.shape[0] == sigma.shape[1] and np.linalg.cond(sigma) < 1e8:
        inverse = np.linalg.inv(sigma)
        slips |= {
            "σᵀu": (sigma.T, " It looks like −∇V, without the σᵀ."),
            "σ⁻¹u": (inverse, " It looks like the added drift σu*, not u*."),
            "σᵀσ⁻¹u": (sigma.T @ inverse, " It looks like −σ∇V, with σ for σᵀ."),
        }
    if trial.problem.units is not None:
        hint = " It looks like the action in your own units, not u."
        slips["problem.from_action(u)"] = trial.problem.from_action(np.eye(len(own))).T, hint
    repairs = {name: (matrix, hint) for name, (matrix, hint) in slips.items() if hint}
    repairs |= {
        f"−{name}": (-matrix, f"{hint} Its sign is the opposite of that in dX = (b + σu)dt + σdW.")
        for name, (matrix, hint) in slips.items()
    }
    name = min(repairs, key=lambda name: (round(error(repairs[name][0]) / tolerance, 3), len(name)))
    factor = np.trace(cross) / np.trace(own)
    scaled = error(factor * np.eye(len(own)))
    if (left := error(repairs[name][0])) <= min(tolerance, scaled + tolerance / 20):
        return [f"{name} would pass, with an L² error of {max(left, 0):.2g}.{repairs[name][1]}"]
    if scaled <= tolerance:
        size = "weak" if abs(factor) > 1 else "strong"
        return [
            f"It is too {size}: {factor:.3g}·u would pass, with an L² error of {max(scaled, 0):.2g}.".replace(
                " -", " −"
            )
        ]
    return []


def _mix_up(trial: Trial, candidate: Candidate, truth: Truth, tolerance: float) -> list[str]:
    """Whether u runs backwards in time, or is the SDE's optimum on a chain too coarse to share it."""
    field, horizon = truth.nearest, trial.problem.horizon
    assert field is not None
    trials = {
        "It runs backwards in time: u(x, T − t) would pass.": (field, lambda x, t: candidate(x, horizon - t))
    }
    if isinstance(truth.sde, Field) and truth.sde is not field:
        reason = f"It agrees with the SDE's u*, but a chain of {trial.steps} steps is too coarse to share that optimum. Take more steps."
        trials[reason] = truth.sde, candidate
    for reason, (leader, other) in trials.items():
        try:
            errors = side_by_side(trial, trial.walk(leader.control, _PATHS, "diagnosis"), other)["error"]
        except ControlFault:
            continue
        if positive_mean(errors).value <= tolerance:
            return [reason]
    return []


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
