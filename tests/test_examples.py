"""The examples' answers. The search for modes is left out here, since it has tests of its own."""

import math
import runpy
from pathlib import Path

import numpy as np
import scipy.stats
import torch

from hjb import reference


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def assert_tells(found, log_z, error=0.0):
    """It agrees with `log_z`, and is sharp enough to tell it from one that is 30% off."""
    tolerance = 4 * found.standard_error + found.remaining_bias + error
    assert found.reliable
    assert abs(found.log_z - log_z) < tolerance < 0.3


def test_transition_probabilities_agree_with_quadrature(tmp_path):
    names = example("transitions")
    for name, found in names["main"](tmp_path, steps=300, search=False).items():
        truth = reference.solve(names["PROBLEMS"][name], steps=300, tol=0.02)
        assert_tells(found, truth.log_z, truth.error)


def test_the_tracking_policy_passes_over_its_region_and_is_exported(tmp_path):
    example("tracking")["main"](tmp_path).assert_passed()
    assert (tmp_path / "tracking.onnx").stat().st_size > 10_000


def test_the_basket_option_has_its_closed_form_price(tmp_path):
    names = example("basket_option")
    covariance, rate, strike = names["COVARIANCE"], names["RATE"], names["STRIKE"]
    mean, spread = math.log(100) + rate - covariance.diagonal().mean() / 2, covariance.mean() ** 0.5
    payoff = scipy.stats.lognorm(spread, scale=math.exp(mean)).expect(lambda s: s - strike, lb=strike, ub=900)
    assert_tells(names["main"](tmp_path, rtol=0.03, search=False), math.log(payoff) - rate)


def test_the_posteriors_evidence_and_modes_agree_with_a_grid(tmp_path):
    names = example("posterior")
    evidence, samples = names["main"](tmp_path, search=False)
    grid = torch.cartesian_prod(*[torch.arange(-9, 9, 0.05, dtype=torch.float64)] * 2)
    density = names["log_posterior"](grid).exp().numpy()
    assert_tells(evidence, np.log(density.sum() * 0.05**2))
    share = samples.expectation(lambda means: means[:, 0] < means[:, 1])
    assert abs(share.value - density[grid[:, 0] < grid[:, 1]].sum() / density.sum()) < 4 * share.error < 0.1
