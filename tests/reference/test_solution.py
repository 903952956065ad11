"""The fields of a solution, inside and outside the solved region."""

import numpy as np
import pytest

import hjb
from benchmarks.reference_hard import line
from benchmarks.reference_problems import manufactured, option
from hjb import reference, threads


@pytest.fixture(scope="module")
def well():
    return reference.solve(hjb.load_problem("double-well"))


@pytest.mark.parametrize(("dim", "tolerance"), [(1, 1e-4), (2, 1e-2)])
def test_value_and_control_are_the_known_ones_within_the_field_error(dim, tolerance):
    known = manufactured(np.random.default_rng(5), dim)
    found = reference.solve(known.problem)
    for t in known.problem.horizon * np.array([0, 0.37, 0.95]):
        x = found.states_at(t)
        assert (np.abs(found.value(x, t) - known.value(x, t)) <= found.value_error(x, t)).mean() > 0.95
        assert found.control(x, t) == pytest.approx(known.control(x, t), abs=tolerance)
    assert found.error < found.field_error < tolerance


def test_the_control_is_right_where_the_grid_is_stretched():
    known = option(np.random.default_rng(0))
    found = reference.solve(known.problem)
    x = found.states_at(t := known.problem.horizon / 2)
    assert found.control(x, t) == pytest.approx(known.control(x, t), abs=1e-3)


def mean_step(chain: reference.Solution, x: float, n: int) -> float:
    """E_Q[ΔW]/Δt at step n, by Gauss–Hermite quadrature of the chain's own V."""
    dt, (z, weights) = 1 / chain.steps, np.polynomial.hermite_e.hermegauss(15)
    ahead = x + chain.problem.drift([[x]]).item() * dt + z * dt**0.5
    weights = weights * np.exp(-chain.value(ahead, (n + 1) * dt))
    return weights @ z / weights.sum() / dt**0.5


def test_a_chains_control_is_its_mean_step_and_not_its_gradient():
    chain = reference.solve(hjb.load_problem("double-well"), steps=200)
    control = chain.control([-0.5], 0.5).item()
    assert control == pytest.approx(mean_step(chain, -0.5, 100), abs=1e-4)
    assert abs(control + np.diff(chain.value([-0.5001, -0.4999], 0.5)).item() / 2e-4) > 0.1
    assert chain.control([-0.5], 0.504).item() == control


def test_the_value_at_the_start_is_minus_log_z_and_at_the_horizon_g(well):
    assert well.value([-1], 0).item() == pytest.approx(-well.log_z, abs=1e-9)
    assert well.value([0.5], 1).item() == 0.75


def test_a_state_outside_the_solved_region_is_flagged(well):
    x = np.array([[0.0], [50.0], [np.nan]])
    assert well.covers(x, 0.5).tolist() == [True, False, False]
    with pytest.warns(reference.OutsideWarning, match="2 of 3"):
        assert np.isnan(well.control(x, 0.5)[:, 0]).tolist() == [False, True, True]
    assert np.isfinite(well.control(x[:2], 0.5, outside="nearest")).all()


def test_region_extends_the_solved_region(well):
    assert not well.covers([3.5], 0.5).any()
    assert reference.solve(well.problem, region=(-4, 4)).covers([3.5], 0.5).all()


def test_every_covered_state_has_about_the_right_value():
    found = reference.solve(line(terminal_cost="x**2 - 3*x"), method="fd")
    exact, x = reference.solve(found.problem), np.linspace(-30, 30, 601)
    covered = x[found.covers(x, 0.2)]
    assert 50 < len(covered) < 500
    assert found.value(covered, 0.2) == pytest.approx(exact.value(covered, 0.2), abs=0.1)


def test_the_number_of_threads_changes_nothing():
    problem, answers = manufactured(np.random.default_rng(1), 2).problem, []
    for count in (1, 2):
        with threads.limit(count):
            answers.append(reference.solve(problem, steps=20, tol=1e-3).log_z)
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    ("x", "t", "message"), [(np.zeros((3, 2)), 0, "shape"), ([0], 1.5, "t must"), ([0], [0, 1], "t must")]
)
def test_bad_arguments_are_named(well, x, t, message):
    with pytest.raises(hjb.InputError, match=message):
        well.value(x, t)
