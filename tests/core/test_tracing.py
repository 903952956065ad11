import math

import numpy as np
import pytest
import torch

import hjb
from hjb.coefficients import Coefficient
from hjb.tracing import formula_of

MATRIX = torch.tensor([[1.0, 2.0, 0.0], [0.5, -1.0, 1.0], [0.0, 0.3, 2.0]])
NETWORK = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
X = np.random.default_rng(1).normal(size=(20, 3)) * 3


def in_place(x, t):
    out = torch.zeros_like(x)
    out[:, 0] = x[:, 1]
    out[:, 1:] -= x[:, :2] ** 3
    return out.mul_(2)


def problem(**fields):
    return hjb.Problem(dim=3, horizon=1, start=0.5, terminal_cost=0, **fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"drift": lambda x, t: -4 * x * (x**2 - 1) + torch.sin(t)},
        {"drift": lambda x, t: x @ MATRIX.T - x.mean(1, keepdim=True)},
        {"drift": lambda x, t: torch.stack([x[:, 1], -x[:, 0].clamp(-1, 2), x.norm(dim=1)], 1)},
        {"drift": lambda x, t: torch.where((x > 0) & (x < 2), x.roll(1, 1), 1 / (1 + x**2))},
        {"drift": lambda x, t: torch.einsum("ij,kj->ki", MATRIX.to(x), x.softmax(1))},
        {"drift": in_place},
        {"potential": lambda x: ((x[:, 1:] - x[:, :-1]) ** 2).sum(1) + torch.logsumexp(x, 1)},
        {"potential": lambda x: (x[:, 0] ** 2 - 1) ** 2 + x.norm(dim=1) + x.abs().sum(1)},
        {"potential": NETWORK, "drift": "t"},
    ],
)
def test_a_torch_function_becomes_a_formula_with_the_same_values(fields):
    given = problem(**fields)
    traced = Coefficient.of(formula_of(given.drift, given), (3,))
    np.testing.assert_allclose(traced(X, 0.7), given.drift(X, 0.7), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "drift",
    [
        lambda x, t: x * math.sin(t),
        lambda x, t: x if t < 0.99 else -x,
        lambda x, t: x if x.max() < 1e6 else -x,
        lambda x, t: torch.from_numpy(np.where(x.numpy() > 1e6, 1.0, 0.0)) + x,
        lambda x, t: x + 1e-9 * torch.randn_like(x),
        lambda x, t: x - x.mean(0),
        lambda x, t: (1e-6 * x).long() + x,
        lambda x, t: x.erf(),
    ],
)
def test_a_function_that_no_formula_can_stand_for_is_left_alone(drift):
    given = problem(drift=drift)
    assert formula_of(given.drift, given) is None
