"""Plants slips in the sampler, the losses and the reference. The report must fail on each."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from hjb import reference, validation
from hjb.coefficients import Diffusion
from hjb.neural import euler, losses, paths
from hjb.validation.theory.backward import check_backward
from hjb.validation.theory.window import Window
from hjb.validation.truth import Field, solved
from hjb.validation.walks import Walk, dot, variant


def wrap(patch, owner, name, wrapper):
    """Replace `owner.name` by `wrapper`, which takes the original first."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))


def undetached_v(patch):
    def walk(original, *args, **options):
        for step in original(*args, **options):
            yield step if options.get("sampling_control") else replace(step, sampling_control=step.control)

    wrap(patch, euler, "walk", walk)


def sigma_for_its_transpose(patch):
    def control(original, self, x, t, **options):
        sigma = self.problem.diffusion.constant
        return original(self, x, t, **options) @ np.linalg.inv(sigma) @ sigma.T

    wrap(patch, reference.Solution, "control", control)


def sigma_transposed_in_the_sampler(patch):
    def times(original, self, x, t, z):
        return torch.einsum("kij,ki->kj", self(x, t), z) if torch.is_tensor(x) else original(self, x, t, z)

    wrap(patch, Diffusion, "times", times)


def sign_error_in_the_weight(patch):
    for module in (paths, euler):
        wrap(patch, module, "log_ratio", lambda original, u, v, noise, dt: original(u, v, -noise, dt))


def control_one_step_late(patch):
    def walk(original, problem, proposal, start, normals, steps, **options):
        def late(x, t):
            return proposal(x, min(t + problem.horizon / steps, problem.horizon * (1 - 1 / steps)))

        return original(problem, late, start, normals, steps, **options)

    wrap(patch, euler, "walk", walk)


def drift_one_step_late(patch):
    def walk(original, problem, proposal, start, normals, steps, **options):
        late = replace(
            problem.drift, compact=lambda x, t: problem.drift.compact(x, t + problem.horizon / steps)
        )
        return original(variant(problem, drift=late), proposal, start, normals, steps, **options)

    wrap(patch, euler, "walk", walk)


def dropped_running_cost(patch):
    def walk(original, *args, **options):
        return (replace(step, running_cost=None) for step in original(*args, **options))

    wrap(patch, euler, "walk", walk)


def nine_tenths(patch):
    wrap(patch, Field, "control", lambda original, *args: 0.9 * original(*args))


def value_of_another_problem(patch):
    wrap(
        patch,
        reference,
        "solve",
        lambda solve, problem, **options: solve(variant(problem, running_cost=0), **options),
    )


def inverted_variance_loss(patch):
    patch.setattr(losses, "variance", lambda paths: (paths.log_z - paths.log_weight).exp().var())


def noiseless_losses(patch):
    """Every loss that should stay noisy at u* is swapped for one that does not."""
    patch.setattr(losses, "cross_entropy", losses.log_variance)
    patch.setattr(losses, "moment", losses.log_variance)
    solve = cache(reference.solve)

    def walk(original, self):
        truth, score = solve(self.problem), 0
        for t, step in original(self):
            score += dot(step.control - Field(truth).control(step.state, t), step.increment)
            yield t, step
        self.cost = -self.log_weight - score  # "sticking the landing"

    wrap(patch, Walk, "__iter__", walk)


MUTATIONS = {
    undetached_v: "proposition-4 proposition-5 proposition-5-formula",
    sigma_for_its_transpose: "equation-12-gradient problem-4 proposition-7 proposition-7-moment",
    sigma_transposed_in_the_sampler: "problem-3-forward",
    sign_error_in_the_weight: "problem-5-identity proposition-1 proposition-3 proposition-6 proposition-8",
    control_one_step_late: "proposition-2",
    drift_one_step_late: "problem-3-forward",
    dropped_running_cost: "problem-1 proposition-2 control-log-z",
    nine_tenths: "equation-12 problem-3 problem-3-generalised problem-4-step proposition-7-variance",
    value_of_another_problem: "problem-2 problem-5",
    inverted_variance_loss: "proposition-3-losses",
    noiseless_losses: "proposition-7-cross-entropy proposition-7-moment-off proposition-7-relative-entropy",
}
"""Each slip, and checks that must catch it."""


def failed(report):
    return {check.id for check in report.checks if check.verdict == "fail"}


def test_the_unmutated_report_passes_every_check(plane_report):
    assert {check.verdict for check in plane_report.checks} == {"pass"}


def test_every_check_on_the_theory_catches_some_slip(plane_report):
    theory = {check.id for check in plane_report.checks if not check.about_control}
    assert theory <= set(" ".join(MUTATIONS.values()).split())


@pytest.mark.parametrize("plant", MUTATIONS)
def test_the_report_fails_on_a_planted_slip(plant, plane, monkeypatch):
    plant(monkeypatch)
    report = validation.validate(plane, "reference")
    assert report.verdict == "fail"
    assert failed(report) >= set(MUTATIONS[plant].split())
    assert "the reference or the code is at fault" in report.summary


def test_a_tenth_off_the_optimum_shows_on_the_double_well(well, monkeypatch):
    field = solved(well, None)
    nine_tenths(monkeypatch)
    checks, _ = check_backward(Window.of(well, field, 100, seed=0), seed=0)
    assert {check.id: check.verdict for check in checks}["equation-12"] == "fail"
