import math
import tracemalloc

import numpy as np
import pytest
import scipy.stats
import torch

import hjb
from hjb import neural, reference
from hjb.neural.levels import Unseen, limit_of
from hjb.neural.tally import Tally, pareto_shape

WELL = hjb.load_problem("double-well")
SDE, CHAIN = -8.66735777, -8.62754084
TWO_MODES = hjb.Problem(
    dim=1, horizon=1, start=0, steps=30, terminal_cost="-logsumexp([-(x - 7)**2, -(x + 7)**2])"
)


@pytest.fixture(scope="module")
def control():
    return neural.train(WELL, iterations=80, batch=256).control


def one_sided(x, t):
    return 2 * (7 - x) / (1 + 2 * (1 - t))


def near(found, log_z):
    return abs(found.log_z - log_z) < 4 * found.standard_error + found.remaining_bias


def test_the_default_is_the_sdes_z_and_steps_gives_the_chains(control):
    sde, chain = (neural.estimate(WELL, control, steps=steps, search=False) for steps in (None, 200))
    assert near(sde, SDE) and not near(sde, CHAIN)
    assert near(chain, CHAIN) and not near(chain, SDE)
    assert sde.interval[1] - sde.interval[0] <= 0.02
    assert sde.time_step_bias == pytest.approx(CHAIN - SDE, abs=4 * sde.standard_error)
    assert sde.cost > -CHAIN


def test_the_noise_scale_beats_the_exact_control(control):
    scaled, plain = (
        neural.estimate(WELL, control, steps=200, paths=8000, noise_scale=on, search=False)
        for on in (True, False)
    )
    assert scaled.relative_error < 0.35 < 0.7 < plain.relative_error


def test_a_good_control_passes_the_search(control):
    assert neural.estimate(WELL, control, steps=200).reliable


def test_only_the_search_sees_a_missed_mode():
    blind, searched = (neural.estimate(TWO_MODES, one_sided, search=on) for on in (False, True))
    assert blind.reliable
    assert not searched.reliable
    assert "misses paths that end near [-" in searched.reason


def test_training_that_misses_a_mode_is_done_again(monkeypatch):
    collapsed = neural.train(TWO_MODES.replace(terminal_cost="(x - 7)**2"), iterations=40, batch=128)
    monkeypatch.setattr("hjb.neural.vetting.train", lambda *_, **__: collapsed)
    found = neural.estimate(TWO_MODES)
    assert found.reliable
    assert near(found, math.log(2 / math.sqrt(3)) - 49 / 3)


def test_an_event_is_estimated_as_given_and_no_hits_is_not_zero():
    event = hjb.Problem(dim=1, horizon=1, start=0, steps=20, terminal_cost="where(x > 6, 0, inf)")
    assert near(
        neural.estimate(event, lambda x, t: 6 + 0 * x, rtol=0.03, search=False), scipy.stats.norm.logsf(6)
    )
    nothing = neural.estimate(event, neural.zero_control(event), paths=1000)
    assert not nothing.reliable and math.isnan(nothing.log_z)
    assert "None of" in str(nothing)


def test_a_small_missed_mode_widens_the_interval():
    problem = TWO_MODES.replace(terminal_cost="-logsumexp([-(x - 7)**2, -(x + 7)**2 - 5.6])")
    found = neural.estimate(problem, one_sided)
    assert found.reliable
    assert found.interval[1] - found.log_z > found.log_z - found.interval[0] + 0.002


def test_a_narrow_mode_that_a_short_run_would_not_hit_makes_it_longer():
    problem = hjb.Problem(
        dim=1, steps=30, log_density="log(0.975*exp(-x**2/2) + 0.25*exp(-(x - 3.8)**2/0.02))"
    )
    zero, truth = neural.zero_control(problem), math.log(2 * math.pi) / 2
    fooled = next(
        s for s in range(9) if not near(neural.estimate(problem, zero, search=False, seed=s), truth)
    )
    found = neural.estimate(problem, zero, seed=fooled)
    assert near(found, truth) or not found.reliable


def test_a_killing_barriers_slow_bias_is_removed():
    wall = "where(x > 1, inf, 0)"
    problem = hjb.Problem(dim=1, horizon=1, start=0, steps=25, running_cost=wall, terminal_cost=wall)
    sde, chain = (
        neural.estimate(problem, neural.zero_control(problem), paths=100_000, steps=steps, search=False)
        for steps in (None, 100)
    )
    truth = math.log(math.erf(0.5**0.5))
    assert sde.interval[0] < truth < sde.interval[1] < truth + 0.03
    assert not near(chain, truth)


@pytest.mark.parametrize("until", [0.248, 0.25])
def test_a_jump_in_time_between_steps_is_in_the_interval(until):
    problem = hjb.Problem(
        dim=1, horizon=1, start=0, steps=20, running_cost=f"where(t < {until}, 1, 0)", terminal_cost=0
    )
    found = neural.estimate(problem, neural.zero_control(problem), search=False)
    assert found.interval[0] < -until < found.interval[1]
    assert (found.remaining_bias > 1e-6) == (until != 0.25)


