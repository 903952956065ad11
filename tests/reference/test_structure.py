"""`auto` finds structure in formulas and in functions, and does not find it where it is almost there."""

import numpy as np
import pytest
import torch
from scipy.stats import ncx2

import hjb
from benchmarks.reference_hard import line
from hjb import reference


def test_a_product_is_found_in_torch_functions():
    problem = line(
        dim=4,
        start=-1,
        potential=lambda x: (5 * (x**2 - 1) ** 2).sum(1),
        terminal_cost=lambda x: (3 * (x - 1) ** 2).sum(1),
    )
    found, one = reference.solve(problem), reference.solve(hjb.load_problem("double-well"))
    assert "product of 4 × 1-d" in found.method
    assert abs(found.log_z - 4 * one.log_z) <= found.error + 4 * one.error


@pytest.mark.parametrize("hidden", ["1e-6*prod(x)", "where(min(x) > 0.5, 0.1*prod(x), 0)"])
def test_a_faint_or_distant_coupling_is_not_taken_for_a_product(hidden):
    problem = hjb.load_problem("double-well", dim=4)
    with pytest.raises(reference.NoReference, match="4 coordinates interact"):
        reference.solve(problem.replace(terminal_cost=f"sum(3*(x - 1)**2) + {hidden}"))


def test_a_disc_is_not_taken_for_a_square():
    problem = line(dim=2, start=1, drift=[0.1, 0], terminal_cost="where(norm(x) < 0.3, 0, inf)")
    found = reference.solve(problem, tol=1e-2)
    assert abs(found.log_z - ncx2.logcdf(0.09, 2, 2.21)) <= found.error


def test_interleaved_blocks_of_several_sizes_are_solved_apart():
    whole = line(dim=4, drift="-[x[0]**3 + x[2], x[1], x[2] - x[0], x[3]**3]", terminal_cost="sum(cos(x))")
    drifts = {"-[x[0]**3 + x[1], x[1] - x[0]]": 2, "-x": 1, "-x**3": 1}
    parts = [reference.solve(line(dim=k, drift=b, terminal_cost="sum(cos(x))")) for b, k in drifts.items()]
    found, x = reference.solve(whole), np.array([[0.1, -0.2, 0.3, 0.4]])
    assert "1 × 2-d" in found.method
    assert abs(found.log_z - sum(part.log_z for part in parts)) < 2e-4
    assert found.control(x, 0.3)[0, [0, 2]] == pytest.approx(parts[0].control(x[:, [0, 2]], 0.3)[0], abs=2e-3)


def test_the_control_behind_a_rotation_is_the_rotated_control():
    turned = hjb.load_problem("rotated-well", dim=5)
    plain, y = hjb.load_problem("double-well-10", dim=5), np.random.default_rng(0).uniform(-1, 1, (9, 5))
    expected = reference.solve(plain).control(y, 0.4) @ turned.rotation.T
    assert reference.solve(turned).control(y @ turned.rotation.T, 0.4) == pytest.approx(expected, abs=1e-4)


def test_a_wrong_rotation_is_not_believed():
    wrong = np.linalg.qr(np.random.default_rng(1).standard_normal((5, 5)))[0]
    with pytest.raises(reference.NoReference):
        reference.solve(hjb.load_problem("rotated-well", dim=5).replace(rotation=wrong))


@pytest.mark.parametrize("steps", [None, 20])
def test_the_closed_form_equals_the_grid_with_time_dependence_and_offsets(steps):
    problem = line(
        dim=2,
        start=[1, -0.5],
        drift=lambda x, t: torch.stack([x[:, 1] + 1, -x[:, 0] * torch.cos(t)], 1),
        diffusion=[[0.8, 0], [0.3, 1]],
        running_cost=lambda x, t: t * x[:, 0] ** 2 + x[:, 1],
        terminal_cost=lambda x: (x[:, 0] - x[:, 1] - 1) ** 2,
    )
    exact = reference.solve(problem, steps=steps)
    grid = reference.solve(problem, steps=steps, method="quadrature" if steps else "fd", tol=1e-3)
    x = exact.states_at(0.5, 20)
    assert "linear-quadratic" in exact.method
    assert abs(exact.log_z - grid.log_z) <= grid.error + exact.error
    assert exact.control(x, 0.5) == pytest.approx(grid.control(x, 0.5), abs=1e-2)


@pytest.mark.parametrize(
    "cost", ["x**2 + 1e-6*x**4", "minimum(x**2, 400)", "x**2 - where(abs(x - 1) < 0.02, 5, 0)"]
)
def test_a_nearly_quadratic_cost_has_no_closed_form(cost):
    with pytest.raises(reference.NoReference, match="No closed form"):
        reference.solve(line(terminal_cost=cost), method="exact")


def test_a_steep_quadratic_cost_keeps_its_digits():
    found = reference.solve(line(start=3, terminal_cost="1e6*x**2"))
    assert abs(found.log_z + np.log1p(2e6) / 2 + 9e6 / (1 + 2e6)) <= found.error < 1e-6


@pytest.mark.parametrize("steps", [None, 40])
def test_the_radial_integral_equals_the_grid_off_centre(steps):
    problem = line(
        dim=2, start=[2, 1], potential="(sum((x - 1)**2) - 1)**2", terminal_cost="5*sum((x - 1)**2)"
    )
    radial, x = reference.solve(problem, steps=steps), np.array([[1.5, 0.5], [0.4, 1.2]])
    # The faint tilt breaks the symmetry, and changes log Z by less than the grid's error.
    grid = reference.solve(problem.replace(running_cost="1e-7*x[0]"), steps=steps)
    assert "radial" in radial.method and "radial" not in grid.method
    assert abs(radial.log_z - grid.log_z) <= radial.error + grid.error + 2e-7
    assert radial.control(x, 0.5) == pytest.approx(grid.control(x, 0.5), abs=2e-3)


def test_a_coordinate_without_noise_is_solved_as_an_ode():
    dynamics = {"dim": 2, "start": 1, "drift": ["-x[0]", "-x[1]**3"], "diffusion": [[1], [0]]}
    found = reference.solve(line(terminal_cost="x[1]", **dynamics))
    assert abs(found.log_z + 3**-0.5) <= found.error <= 1e-6
