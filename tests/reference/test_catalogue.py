"""Published and independently computed values of log Z. They are rounded, which `digits` allows for."""

import numpy as np
import pytest
from scipy.integrate import quad_vec
from scipy.linalg import expm

import hjb
from benchmarks.reference_hard import underdamped
from hjb import reference

VALUES = [
    ("double-well", {}, None, -8.66735777, 8, "finite differences"),
    ("double-well", {}, 200, -8.62754084, 8, "quadrature"),
    ("double-well-10", {}, None, -41.7012175, 7, "product of 10"),
    ("double-well-10", {}, 200, -41.5403251, 7, "product of 10"),
    ("lq-hard", {}, None, -27.2645274, 7, "closed form"),
    ("double-well-symmetric", {}, None, -2.08742597, 8, "product of 10"),
    ("hjb-100", {}, None, -4.59016172, 8, "radial"),
    ("hjb-100", {}, 50, -4.59016172, 8, "radial"),
    ("hjb-100", {"lambda": 10}, None, -44.9292949, 7, "radial"),
    ("hjb-100", {"lambda": 40}, None, -160.522961, 6, "radial"),
    ("many-well-50", {}, None, 42.8172427, 7, "45 × 1-d (closed form"),
    ("rotated-well", {}, None, -64.1285662, 7, "product of 20"),
    ("rotated-well", {"dim": 50}, None, -131.410613, 6, "product of 50"),
    ("call-option", {}, None, -6.27318142, 8, "finite differences"),
]


def agree(first: reference.Solution, second: reference.Solution) -> bool:
    return abs(first.log_z - second.log_z) <= first.error + second.error


@pytest.mark.parametrize(("name", "settings", "steps", "log_z", "digits", "method"), VALUES)
def test_the_value_is_reproduced_within_the_reported_error(name, settings, steps, log_z, digits, method):
    found = reference.solve(hjb.load_problem(name, **settings), steps=steps)
    assert abs(found.log_z - log_z) <= found.error + 0.5 * 10**-digits
    assert found.error <= 1e-6
    assert method in found.method


def test_ou_linear_has_half_the_variance_of_its_cost_as_log_z():
    problem = hjb.load_problem("ou-linear")
    drift, noise = problem.parameters["A"], problem.parameters["B"]
    variance = quad_vec(lambda t: np.sum((expm(drift * t) @ noise).sum(0) ** 2), 0, 1, epsabs=1e-12)[0]
    found = reference.solve(problem)
    assert abs(found.log_z - variance / 2) <= found.error < 1e-8


def test_ou_quadratic_by_riccati_is_the_limit_of_its_chains():
    problem = hjb.load_problem("ou-quadratic")
    coarse, fine = (reference.solve(problem, steps=steps).log_z for steps in (1000, 2000))
    exact = reference.solve(problem).log_z
    assert abs(2 * fine - coarse - exact) < 1e-6 < 1e-4 < abs(coarse - exact)


def test_finite_differences_and_quadrature_agree_on_mueller_brown():
    problem = hjb.load_problem("mueller-brown")
    differences = reference.solve(problem, method="fd")
    assert differences.log_z < np.log(1e-6)
    assert differences.states_at(problem.horizon)[:, 0].mean() > 0.4  # optimal paths reach the other minimum
    assert agree(differences, reference.solve(problem, method="quadrature", tol=1e-2))


def test_finite_differences_and_quadrature_agree_on_an_underdamped_well():
    differences = reference.solve(underdamped(), method="fd", tol=3e-3)
    assert agree(differences, reference.solve(underdamped(), method="quadrature", tol=3e-3))
    assert not agree(differences, reference.solve(underdamped(), steps=150, tol=3e-3))
