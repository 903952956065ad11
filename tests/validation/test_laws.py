"""Property tests of the losses. Each law also has a loss that breaks it."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

import hjb
from hjb import neural
from hjb.validation import testing
from hjb.validation.testing import laws
from hjb.validation.theory.batch import check_batch
from hjb.validation.theory.short_chain import check_short_chain

quick = settings(max_examples=8, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("name", neural.LOSSES)
def test_every_loss_obeys_the_laws_on_its_own_paths(name):
    # Its target is u* only as Δt → 0, so on a chain a little of the loss remains.
    binding = [law for law in testing.LAWS if (name, law) != ("soc-matching", laws.vanishes_at_the_optimum)]
    assert testing.check_loss(name, binding, examples=8)


@pytest.mark.parametrize("name", ["variance", "log-variance", "moment"])
def test_the_variance_losses_obey_them_under_any_sampling_control(name):
    assert testing.check_loss(name, off_policy=True, examples=8) == [law.name for law in testing.LAWS]


@pytest.mark.parametrize("off_policy", [False, True])
def test_log_variance_is_tied_to_the_moment_loss_and_to_relative_entropy(off_policy):
    assert (
        len(testing.check_loss("log-variance", testing.IDENTITIES, off_policy=off_policy, examples=10)) == 3
    )


@quick
@given(testing.grids())
def test_half_the_gradient_of_log_variance_is_that_of_relative_entropy(case):
    count = case.noise.shape[1]
    half = case.evaluate("log-variance")[1] * (count - 1) / count / 2
    assert half == pytest.approx(case.evaluate("relative-entropy")[1], abs=1e-9)


@quick
@given(testing.grids())
def test_the_cost_of_any_control_is_at_least_the_value(case):
    truth = hjb.reference.solve(case.problem, steps=len(case.noise))
    assert case.evaluate("relative-entropy")[0] + truth.log_z > 0


@quick
@given(testing.problems())
def test_the_identities_hold_by_quadrature_on_nonlinear_problems(problem):
    checks = check_short_chain(problem, 30, seed=0) + check_batch(problem, 10, seed=0)
    assert {check.verdict for check in checks} == {"pass"}


def counting():
    calls = []
    return lambda paths: calls.append(0) or len(calls) * paths.log_weight.var()


BREAKERS = {
    laws.ignores_a_constant_in_g: lambda paths: paths.log_weight.square().mean(),
    laws.ignores_the_order_of_paths: lambda paths: paths.log_weight.diff().square().mean(),
    laws.is_not_negative: lambda paths: -paths.log_weight.var(),
    laws.vanishes_at_the_optimum: lambda paths: (paths.log_weight + paths.work).var(),
    laws.descends_towards_the_optimum: lambda paths: 1 / (1 + paths.log_weight.var()),
    laws.stays_finite_for_a_huge_g: lambda paths: (paths.log_weight.exp() / paths.log_z.exp()).var(),
    laws.is_the_same_in_both_engines: counting(),
    laws.is_the_moment_loss_less_its_bias: lambda paths: paths.log_weight.var(correction=0),
    laws.has_the_moment_gradient_less_its_bias: lambda paths: neural.losses.moment(replace(paths, y0=0.5)),
    laws.follows_relative_entropy: neural.losses.cross_entropy,
}


@pytest.mark.parametrize("law", testing.LAWS + testing.IDENTITIES, ids=lambda law: law.name)
def test_each_law_catches_a_loss_that_breaks_it(law):
    with pytest.raises(AssertionError, match=f"breaks {law.name}"):
        testing.check_loss(BREAKERS[law], [law], examples=5)


def test_a_loss_that_refuses_every_case_says_why():
    with pytest.raises(hjb.InputError, match="pathwise=True"):
        testing.check_loss(neural.Loss(neural.losses.relative_entropy), examples=1)
