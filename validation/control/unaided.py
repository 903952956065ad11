"""What can be said of a control without a reference. These checks can show it wrong, but never right."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hjb import neural
from hjb.errors import SolveError
from hjb.validation.checks import Check, Claim, Sample, settle
from hjb.validation.control.candidate import Candidate
from hjb.validation.control.normaliser import TOLERANCE, Sampler, pooled, running_panel
from hjb.validation.control.trial import Trial
from hjb.validation.panels import Panel, Series
from hjb.validation.statistics import Estimate, Z, mean
from hjb.validation.walks import affordable

GAP = Claim(
    "control-gap",
    "The cost J(u), an upper bound on V, is within ½ of the estimate of V. That matches an L² error of 1.",
    "gap J(u) + log Z, which is KL(Pᵘ | Q), extrapolated to Δt = 0",
)
RELIABLE = Claim(
    "control-weights",
    "The importance weights look trustworthy, and a search finds no mode that the control misses.",
    "sampling error of the estimate of log Z",
)
SECOND_RUN = Claim(
    "control-second-run",
    "An independent run, trained from another seed, gives the same log Z to ±0.05.",
    "second run's estimate of log Z less this control's",
)

_PATHS = 1024
_WEIGHTS = 1 << 14
_FINER = 4


def check_unaided(trial: Trial, candidate: Candidate, train_another: Callable[[], neural.Run]) -> list[Check]:
    def draw(index: int) -> Sample:
        chains = (replace(trial, steps=finer * trial.steps, spread=None) for finer in (1, _FINER))
        walks = [chain.walk(candidate, _PATHS, f"gap {chain.steps}", index).run() for chain in chains]
        return {"log_weight": np.stack([walk.log_weight.numpy() for walk in walks], 1)}

    most = affordable(trial.problem, _PATHS, (1 + _FINER) * trial.steps, 32)
    (gap,), _ = settle(draw, partial(_gap, trial), most)
    if gap.verdict == "fail":
        return [gap, *(claim.skip("The control has failed already.") for claim in (RELIABLE, SECOND_RUN))]
    return [gap, _reliable(trial, candidate), _second_run(trial, candidate, train_another())]


def _gap(trial: Trial, sample: Sample) -> list[Check]:
    log_weight, chains = sample["log_weight"], [trial.steps, _FINER * trial.steps]
    evidence = (
        f"chains of {chains[0]} and {chains[1]:,} steps, {len(log_weight):,} paths from x₀; no reference"
    )
    if (broken := np.isnan(log_weight[:, 1]).mean()) > 0:
        note = f"The control or the state is not finite on {broken:.2%} of the paths."
        return [GAP.judge(Estimate.around(math.inf), 0.5, evidence, note=note)]
    if not np.isfinite(log_weight).all():
        return [GAP.skip("J(u) is infinite on a chain, since some paths have no finite cost.")]
    top = log_weight.max(0)
    log_z = top + np.log(np.exp(log_weight - top).mean(0))
    # Each path's share of the gap. Missing the heavy weights only lowers it, so a large gap is certain.
    coarse, fine = (mean(np.expm1(column) - column) for column in (log_weight - log_z).T)
    fall = coarse.value - fine.value
    # The gap's part of order Δt is taken to fall no slower than √Δt.
    low = fine.low - max(0.0, coarse.high - fine.low)
    if fine.error > 0.25 * fine.value:  # one weight dominates, and says nothing against the bulk of the paths
        bulk = [
            mean(np.minimum(-column, np.quantile(-column, 0.99)))
            for column in (log_weight - np.quantile(log_weight, 0.9, 0)).T
        ]
        low = max(low, bulk[1].low + math.log(0.07) - max(0.0, bulk[0].high - bulk[1].low))
    value = max(0.0, fine.value - fall / (_FINER - 1))
    found = Estimate(value, max(0.0, min(low, value)), max(value, fine.value) + fine.error)
    weights = mean(np.exp(log_weight[:, 0] - log_z[0]))
    estimate = "cannot tell V with these weights"
    if weights.error < 0.5:
        estimate = (
            f"puts V at {Estimate.around(-log_z[0], -math.log1p(-weights.error))}, "
            f"which leaves a gap of {coarse}"
        )
    note = (
        f"At {trial.steps} steps, J(u) = {mean(-log_weight[:, 0])} is an upper bound on V. "
        f"Importance sampling {estimate}."
    )
    if found.low > 0.5:
        note = f"Its cost is at least {found.low:.2g} above the optimal one. {note}"
    series = [
        Series(
            "",
            chains,
            [coarse.value, fine.value],
            "marked",
            0,
            ([coarse.low, fine.low], [coarse.high, fine.high]),
        )
    ]
    panel = Panel("Cost above the estimate of V", "steps", "gap", series, "xy", 0.5)
    return [GAP.judge(found, 0.5, evidence, [panel], note)]


def _reliable(trial: Trial, candidate: Candidate) -> Check:
    try:
        found = neural.estimate(
            trial.problem, candidate.for_sampling, paths=_WEIGHTS, seed=trial.seed, device="cpu"
        )
    except SolveError as fault:
        return RELIABLE.undecided(str(fault))
    if not found.reliable:
        return RELIABLE.undecided(found.reason)
    reach, chains = Z * found.standard_error, ", ".join(map(str, found.levels))
    evidence = f"SDE, from chains of {chains} steps, {found.paths:,} paths from x₀; no reference"
    note = (
        f"The SDE's log Z = −V is estimated at {Estimate.around(found.log_z, reach + found.remaining_bias)}. "
        f"The time-step bias of {found.steps} steps is about {found.time_step_bias:+.2g}."
    )
    return RELIABLE.judge(Estimate.around(0, reach), TOLERANCE, evidence, note=note)


def _second_run(trial: Trial, candidate: Candidate, run: neural.Run) -> Check:
    if run.status == "diverged":
        return SECOND_RUN.undecided(f"The second run diverged: {run.message}")
    samplers = {
        "this control": Sampler(trial, candidate.for_sampling),
        "second run": Sampler(trial, run.control, "second"),
    }

    def judge(sample: Sample) -> list[Check]:
        (ours, _), (theirs, _) = (pooled(sample[name]) for name in samplers)
        difference = theirs.value - ours.value
        low = difference - math.hypot(theirs.value - theirs.low, ours.high - ours.value)
        high = difference + math.hypot(theirs.high - theirs.value, ours.value - ours.low)
        evidence = f"chain of {trial.steps} steps; no reference"
        note = f"This control gives log Z = {ours}, and a second run {theirs}."
        panel = running_panel(sample, ours.value)
        return [SECOND_RUN.judge(Estimate(difference, low, high), TOLERANCE, evidence, [panel], note)]

    def draw(index: int) -> Sample:
        return {name: sampler(index)["blocks"] for name, sampler in samplers.items()}

    (check,), _ = settle(draw, judge, max(1, samplers["second run"].most // 4))
    if check.verdict != "fail":
        return check
    # A control can only lose mass, so the lower estimate is the one at fault.
    if (check.statistic or 0) < 0:
        return replace(
            check, verdict="inconclusive", note=f"{check.note} The second run seems to be the one at fault."
        )
    missed = -math.expm1(-(check.statistic or 0))
    return replace(
        check, note=f"{check.note} This control misses about {missed:.0%} of the mass that the other finds."
    )
