"""Importance sampling under the control, against the reference's log Z."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hjb import neural
from hjb.errors import SolveError
from hjb.neural.streams import Stream
from hjb.validation.checks import Check, Claim, Sample, settle
from hjb.validation.control.candidate import Candidate
from hjb.validation.control.trial import Trial
from hjb.validation.panels import OURS, TRUTH, Panel, Series
from hjb.validation.statistics import Estimate, Z
from hjb.validation.truth import Field
from hjb.validation.walks import affordable

LOG_Z = Claim(
    "control-log-z",
    "Importance sampling under the control gives the reference's log Z, to ±0.05.",
    "estimate of log Z less the reference's",
)

TOLERANCE = 0.05
_PATHS = 8192
_TOO_COARSE = 4.0
_THRIFT = 8  # these paths cost far less than those of a comparison, so more of them fit the budget


@dataclass(frozen=True)
class Sampler:
    """Estimates the chain's log Z in blocks, by the code that `hjb estimate` runs."""

    trial: Trial
    control: neural.Control
    purpose: str = "log Z"

    @property
    def most(self) -> int:
        return affordable(self.trial.problem, _PATHS // _THRIFT, self.trial.steps, 256)

    def __call__(self, index: int) -> Sample:
        trial, seed = self.trial, Stream.of(self.trial.seed, self.purpose, index).key >> 1
        found = neural.estimate(
            trial.problem,
            self.control,
            steps=trial.steps,
            paths=_PATHS,
            seed=seed,
            search=False,
            device="cpu",
        )
        return {"blocks": np.array([[found.log_z, found.relative_error]], float)}


def pooled(blocks: np.ndarray) -> tuple[Estimate, float]:
    """log Z and the relative error of one path's weight, from rows of those two for equal blocks."""
    log_z, errors = np.where(np.isnan(blocks[:, 0]), -np.inf, blocks[:, 0]), blocks[:, 1]  # NaN: no hits
    if not np.isfinite(log_z.max()):
        return Estimate(log_z.max(), -math.inf, math.inf), math.inf
    z = np.exp(log_z - log_z.max())
    squares = np.where(z > 0, z**2 * (1 + errors**2), 0)
    relative = math.sqrt(max(0.0, squares.mean() / z.mean() ** 2 - 1))
    value, reach = log_z.max() + math.log(z.mean()), Z * relative / math.sqrt(_PATHS * len(z))
    return Estimate(
        value, value + math.log1p(-reach) if reach < 1 else -math.inf, value + math.log1p(reach)
    ), relative


def check_log_z(
    trial: Trial, candidate: Candidate, field: Field, optimal: Sample, *, thorough: bool
) -> Check:
    """`optimal` holds paths of u*. A control that has failed already is not worth a `thorough` estimate."""
    try:
        if field.solution.steps is None:
            return _in_continuous_time(trial, candidate, field)
        sampler, precise = Sampler(trial, candidate.for_sampling), field.solution.error < TOLERANCE
        (check,), _ = settle(
            sampler, partial(_judge, trial, field), sampler.most if thorough and precise else 1
        )
    except SolveError as fault:
        return LOG_Z.undecided(str(fault))
    if check.verdict == "inconclusive" and not thorough:
        return replace(
            check, note=f"{check.note} The control has failed already, so no more paths were drawn."
        )
    if check.verdict == "pass" or trial.spread is not None:
        return check
    if (spread := np.var(optimal["log_weight"][np.isfinite(optimal["log_weight"])])) > _TOO_COARSE:
        reason = (
            f"At {trial.steps} steps even u* has log-weights of variance {spread:.2g}, "
            "so no shift of the mean can sample this chain well. Take more steps."
        )
        return replace(check, verdict="inconclusive", note=f"{check.note} {reason}")
    return check


def _judge(trial: Trial, field: Field, sample: Sample) -> list[Check]:
    blocks, truth = sample["blocks"], field.solution
    found, relative = pooled(blocks)
    evidence = f"chain of {trial.steps} steps, {_PATHS * len(blocks):,} paths from x₀; {field}"
    note = (
        f"log Z is {found}, and the reference's {truth.log_z:.10g}. "
        f"One path's weight has a relative error of {relative:.3g}."
    )
    panel = running_panel({"estimate": blocks}, truth.log_z)
    check = LOG_Z.judge((found + -truth.log_z).widened(truth.error), TOLERANCE, evidence, [panel], note)
    return [check]


def running_panel(blocks: dict[str, np.ndarray], centre: float) -> Panel:
    """Each estimate less `centre`, as its paths accumulate."""
    series = []
    for colour, (label, rows) in enumerate(blocks.items(), OURS):
        found = [pooled(rows[:count])[0] + -centre for count in range(1, len(rows) + 1)]
        paths = _PATHS * np.arange(1.0, len(rows) + 1)
        if len(rows) == 1:  # a band needs some width
            found, paths = found * 3, paths * [0.95, 1, 1.05]
        band = [each.low for each in found], [each.high for each in found]
        style = "marked" if len(rows) > 1 else "line"
        series.append(Series(label, paths, [each.value for each in found], style, 2 * colour, band))  # type: ignore[arg-type]
    series += [
        Series(label, paths[[0, -1]], [edge, edge], "dashed", TRUTH)
        for label, edge in (("tolerance", TOLERANCE), ("", -TOLERANCE))
    ]
    return Panel("log Z as the paths accumulate", "paths", f"log Z less {centre:.5g}", series)


def _in_continuous_time(trial: Trial, candidate: Candidate, field: Field) -> Check:
    """Without the chain's truth, the estimate must remove the time step's bias by itself."""
    found, truth = (
        neural.estimate(trial.problem, candidate.for_sampling, seed=trial.seed, search=False, device="cpu"),
        field.solution,
    )
    reach = max(abs(end - found.log_z) for end in found.interval) * Z / 1.96  # from a 95% interval
    difference = Estimate.around(found.log_z - truth.log_z, reach + truth.error)
    note = f"log Z is {difference + truth.log_z}, and the reference's {truth.log_z:.10g}."
    return LOG_Z.judge(difference, TOLERANCE, f"SDE, paths from x₀; {field}", note=note)
