"""`validate`: references, training where needed, checks, report."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from hjb import neural
from hjb.errors import InputError, positive_number, whole_number
from hjb.neural.engines import device_for
from hjb.neural.quiet import quiet_libraries
from hjb.neural.settings import as_spread
from hjb.problem import Problem, check_problem
from hjb.validation.control import check_control
from hjb.validation.control.candidate import as_candidate
from hjb.validation.control.trial import Trial
from hjb.validation.description import describe, versions
from hjb.validation.files import Folder, unused
from hjb.validation.report import Report, check_replaceable
from hjb.validation.theory import check_theory
from hjb.validation.truth import Field, Truth


def validate(
    problem: Problem,
    control: Any = None,
    *,
    seed: int = 0,
    steps: int | None = None,
    start_spread: Any = None,
    seconds: float | None = None,
    device: str | torch.device = "auto",
    out: Folder | None = None,
    progress: Callable[[str], None] | None = None,
    command: str | None = None,
) -> Report:
    """Check a control against ground truth, and the theory on this problem.

    Args:
        control: A run or its folder; `file.py:name`; a callable `control(x, t)` of torch tensors or NumPy
            arrays; a reference `Solution` or its `.control`; "reference"; or "zero". By default one is
            trained.
        steps: The Euler steps on which the control is judged. By default the run's, or else the problem's.
        start_spread: Judge, and train, on starts that are normal around x₀ with this standard deviation.
        seconds: A limit for any training. By default it runs until it has converged.
        device: Where any training runs. The checks run on the CPU, beside the references.
        out: A folder for `report.html`, `report.json`, and the run if one is trained. An earlier report there
            is replaced once the new one is whole. An earlier run never is.
        progress: Called with a line on what is under way.
        command: What the report gives as the way to repeat it.
    """
    began, show = time.perf_counter(), progress or (lambda line: None)
    check_problem(problem)
    asked = {"seed": seed, "steps": steps, "start_spread": start_spread, "seconds": seconds}
    seed, spread = whole_number("seed", seed, 0, 2**62), as_spread(start_spread, problem.dim)
    seconds = None if seconds is None else positive_number("seconds", seconds)
    device_for(device)
    folder = None if out is None else check_replaceable(out)
    from_reference = isinstance(control, str) and control == "reference"
    candidate = None if control is None or from_reference else as_candidate(control, problem)
    steps = neural.steps_for(problem, candidate, steps)
    trial = Trial(problem, steps, seed, None if spread is None else np.array(spread))

    def train(seed: int, out: Folder | None = None) -> neural.Run:
        options: dict[str, Any] = {
            "steps": steps,
            "seconds": seconds,
            "start_spread": spread,
            "device": device,
        }
        return neural.train(problem, seed=seed, out=out, callback=lambda state: show(str(state)), **options)

    show("computing the references")
    truth, remarks, run_folder = Truth.of(problem, steps, trial.spread), [], None
    if from_reference:
        if truth.nearest is None:
            raise InputError(f"control: reference needs a reference. {truth.sde}")
        candidate = as_candidate(truth.nearest.solution, problem)
    elif candidate is None:
        run_folder = folder and unused(folder / "run")
        run = train(seed, run_folder)
        candidate = as_candidate(run, problem)
        remarks = [f"Training diverged, and this is its last good control. {run.message}"] * (
            run.status == "diverged"
        )
    show("checking the control")
    with quiet_libraries():
        # Far from any seed that a user would have trained the control with.
        findings = check_control(trial, candidate, truth, lambda: train(seed + 2**40))
        theory = check_theory(problem, truth, seed, show)
    arguments = "".join(f", {name}={value!r}" for name, value in asked.items() if value is not None)
    provenance = {
        "seed": seed,
        "steps": steps,
        "start_spread": spread,
        "run": run_folder,
        "command": command
        or f"hjb.validation.validate(problem{'' if control is None else ', control'}{arguments})",
        "versions": versions(),
        "seconds": time.perf_counter() - began,
    }
    report = Report(
        checks=(*findings.checks, *theory),
        problem=describe(problem),
        control=candidate.name,
        references={"sde": _entry(truth.sde), "chain": _entry(truth.chain)},
        scores=findings.scores,
        diagnosis=(*remarks, *findings.diagnosis, *truth.cautions),
        provenance=provenance,
        pictures=tuple(findings.pictures),
    )
    if folder is not None:
        show("drawing the report")
        report.save(folder)
    return report


def _entry(field: Field | str) -> dict[str, Any]:
    if isinstance(field, str):
        return {"reason": field}
    truth = field.solution
    own_terms = truth.problem.in_own_terms(truth.log_z, truth.error)
    return {"log_z": truth.log_z, "error": truth.error, "method": truth.method, "own_terms": own_terms}
