"""Checks on the control."""

from collections.abc import Callable
from dataclasses import dataclass

from hjb import neural
from hjb.validation.checks import Check, Sample
from hjb.validation.control import agreement, normaliser
from hjb.validation.control.candidate import Candidate
from hjb.validation.control.diagnosis import diagnose
from hjb.validation.control.pictures import pictures
from hjb.validation.control.trial import Trial, cost_of, side_by_side
from hjb.validation.control.unaided import check_unaided
from hjb.validation.panels import Panel
from hjb.validation.statistics import Estimate, largest, positive_mean
from hjb.validation.truth import Truth


@dataclass(frozen=True)
class Findings:
    """See `Report`."""

    checks: list[Check]
    scores: dict[str, dict[str, Estimate]]
    diagnosis: list[str]
    pictures: list[Panel]


def check_control(
    trial: Trial, candidate: Candidate, truth: Truth, train_another: Callable[[], neural.Run]
) -> Findings:
    """Against the reference where there is one, and else against itself and a run from `train_another`."""

    def paths_of(control: neural.Control, purpose: str) -> Sample:
        return side_by_side(trial, trial.walk(control, agreement.PATHS, purpose))

    field, errors = truth.nearest, {}
    samples = {"u = 0": paths_of(neural.zero_control(trial.problem), "free paths")}
    if field is None:
        samples["u"] = paths_of(candidate, "own paths")
        checks = check_unaided(trial, candidate, train_another)
        diagnosis = [check.note for check in checks if check.verdict in ("fail", "inconclusive")]
        checks += [
            claim.skip(str(truth.chain)) for claim in (agreement.ERROR, agreement.COVERAGE, normaliser.LOG_Z)
        ]
    else:
        found = agreement.check_agreement(trial, candidate, field)
        checks = [found.error, found.coverage]
        failed = any(check.verdict == "fail" for check in checks)
        diagnosis = diagnose(trial, candidate, truth, found) if failed else []
        if found.own is None:
            checks.append(normaliser.LOG_Z.skip("The control raises an error on its own paths."))
        else:
            checks.append(normaliser.check_log_z(trial, candidate, field, found.optimal, thorough=not failed))
            samples["u"] = found.own
        if not failed:
            diagnosis = [check.note for check in checks if check.verdict != "pass"]
        samples["u*"] = found.optimal
        error = largest([positive_mean(samples[name]["error"]) for name in samples if name != "u = 0"])
        errors = {"u = 0": positive_mean(found.optimal["energy"]), "u": error, "u*": Estimate.around(0)}
    scores = {
        name: {"cost": cost_of(sample)} | ({"error": errors[name]} if errors else {})
        for name, sample in samples.items()
    }
    return Findings(checks, scores, diagnosis, pictures(trial, candidate, field, samples))
