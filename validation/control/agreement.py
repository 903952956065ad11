"""The control against the reference's u*: its L² error, and the optimal paths that it misses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hjb.validation.checks import Check, Claim, Sample, settle
from hjb.validation.control.candidate import Candidate, ControlFault
from hjb.validation.control.trial import Trial, side_by_side
from hjb.validation.panels import BASELINE, OURS, Panel, Series, histogram, span
from hjb.validation.statistics import Estimate, largest, positive_mean, share
from hjb.validation.truth import Field
from hjb.validation.walks import affordable

ERROR = Claim(
    "control-error",
    "The control is close to u*: its L² error is at most 1, and at most a twentieth of that of u = 0.",
    "E∫|u − u*|²dt along paths of u* and along its own, whichever is larger",
)
COVERAGE = Claim(
    "control-coverage",
    "The control misses no mode: the optimal paths that it practically never visits are under 1%.",
    "share of the paths of u* that it draws over 1,000 times too rarely",
)

PATHS = 2048
RARELY = math.log(1000)
_UNRESOLVED = 0.05  # beside a jump in g, no grid resolves the last step or two
_FLOOR = 1e-3  # an L² error this small changes a path's weight by 3%, however little there is to gain


@dataclass(frozen=True)
class Agreement:
    """The two checks, and their samples. `own` is None where the control raised on its own paths."""

    error: Check
    coverage: Check
    optimal: Sample
    own: Sample | None


def check_agreement(trial: Trial, candidate: Candidate, field: Field) -> Agreement:
    faults: list[str] = []

    def draw(index: int) -> Sample:
        optimal = side_by_side(
            trial, trial.walk(field.control, PATHS, "optimal paths", index), candidate, field
        )
        try:
            own = side_by_side(trial, trial.walk(candidate, PATHS, "own paths", index), field.control, field)
        except ControlFault as fault:
            faults.append(f"On its own paths the {fault}")
            own = optimal | {"error": np.full(PATHS, np.inf)}
        return optimal | {f"own {name}": values for name, values in own.items()}

    def judge(sample: Sample) -> list[Check]:
        evidence = f"chain of {trial.steps} steps, {len(sample['error']):,} paths of each control; {field}"
        return [_error(trial, sample, evidence, faults), _coverage(sample, evidence)]

    (error, coverage), sample = settle(draw, judge, affordable(trial.problem, PATHS, trial.steps, 64))
    own = {name.removeprefix("own "): values for name, values in sample.items() if name.startswith("own ")}
    error = _doubted(error, field, 1 - sample["covered"].mean())
    return Agreement(error, coverage, sample, None if faults else own)


def _error(trial: Trial, sample: Sample, evidence: str, faults: list[str]) -> Check:
    along_optimal, along_own, baseline = (
        positive_mean(sample[name]) for name in ("error", "own error", "energy")
    )
    tolerance = max(_FLOOR, min(1.0, baseline.value / 20))
    notes = faults[:1] or [
        f"L² is {along_optimal} along optimal paths and {along_own} along its own; u = 0 has {baseline}."
    ]
    if not faults and (broken := np.mean(~np.isfinite(sample["error"] + sample["own error"]))):
        notes.append(f"The control or the state is not finite on {broken:.2%} of the paths.")
    if (outside := 1 - sample["own covered"].mean()) > 0.005:
        notes.append(f"{outside:.1%} of its states lie beyond the reference, where the nearest u* stands in.")
    profile, own = sample["profile"].mean(0), sample["own profile"].mean(0)
    series = [
        Series("u = 0", trial.times, profile[:, 1], "line", BASELINE),
        Series("on optimal paths", trial.times, profile[:, 0], "line", OURS),
        Series("on its own paths", trial.times, own[:, 0], "dashed", 2),
    ]
    panel = Panel("Error against time", "t", "E|u − u*|²", series, "y")
    return ERROR.judge(largest([along_optimal, along_own]), tolerance, evidence, [panel], " ".join(notes))


def _doubted(check: Check, field: Field, lost: float) -> Check:
    """A coarse reference can still expose a control that is far off, but can vouch for none."""
    error = field.solution.error
    if lost <= _UNRESOLVED and error <= 0.05:
        return check
    assert check.interval is not None and check.tolerance is not None
    far_off = check.interval[0] > 5 * check.tolerance and lost < 0.5 and error < 1
    reason = (
        f"The reference is coarse: it errs by {error:.2g} in log Z, "
        f"and does not resolve {lost:.0%} of its own states."
    )
    return replace(check, verdict="fail" if far_off else "inconclusive", note=f"{check.note} {reason}")


def _coverage(sample: Sample, evidence: str) -> Check:
    log_ratio = sample["log_ratio"]
    missed: Estimate = share(~(log_ratio <= RARELY))
    decades = log_ratio / math.log(10)
    density = histogram(
        "optimal paths", decades, span(np.append(decades, [0.0, 3.0] * len(decades)), 60), OURS
    )
    series = [density, Series("practically never", [3, 3], [0, max(density.y)], "dashed", 1)]
    panel = Panel(
        "How much too rarely it draws each path",
        "log₁₀ of its density under u* over that under u",
        "density",
        series,
    )
    return COVERAGE.judge(missed, 0.01, evidence, [panel])