@pytest.mark.parametrize(
    "control", [lambda x, t: x.mul_(0).add_(5).bfloat16(), lambda x, t: (x[:, 0] < 99) * 5]
)
def test_a_control_may_write_into_x_or_give_coarse_numbers(control):
    problem = hjb.Problem(dim=1, horizon=1, start=1e4, steps=7, terminal_cost="-5*(x - 1e4)")
    found = neural.estimate(problem, lambda x, t: control(x.sub_(1e4), t), search=False)
    assert found.log_z == pytest.approx(12.5, abs=1e-5)


def test_degenerate_weights_are_unreliable():
    problem = hjb.load_problem("lq-hard")
    assert not neural.estimate(
        problem, neural.zero_control(problem), paths=3000, steps=20, search=False
    ).reliable


def test_paths_that_blow_up_are_an_error_and_not_a_number():
    with pytest.raises(hjb.SolveError, match="too large for the drift"):
        neural.estimate(WELL, neural.zero_control(WELL), steps=10, paths=2000, search=False)


def test_memory_does_not_grow_with_the_paths():
    problem, peaks = hjb.load_problem("ou-linear", dim=1, steps=2), []
    network = neural.train(problem, iterations=3, width=4).control
    for paths in (10**5, 10**6):
        tracemalloc.start()
        neural.estimate(problem, network, paths=paths, steps=2, search=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_the_tail_shape_is_recovered(shape):
    excess = np.sort(scipy.stats.genpareto.rvs(shape, size=2000, random_state=0))
    assert pareto_shape(excess) == pytest.approx(shape, abs=4 * (1 + shape) / 2000**0.5)


@pytest.mark.parametrize(("order", "removed"), [(1.0, True), (0.5, False)])
def test_a_bias_that_extrapolation_cannot_remove_stays_in_the_interval(order, removed):
    tally = Tally(3)
    tally.add(
        0.1 * np.array([[1], [2], [4]]) ** -order + 1e-3 * np.random.default_rng(0).normal(size=(3, 5000))
    )
    limit = limit_of(tally, Unseen())
    assert abs(limit.log_z) < 2 * limit.half_width
    assert (limit.half_width < 1e-3) == removed


def test_a_log_density_is_sampled_with_its_normaliser(tmp_path):
    problem = hjb.Problem(
        dim=2, log_density=lambda x: -2 * ((x - 1) ** 2).sum(1), diffusion=[[1, 0], [0.3, 0.8]], steps=20
    )
    control = neural.train(problem, iterations=60, batch=128).control
    found = neural.estimate(problem, control, search=False)
    assert near(found, math.log(math.pi / 2)) and not near(found, math.log(math.pi / 2) + 0.05)
    samples = neural.sample(problem, control, paths=4000, whole_paths=True, search=False)
    mean = samples.expectation(lambda x: x)
    assert (abs(mean.value - 1) < 4 * mean.error).all() and (mean.error < 0.02).all()
    assert scipy.stats.kstest(samples.resample(500)[:, 0], "norm", (1, 0.5)).pvalue > 1e-3
    assert torch.equal(samples.states[-1], samples.final_states)
    samples.save(tmp_path / "s.npz")
    assert np.load(tmp_path / "s.npz")["states"].shape == (21, 4000, 2)


def test_an_expectations_error_holds_the_time_step_bias():
    problem = hjb.Problem(dim=1, horizon=1, start=1, drift="-2*x", diffusion=0.1, terminal_cost=0, steps=10)
    sde, chain = (
        neural.sample(problem, neural.zero_control(problem), steps=s, search=False).expectation(
            lambda x: x[:, 0]
        )
        for s in (None, 10)
    )
    assert abs(sde.value - math.exp(-2)) < 2 * sde.error
    assert abs(chain.value - 0.8**10) < 4 * chain.error < abs(chain.value - math.exp(-2))


@pytest.mark.parametrize("diffusion", [1, [[1, 0], [0, 1]], lambda x, t: torch.ones(2)])
@pytest.mark.parametrize("weight", [[2.0, 0.5], [[2.0, 0.6], [0.6, 0.5]]])
def test_temperature_and_control_weight_give_the_regulators_cost_and_action(diffusion, weight):
    # dX = a dt + √λ R^(−1/2) dW with the cost ½∫aᵀRa dt + ½|X₁|² has V = ½xᵀPx + c, where P = (I + R⁻¹)⁻¹ at t = 0.
    level, start, inverse = (
        0.3,
        np.array([1.0, -2.0]),
        np.linalg.inv(weight if np.ndim(weight) == 2 else np.diag(weight)),
    )
    riccati = np.linalg.inv(np.eye(2) + inverse)
    problem = hjb.Problem(
        dim=2,
        horizon=1,
        start=start,
        diffusion=diffusion,
        terminal_cost="0.5*sum(x**2)",
        temperature=level,
        control_weight=weight,
    )
    truth = reference.solve(problem)
    cost = 0.5 * start @ riccati @ start - 0.5 * level * np.linalg.slogdet(riccati)[1]
    assert problem.in_own_terms(truth.log_z, truth.error)["optimal_cost"][0] == pytest.approx(cost, rel=1e-6)
    u = truth.control(start[None], 0.0)
    np.testing.assert_allclose(problem.action(u)[0], -inverse @ riccati @ start, rtol=1e-5)
    np.testing.assert_allclose(problem.from_action(problem.action(u)), u)
