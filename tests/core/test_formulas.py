import numpy as np
import pytest
import scipy.special
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hjb
from hjb.neural.compiled.player import play
from hjb.neural.compiled.tape import fresh_rows, record

A = np.array([[1.0, 2.0, 0.5], [0.0, -1.0, 3.0], [0.3, 0.2, 0.1]])
X = np.random.default_rng(0).uniform(0.2, 1.5, (5, 3))

SCALARS = {
    "sum(x**2) - x[0]^3": lambda x: (x**2).sum() - x[0] ** 3,
    "-x[0]^2": lambda x: -(x[0] ** 2),
    "x @ A @ x + dot(x, A.T @ x)": lambda x: 2 * x @ A @ x,
    "mean(x[1:]) * prod(x) + max(x) - min(x)": lambda x: x[1:].mean() * x.prod() + x.max() - x.min(),
    "norm(x - roll(x, 1)) + logsumexp(30*x)": lambda x: (
        np.linalg.norm(x - np.roll(x, 1)) + scipy.special.logsumexp(30 * x)
    ),
    "sum(diag(x) @ A)": lambda x: (np.diag(x) @ A).sum(),
    "sum(exp(x) + log(x) + sqrt(x) + abs(1 - x) + sign(1 - x))": lambda x: (
        np.exp(x) + np.log(x) + x**0.5 + abs(1 - x) + np.sign(1 - x)
    ).sum(),
    "sum(sin(x) + cos(x) + tan(x) + tanh(x) + sinh(x) + cosh(x))": lambda x: (
        np.sin(x) + np.cos(x) + np.tan(x) + np.tanh(x) + np.exp(x)
    ).sum(),
    "arctan(x[0]) + arctan2(x[1], -x[2]) + softplus(x[0]) + mod(-x[1], 0.3)": lambda x: (
        np.arctan(x[0]) + np.arctan2(x[1], -x[2]) + np.log1p(np.exp(x[0])) + (-x[1]) % 0.3
    ),
    "sum(minimum(x, 1) * maximum(x, 0.7)) + x[0]**x[1]": lambda x: (
        (np.minimum(x, 1) * np.maximum(x, 0.7)).sum() + x[0] ** x[1]
    ),
    "where(x[0] > 1 or not x[1] < 1 and x[2] >= 0.5, x[0], pi)": lambda x: (
        x[0] if x[0] > 1 or (x[1] >= 1 and x[2] >= 0.5) else np.pi
    ),
    "lambda * E * horizon * sum([x[0], 2*x[2]]) − 1": lambda x: 2 * 3 * 1.5 * (x[0] + 2 * x[2]) - 1,
}


def problem(**fields):
    base = {"dim": 3, "horizon": 1.5, "start": 1.0, "terminal_cost": 0}
    return hjb.Problem(**base | {"parameters": {"A": A, "lambda": 2, "E": 3}} | fields)


@pytest.mark.parametrize("text", SCALARS)
def test_a_formula_means_what_numpy_means_in_both_libraries(text):
    cost, expected = problem(terminal_cost=text).terminal_cost, [SCALARS[text](x) for x in X]
    np.testing.assert_allclose(cost(X), expected, rtol=1e-12)
    np.testing.assert_allclose(cost(torch.tensor(X)), expected, rtol=1e-12)


@pytest.mark.parametrize("text", SCALARS)
def test_a_potential_gives_minus_its_gradient(text):
    x = torch.tensor(X, requires_grad=True)
    (slope,) = torch.autograd.grad(problem(terminal_cost=text).terminal_cost(x).sum(), x)
    np.testing.assert_allclose(problem(potential=text, start=X[0]).drift(X), -slope, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("text", SCALARS)
def test_the_kernels_tape_computes_the_same(text):
    given = problem(terminal_cost=text)
    tape = record([given.x, given.t], [given.terminal_cost.node], {})
    rows = fresh_rows(tape)
    rows[:3, :5] = X.T
    play(tape, 0, rows)
    np.testing.assert_allclose(rows[tape.results[0], :5], given.terminal_cost(X), rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2x[0]", r"column 1.*2\*x"),
        ("np.sin(x[0])", r"Write sin\(\.\.\.\) alone"),
        ("0,5*x[0]", "decimals with a point"),
        ("x**2", r"Did you mean sum\(x\*\*2\)"),
        ("x[0] + lamda", "column 8.*Did you mean lambda"),
        ("sqr(x[0])", "Did you mean sqrt"),
        ("x[3]", "Indices start at 0"),
        ("sum(x + [1, 2])", "shapes"),
        ("__import__('os').getcwd()", "not part of the formula language"),
        ("x.__class__", "not part of the formula language"),
        ("", "empty"),
    ],
)
def test_a_faulty_formula_names_its_field_and_the_remedy(text, message):
    with pytest.raises(hjb.InputError, match=f"(?s)terminal_cost.*{message}"):
        problem(terminal_cost=text)


@pytest.mark.parametrize(
    "fields",
    [
        {"terminal_cost": "x[0]+" * 10_000 + "1"},
        {"terminal_cost": "sin(" * 150 + "x[0]" + ")" * 150},
        {"terminal_cost": "(" * 5000 + "1" + ")" * 5000},
        {"terminal_cost": "sum(x[:, None, None]*x[:, None]*x)", "dim": 5000},
        {"dim": 10**9},
    ],
)
def test_input_past_a_limit_is_refused(fields):
    with pytest.raises(hjb.InputError):
        problem(**fields)


@pytest.mark.parametrize(
    ("text", "far"),
    [
        ("log(0.3*exp(-x[0]**2) + exp(-(x[1] - 1)**2)/2)", -1e6 + np.log(0.3)),
        ("sum(log(1 + exp(x)))", 1000),
        ("log(sum([1, 2]*exp(x)) + cosh(x[1]))", 2000 - np.log(2)),
        ("log(exp(x[0]) - 0.01*exp(x[1]) + 1)", np.inf),
        ("log(2/cosh(x[1]))", -np.inf),
    ],
)
@np.errstate(all="ignore")
def test_the_log_of_a_sum_of_exponentials_holds_far_out(text, far):
    cost = hjb.Problem(dim=2, horizon=1, start=0, terminal_cost=text).terminal_cost
    near = np.array([0.4, -0.7])
    np.testing.assert_allclose(
        cost(np.array([near, [1000, -2000]])), [eval(text, vars(np) | {"x": near}), far]
    )


def test_a_huge_power_is_a_float_and_not_a_long_wait():
    assert problem(terminal_cost="9**9**9**9").terminal_cost(X)[0] == np.inf


PIECES = "x x[0] t A 1 0 2.5 1e400 inf pi + - * / ** ^ @ .T ( ) [ ] , : < == and not "
PIECES += "sum( where( diag( roll( norm( max( axis= None ' lambda − \0"


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(
    st.one_of(st.lists(st.sampled_from(PIECES.split()), max_size=9).map(" ".join), st.text(max_size=12)),
    st.sampled_from(["terminal_cost", "potential", "diffusion", "start"]),
)
def test_any_text_gives_a_value_or_our_own_error(text, field):
    try:
        found = problem(**{field: text})
    except hjb.InputError:
        return
    assert found.terminal_cost(X).shape == (5,)
    assert found.drift(X, 0.5).shape == (5, 3)
    assert found.diffusion(X, 0.5).shape[:2] == (5, 3)
