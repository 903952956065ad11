"""The reported error bounds the true one. benchmarks/reference_calibration.py does the same on many more."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from benchmarks.reference_hard import CASES, line
from benchmarks.reference_problems import FAMILIES, Gaussian
from hjb import reference
from hjb.reference import methods
from hjb.reference.convergence import estimate, refinement
from hjb.reference.grid import Box

SEEDS = st.integers(0, 2**32)


def holds(found: reference.Solution, log_z: float) -> bool:
    return abs(found.log_z - log_z) <= found.error <= found.tol


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(seed=SEEDS)
def test_the_bound_holds_on_random_problems_of_one_dimension(family, seed):
    known = FAMILIES[family](np.random.default_rng(seed), 1)
    assert holds(reference.solve(known.problem, steps=known.steps), known.log_z)


@pytest.mark.parametrize(
    ("family", "dim"),
    [(name, 2) for name in FAMILIES if name != "option"] + [("mixture, chain", 3), ("manufactured", 3)],
)
def test_the_bound_holds_in_two_and_three_dimensions(family, dim):
    known = FAMILIES[family](np.random.default_rng(2), dim)
    assert holds(reference.solve(known.problem, steps=known.steps), known.log_z)


def test_the_bound_holds_for_an_oblique_wall_in_three_dimensions():
    process = Gaussian(-np.eye(3), np.eye(3), 1.0, np.zeros(3), steps=10)
    known = process.edge(np.array([0.6, 0.5, -0.7]), 0.5, "wall", 0)
    assert holds(reference.solve(known.problem, steps=10), known.log_z)


@pytest.mark.parametrize(
    "name",
    [
        *("deep tail", "huge Z", "length 1e-3 at 5", "length 1e5 at 1e7", "σ = 0.02", "σ ∝ x", "σ ∝ √x"),
        *("kinked g", "narrow dip in g", "discontinuous g", "infinite g, deep tail", "discontinuous f"),
        *(
            "2-d, high barrier",
            "2-d, σ = 0.02",
            "2-d, infinite g",
            "2-d, σ ∝ x, exchange option",
            "50-d ball",
        ),
    ],
)
def test_the_bound_holds_on_a_hard_case(name):
    problem, log_z = CASES[name]()
    assert holds(reference.solve(problem), log_z)


def test_a_wall_of_infinite_running_cost_is_placed_between_the_nodes():
    problem, log_z = CASES["infinite f"]()
    assert holds(reference.solve(problem, tol=1e-4), log_z)


def test_a_high_barrier_is_the_same_by_both_methods():
    problem = CASES["high barrier"]().problem
    first, second = (reference.solve(problem, method=method, tol=1e-4) for method in ("fd", "quadrature"))
    assert abs(first.log_z - second.log_z) <= first.error + second.error
    assert first.log_z < -39


def test_a_running_cost_far_narrower_than_the_first_grid_is_not_missed():
    # So thin a bump acts by its area alone: Z = E exp(−area · local time at 1).
    area = 100 * np.sqrt(np.pi * 1e-5)
    chance = 1 - 2 * ndtr(-1) + 2 * np.exp(area + area**2 / 2) * ndtr(-1 - area)
    found = reference.solve(line(running_cost="100*exp(-(x - 1)**2/1e-5)", terminal_cost=0), tol=1e-3)
    assert abs(found.log_z - np.log(chance)) < 1e-3 < 0.05 < -np.log(chance)


def test_a_far_mode_that_holds_most_of_z_is_found():
    process = Gaussian(np.zeros((2, 2)), np.eye(2), 1.0, np.zeros(2))
    known = process.mixture(np.array([[0.5, 0], [-6, 5]]), np.array([1, 0.7]), np.array([22.0, 0]))
    near = process.mixture(np.array([[0.5, 0]]), np.ones(1), np.array([22.0]))
    assert holds(reference.solve(known.problem, tol=1e-2), known.log_z)
    assert known.log_z > near.log_z + 1


def test_a_first_box_that_is_too_small_is_grown(monkeypatch):
    def cramped(*arguments):
        found = survey(*arguments)
        return replace(found, box=Box(found.box.chart, found.box.edges / 6, found.box.speed))

    survey = methods.survey
    monkeypatch.setattr(methods, "survey", cramped)
    problem, log_z = CASES["kinked g"]()
    assert holds(reference.solve(problem), log_z)


@pytest.mark.parametrize("power", [0.5, 1, 1.5, 2, 3])
def test_the_bound_survives_a_scheme_that_converges_more_slowly_than_it_declares(power):
    refinements = [refinement(level, erratic=False) for level in range(7)]
    found = estimate(refinements, [each**-power + each**-4 for each in refinements], 2, erratic=False)
    assert abs(found.log_z) <= found.error


def test_one_lucky_agreement_is_not_taken_for_convergence():
    assert estimate([1, 1.5, 2, 3], [1.0, 0.5, 0.3, 0.3], None, erratic=False).error > 0.1
    assert estimate([1, 1.5, 2, 3], [1.0, 0.3001, 0.3, 0.3], None, erratic=False).error < 1e-3


def test_an_error_that_is_turning_round_is_not_taken_for_convergence():
    errors = [-1.3e-3, 4.7e-4, 7.957e-4, 7.959e-4]  # of chains in a periodic potential, just at their largest
    found = estimate([1, 1.5, 2, 3], errors, 1, erratic=False)
    assert abs(found.log_z) <= found.error
