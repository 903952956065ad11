"""The one rule, and the intervals that it is applied to."""

import math

import numpy as np
import pytest

from hjb.validation import statistics
from hjb.validation.checks import Claim, decide, settle
from hjb.validation.control.normaliser import pooled
from hjb.validation.statistics import Estimate


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (-1, 1, "pass"),
        (0.5, 1.5, "inconclusive"),
        (-3, 3, "inconclusive"),
        (1.1, 2, "fail"),
        (-2, -1.1, "fail"),
        (math.inf, math.inf, "fail"),
        (math.nan, math.nan, "inconclusive"),
    ],
)
def test_an_interval_inside_passes_and_one_outside_fails(low, high, verdict):
    assert decide(Estimate((low + high) / 2, low, high), 1) == verdict


ESTIMATORS = [
    (statistics.mean, 1.0),
    (statistics.positive_mean, 1.0),
    (lambda samples: statistics.quantile(samples, 0.9), math.log(10)),
    (lambda samples: statistics.share(samples > 3), math.exp(-3)),
]


@pytest.mark.parametrize(("estimator", "truth"), ESTIMATORS)
def test_intervals_hold_the_truth_and_not_a_wrong_value(estimator, truth):
    found = [estimator(samples) for samples in np.random.default_rng(0).exponential(size=(300, 4000))]
    assert all(each.low <= truth <= each.high for each in found)
    assert not any(each.low <= 2 * truth <= each.high for each in found)


def test_one_huge_sample_does_not_hide_a_large_mean():
    samples = np.append(np.full(999, 5.0), 1e9)
    assert statistics.mean(samples).low < 0
    assert statistics.positive_mean(samples).low == pytest.approx(5)


def test_pooled_blocks_give_the_estimate_of_all_their_weights():
    weights = np.random.default_rng(0).lognormal(size=(3, 500))
    found, relative = pooled(np.stack([np.log(weights.mean(1)) - 900, weights.std(1) / weights.mean(1)], 1))
    assert (found.value, relative) == pytest.approx(
        (np.log(weights.mean()) - 900, weights.std() / weights.mean())
    )


@pytest.mark.parametrize(("shift", "verdict"), [(0, "pass"), (0.3, "fail"), (0.1, "inconclusive")])
def test_paths_are_drawn_until_the_evidence_decides_or_the_budget_ends(shift, verdict):
    def draw(index):
        return {"x": np.random.default_rng(index).normal(shift, 1, 200)}

    (check,), sample = settle(
        draw, lambda s: [Claim("c", "", "").judge(statistics.mean(s["x"]), 0.1, "")], 40
    )
    assert check.verdict == verdict
    assert (len(sample["x"]) == 40 * 200) == (verdict == "inconclusive")
