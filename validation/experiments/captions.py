"""Holds each caption's claims against the runs.

A claim is judged seed by seed. It is reproduced if it holds for more than half of the seeds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hjb.validation.experiments.curves import Curve
from hjb.validation.experiments.paper import FIGURES, FIVE, SLOW_Y0

Runs = dict[tuple[str, str], Curve]
"""One seed's runs, by panel and label."""

_CLEARLY = 1.5
_COPES = 1 / 20


@dataclass(frozen=True)
class Finding:
    """`verdict` is `reproduced`, `not reproduced`, or `not run`. `evidence` has a line for each seed."""

    claim: str
    rule: str
    verdict: str
    seeds_for: int
    evidence: tuple[str, ...]

    def __str__(self) -> str:
        count = f" It holds for {self.seeds_for} of {len(self.evidence)} seeds." if self.evidence else ""
        return "\n    ".join([f"{self.verdict.upper()}: {self.claim}", self.rule + count, *self.evidence])


def final_error(curve: Curve) -> float:
    """The median over the last tenth of the run, since a constant rate never lets the error settle."""
    return float(np.median(curve.late(0.1)))


def _mean_error(curve: Curve) -> float:
    """The geometric mean over all iterations: low for a run that gets there early, and stays."""
    if curve.status == "diverged":
        return math.inf
    weights = np.diff(curve.column("iteration"), prepend=-1)
    return float(np.exp(np.average(np.log(curve.column("error") + 1e-300), weights=weights)))


def _listed(values: dict[str, float]) -> str:
    return "; ".join(f"{name} {value:.3g}" for name, value in values.items())


def _speeds(runs: Runs) -> tuple[bool, str]:
    errors = {loss: _mean_error(runs[FIGURES["fig1"].settings[0].title, loss]) for loss in FIVE}
    return max(errors.values()) > _CLEARLY * min(errors.values()), _listed(errors)


def _independence(runs: Runs) -> tuple[bool, str]:
    title = FIGURES["fig1"].settings[1].title
    errors = {label: _mean_error(runs[title, label]) for label in ("log-variance", *SLOW_Y0)}
    ours, *wrong, _ = errors.values()
    return min(wrong) > _CLEARLY * ours, _listed(errors)


def _instability(runs: Runs, *, close: bool) -> tuple[bool, str]:
    holds, lines = [], []
    present = [setting for setting in FIGURES["fig2"].settings if (setting.title, FIVE[1]) in runs]
    for setting in present or FIGURES["fig2"].settings:
        pair = [runs[setting.title, loss] for loss in ("relative-entropy", "log-variance")]
        theirs, ours = (np.quantile(curve.late(0.5), 0.9, method="higher") for curve in pair)
        best, near = pair[0].column("error").min(), _COPES * pair[0].baseline
        holds.append(theirs > _CLEARLY * max(ours, best) and (best <= near or not close))
        against = f"where close is {near:.3g}" if close else f"then {theirs:.3g} against {ours:.3g}"
        lines.append(f"batch {setting.batch}: at best {best:.3g}, {against}")
    return 2 * sum(holds) > len(holds), "; ".join(lines)


def _coping(losses: Sequence[str], expected: bool) -> Callable[[Runs], tuple[bool, str]]:
    def test(runs: Runs) -> tuple[bool, str]:
        curves = [runs[FIGURES["fig3"].settings[0].title, loss] for loss in losses]
        holds = all((final_error(curve) <= _COPES * curve.baseline) == expected for curve in curves)
        errors = {curve.label: final_error(curve) for curve in curves}
        return holds, _listed(errors | {"u = 0": curves[0].baseline})

    return test


_CLAIMS: dict[str, list[tuple[str, str, Callable[[Runs], tuple[bool, str]]]]] = {
    "fig1": [
        (
            "The losses converge at different speeds.",
            f"The geometric means of the error over training differ by more than a factor of {_CLEARLY}.",
            _speeds,
        ),
        (
            "Independence of y₀ is beneficial.",
            f"From both wrong y₀, that mean is over {_CLEARLY} times log-variance's.",
            _independence,
        ),
    ],
    "fig2": [
        (
            "Relative entropy is unstable.",
            "At most batch sizes, the upper decile of its error in the second half is over "
            f"{_CLEARLY} times both its own best error and log-variance's upper decile.",
            partial(_instability, close=False),
        ),
        (
            "That happens close to u*.",
            "Besides, its best error is within a twentieth of that of u = 0.",
            partial(_instability, close=True),
        ),
    ],
    "fig3": [
        (
            "Log-variance copes.",
            "Its final error is at most a twentieth of that of u = 0.",
            _coping(FIVE[:1], True),
        ),
        ("No other loss copes.", "None of the other four gets there.", _coping(FIVE[1:], False)),
    ],
}


def judge(figure: str, curves: Sequence[Curve]) -> list[Finding]:
    """Runs that are missing or unfinished leave their seed out."""
    findings = []
    for claim, rule, test in _CLAIMS[figure]:
        votes, evidence = 0, []
        for seed in sorted({curve.seed for curve in curves}):
            runs = {(c.group, c.label): c for c in curves if c.seed == seed and c.status != "running"}
            try:
                holds, figures = test(runs)
            except KeyError:
                continue
            votes += bool(holds)
            evidence.append(f"seed {seed}: {figures}")
        verdict = "reproduced" if 2 * votes > len(evidence) else "not reproduced" if evidence else "not run"
        findings.append(Finding(claim, rule, verdict, votes, tuple(evidence)))
    return findings
