"""Each scheme converges at the order that it declares, in V and in u*."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.reference_problems import Gaussian, Known, manufactured
from hjb import Problem
from hjb.reference.alternating import Alternating
from hjb.reference.block import Block
from hjb.reference.chain import Extrapolated
from hjb.reference.convolution import Convolution
from hjb.reference.crank_nicolson import CrankNicolson
from hjb.reference.explicit import Linear, Nonlinear
from hjb.reference.grid import Grid
from hjb.reference.hermite import Hermite, LinearHermite
from hjb.reference.methods import schemes
from hjb.reference.radial import Radial, symmetry
from hjb.reference.scheme import Scheme
from hjb.reference.trapezoid import Trapezoid


def bells(dim: int, steps: int | None = None, noise: np.ndarray | None = None) -> Known:
    drift = np.array([[-1, 0.5, 0], [-0.3, -0.6, 0.4], [0.2, 0, -0.8]])[:dim, :dim]
    process = Gaussian(drift, np.eye(dim) if noise is None else noise, 0.5, np.zeros(dim), steps)
    return process.mixture(np.outer([1.0, -0.8], np.ones(dim)) / dim**0.5, np.array([0.8, 0.9]), np.zeros(2))


def radial_bells(dim: int, steps: int) -> Known:
    process = Gaussian(-np.eye(dim), np.eye(dim), 0.5, np.eye(dim)[0], steps)
    return process.mixture(np.zeros((2, dim)), np.array([0.3, 1.5]), np.array([0.0, 3.0]))


def true_slope(known: Known, x: np.ndarray, steps: int | None) -> np.ndarray:
    """p at time 0. A chain's is ∇V pulled forward through its first, linear, step."""
    shifts = 1e-3 * np.eye(x.shape[1])
    one, two = (
        np.array([known.value(x + k * e, 0) - known.value(x - k * e, 0) for e in shifts]) for k in (1, 2)
    )
    slope = (8 * one - two) / 12e-3
    if steps:
        move = np.eye(len(slope)) + known.problem.parameters["A"] * known.problem.horizon / steps
        slope = np.linalg.solve(move.T, slope)
    return slope.T


def measured_orders(kind: type[Scheme], known: Known, coarse: float, /, **changes: object) -> np.ndarray:
    """The orders of V and of u* at time 0 around the start, from two grids a factor of two apart."""
    with np.errstate(all="ignore"):
        block = Block.of(known.problem)
        block = symmetry(block).ray if kind is Radial else block
        model = schemes(block, "auto", known.steps, 1e-8, None)[0]
        scheme = replace(kind(block, model.survey, known.steps, model.accuracy), **changes)
        y = np.random.default_rng(0).uniform(-0.5, 0.5, (200, block.dim))
        x, errors = block.states(y), []
        for refinement in (coarse, 2 * coarse):
            grid = Grid(scheme.survey.box, scheme.spacing(scheme.survey.box, refinement))
            table = scheme.with_slopes(scheme.run(grid, refinement), refinement)
            slope = true_slope(known, x, known.steps) @ block.basis
            misfits = table.value(y, 0) - known.value(x, 0), table.slope(y, 0) - slope
            errors.append([np.sqrt(np.mean(each**2)) for each in misfits])
    return np.log2(np.divide(*errors))


def wavy(dim: int, seed: int) -> Known:
    return manufactured(np.random.default_rng(seed), dim)


def jump() -> Known:
    return Gaussian(-np.eye(1), np.eye(1), 1.0, np.zeros(1)).edge(np.ones(1), 0.37, "wall", 0)


CORRELATED = np.array([[1, 0], [0.6, 0.8]])
CASES = {
    "Crank–Nicolson": (CrankNicolson, lambda: wavy(1, 3), 2, {}),
    "Crank–Nicolson, infinite g": (CrankNicolson, jump, 4, {}),
    "alternating, 2-d": (Alternating, lambda: wavy(2, 1), 2, {}),
    "alternating, 3-d": (Alternating, lambda: bells(3), 2, {}),
    "linear, correlated": (Linear, lambda: bells(2, noise=CORRELATED), 1.5, {}),
    "linear, degenerate": (Linear, lambda: bells(2, noise=np.array([[0], [1.0]])), 1, {}),
    "linear, 3-d": (Linear, lambda: bells(3), 1.5, {}),
    "nonlinear, 1-d": (Nonlinear, lambda: wavy(1, 3), 1, {}),
    "nonlinear, correlated": (Nonlinear, lambda: bells(2, noise=CORRELATED), 1.5, {}),
    "nonlinear, 3-d": (Nonlinear, lambda: bells(3), 1.5, {}),
    "trapezoid": (Trapezoid, lambda: bells(1, 8), 1, {}),
    "convolution, 2-d": (Convolution, lambda: bells(2, 8), 1, {}),
    "convolution, 3-d": (Convolution, lambda: bells(3, 4), 1.5, {}),
    "Hermite": (Hermite, lambda: bells(2, 8, CORRELATED), 1, {}),
    "Hermite, linear": (LinearHermite, lambda: bells(2, 8, CORRELATED), 1.5, {}),
    "radial": (Radial, lambda: radial_bells(4, 8), 1.5, {}),
    "extrapolated": (Extrapolated, lambda: bells(1), 1, {"kind": Trapezoid}),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_control_converge_at_the_declared_order(name):
    kind, known, coarse, changes = CASES[name]
    orders = measured_orders(kind, known(), coarse, **changes)
    assert (orders > kind.order - 0.5).all(), orders
    if kind.series:  # extrapolation needs the very order, not just a bound
        assert np.allclose(orders, kind.order, atol=0.15)


def test_point_values_of_an_infinite_cost_lose_the_order():
    orders = [measured_orders(CrankNicolson, jump(), coarse, accuracy=None) for coarse in (4, 8, 16, 32)]
    assert (np.mean(orders, axis=0) < 1.5).all()


def test_a_scheme_does_not_converge_to_a_slightly_different_problem():
    known = bells(1)
    other: Problem = known.problem.replace(diffusion=1.01)
    assert (measured_orders(Nonlinear, Known(other, known.value), 2) < 0.5).all()
