"""A problem without an answer, or a request that cannot be met, gets a message that says which."""

import pytest

import hjb
from benchmarks.reference_hard import line
from hjb import reference
from hjb.reference import ladder


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"terminal_cost": "-x**4"}, "Z is infinite"),
        ({"terminal_cost": "-0.6*x**2"}, "Z is infinite"),
        ({"terminal_cost": "-0.6*x**2 + cos(x)"}, "Z is infinite"),
        ({"terminal_cost": "log(abs(x - 1))"}, "Z is infinite.*pole"),
        ({"terminal_cost": lambda x: -x[:, 0].mul(4).cosh().log()}, "cost is -inf on a path.*logsumexp"),
        ({"terminal_cost": "inf"}, "Z is 0"),
        ({"terminal_cost": "cos(x)", "drift": "x**3", "start": 1}, "drift explodes"),
        ({"terminal_cost": "sqrt(x)", "start": 1}, "terminal_cost is NaN at x"),
        ({"terminal_cost": "x", "drift": "log(x)", "start": 1}, "drift is NaN at x"),
    ],
)
def test_a_problem_without_an_answer_is_told_why(keywords, message):
    with pytest.raises(hjb.SolveError, match=message):
        reference.solve(line(**keywords))


@pytest.mark.parametrize(
    "keywords",
    [
        {"terminal_cost": "-0.4*x**2 + cos(x)"},
        {"terminal_cost": "-log(exp(4*x) + exp(-4*x))"},
        {"terminal_cost": "0.3*log(abs(x - 1))"},
        {"terminal_cost": "cos(x)", "drift": "-x**3", "start": 1},
        {"terminal_cost": "sqrt(x)", "start": 10},
    ],
)
def test_a_near_neighbour_with_an_answer_is_solved(keywords):
    assert reference.solve(line(**keywords)).converged


def test_an_unstable_chain_asks_for_more_steps():
    with pytest.raises(hjb.SolveError, match="Use more steps"):
        reference.solve(hjb.load_problem("double-well", horizon=20), steps=50)


def test_a_grid_that_would_not_fit_is_refused_with_a_tolerance_that_does(monkeypatch):
    monkeypatch.setattr(ladder, "MOST_NODES", 8000)
    problem = line(
        dim=2, start=-1, potential="sum(5*(x**2 - 1)**2) + prod(x)", terminal_cost="3*sum((x - 1)**2)"
    )
    with pytest.raises(hjb.SolveError, match="not fit in memory") as refusal:
        reference.solve(problem, method="fd", tol=1e-9)
    advised = float(str(refusal.value).split("tolerance of ")[-1].split()[0])
    assert reference.solve(problem, method="fd", tol=advised).converged


def test_single_precision_coefficients_widen_the_error_with_a_warning():
    problem = line(drift=lambda x, t: -(x.float() ** 3), terminal_cost=lambda x: 30 + x.float().cos().sum(1))
    with pytest.warns(reference.AccuracyWarning, match="rounding"):
        found = reference.solve(problem)
    exact = reference.solve(line(drift="-x**3", terminal_cost="30 + cos(x)"))
    assert not found.converged
    assert abs(found.log_z - exact.log_z) <= found.error


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "fdd"}, "Did you mean fd"),
        ({"method": "fd", "steps": 10}, "drop steps"),
        ({"tol": 0}, "tol must"),
        ({"steps": 2.5}, "steps must"),
        ({"region": (1, 0)}, "region must"),
    ],
)
def test_a_bad_request_names_its_field(keywords, message):
    with pytest.raises(hjb.InputError, match=message):
        reference.solve(hjb.load_problem("double-well"), **keywords)
