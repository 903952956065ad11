import subprocess
import sys

import numpy as np
import pytest
import torch

import hjb
from hjb.catalogue import CATALOGUE

X = np.array([[1.0, 2.0], [3.0, -1.0]])
FILE = 'dim = 2\nhorizon = 1\nstart = [-1, 0]\ndrift = "-k*x"\nterminal_cost = "sum(x**2)"\n[parameters]\nk = 2\n'


def problem(**fields):
    return hjb.Problem(**{"dim": 2, "horizon": 1, "start": 1, "terminal_cost": 0} | fields)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (2, [[2, 0], [0, 2]]),
        ([1, "t"], [[1, 0], [0, 0.5]]),
        ([[0], [3]], [[0], [3]]),
        ([["x[1]", 1, 0], [0, 2, "t"]], [[2, 1, 0], [0, 2, 0.5]]),
        (lambda x, t: x * t, [[0.5, 0], [0, 1]]),
        (lambda x, t: x[:, :, None], [[1], [2]]),
    ],
)
def test_diffusion_may_be_scalar_diagonal_rectangular_or_vary(given, expected):
    sigma = problem(diffusion=given).diffusion
    np.testing.assert_array_equal(sigma(X, 0.5)[0], expected)
    z = np.arange(2.0 * len(expected[0])).reshape(2, -1) + 1
    np.testing.assert_allclose(sigma.times(X, 0.5, z)[0], np.array(expected) @ z[0])


def test_a_column_of_costs_is_not_broadcast_into_a_square_when_paths_equal_dim():
    cost = problem(terminal_cost=lambda x: x.sum(1, keepdim=True)).terminal_cost
    np.testing.assert_array_equal(cost(X), [3, 2])


def test_a_function_may_close_over_a_float32_matrix():
    matrix = torch.tensor([[0.0, 1.0], [2.0, 0.0]])
    np.testing.assert_array_equal(problem(drift=lambda x, t: x @ matrix).drift(X), X @ matrix.numpy())


def test_an_optional_second_argument_is_time_only_by_name():
    np.testing.assert_array_equal(problem(drift=lambda x, k=5.0: k * x).drift(X, 0.5), 5 * X)
    np.testing.assert_array_equal(problem(drift=lambda x, t=5.0: t * x).drift(X, 0.5), 0.5 * X)


def test_another_problems_cost_may_serve_as_a_potential():
    np.testing.assert_array_equal(
        problem(potential=problem(terminal_cost="sum(x**2)").terminal_cost).drift(X), -2 * X
    )


def test_drift_and_potential_add_up_also_under_inference_mode():
    both = problem(drift="t", potential=lambda x: (x**2).sum(1))
    with torch.inference_mode():
        np.testing.assert_allclose(both.drift(torch.tensor(X), 0.5), 0.5 - 2 * X)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"horizon": -1}, "horizon"),
        ({"horizon": None}, "horizon is missing"),
        ({"start": [1, 2, 3]}, "start"),
        ({"diffusion": 0}, "diffusion"),
        ({"drift": [1, 2, 3]}, "drift"),
        ({"parameters": {"x": 1}}, "cannot be called"),
        ({"parameters": {"a": "b", "b": "a"}}, "defined by itself"),
        ({"terminal_cost": lambda x: x.sum()}, r"sum\(dim=1\)"),
        ({"log_density": "-sum(x**2)"}, "cannot go with terminal_cost"),
        ({"terminal_cost": None, "log_density": "-sum(x**2)", "drift": "-x"}, "cannot go with a drift"),
        ({"temperature": 0}, "temperature"),
        ({"control_weight": [[1, 2], [2, 1]]}, "positive definite"),
    ],
)
def test_bad_fields_are_named(fields, message):
    with pytest.raises(hjb.InputError, match=message):
        problem(**fields)


@pytest.mark.parametrize(
    "data", [FILE.encode("utf-8-sig"), FILE.replace("\n", "\r\n").encode(), FILE.replace("-", "−").encode()]
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, data):
    (tmp_path / "p.toml").write_bytes(data)
    loaded = hjb.load_problem(tmp_path / "p.toml")
    np.testing.assert_array_equal(loaded.drift(X), -2 * X)
    assert loaded.start.tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE.replace("drift", "drfit"), "Did you mean drift"),
        (FILE + "steps = 10\n", "Move it above"),
        (FILE + "temperature = 10\n", "Move it above"),
        (FILE.replace("= 2\nh", "= 2,0\nh"), "decimal point"),
        (FILE.replace("k = 2", 'k = "none.csv"'), "none.csv"),
    ],
)
def test_a_faulty_file_gets_the_remedy(tmp_path, text, message):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(hjb.InputError, match=message):
        hjb.load_problem(tmp_path / "p.toml")


@pytest.mark.parametrize("name", ["k.npy", "k.csv"])
def test_a_parameter_may_name_a_file_beside_the_problem(tmp_path, name):
    np.save(tmp_path / "k.npy", [1.5, -2.0])
    (tmp_path / "k.csv").write_bytes("1.5,−2\r\n".encode("utf-8-sig"))
    (tmp_path / "p.toml").write_text(FILE.replace("k = 2", f'k = "{name}"'))
    np.testing.assert_array_equal(hjb.load_problem(tmp_path / "p.toml").drift(X), X * [-1.5, 2])


def test_a_spreadsheets_error_cell_is_refused_and_not_skipped(tmp_path):
    (tmp_path / "k.csv").write_text("1\n#N/A\n2\n")
    with pytest.raises(hjb.InputError, match="#N/A"):
        hjb.load_problem("double-well-10", dim=2, kappa=str(tmp_path / "k.csv"))


def test_settings_reach_parameters_and_sizes():
    loaded = hjb.load_problem("ou-linear", dim=3, horizon=2, start=1, steps=7)
    assert (loaded.dim, loaded.noise_dim, loaded.horizon, loaded.steps) == (3, 3, 2, 7)
    with pytest.raises(hjb.InputError, match="Did you mean kappa"):
        hjb.load_problem("double-well", kapa=1)


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_catalogue_problem_has_a_finite_drift_at_its_start(name):
    loaded = hjb.load_problem(name)
    assert np.isfinite(loaded.drift(loaded.start[None])).all()


def test_a_problem_from_formulas_loads_neither_torch_nor_numba():
    code = "import hjb, hjb.cli, sys; hjb.load_problem('mueller-brown'); print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
