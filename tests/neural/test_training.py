import functools

import numpy as np
import pytest
import torch

import hjb
from benchmarks import unseen
from benchmarks.scores import l2_errors
from hjb import neural, reference
from hjb.neural.settings import Settings

LINEAR = hjb.load_problem("ou-linear", dim=2, steps=10)


@functools.cache
def truth(problem):
    return reference.solve(problem, steps=neural.steps_for(problem))


def error(problem, control):
    return l2_errors(problem, control, truth(problem), neural.steps_for(problem), paths=300).max()


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Parameter(torch.zeros(2, 2))

    def forward(self, x, t):
        return (self.line[0] + t * self.line[1]).expand(len(x), 2)


@pytest.mark.parametrize("loss", neural.LOSSES)
def test_every_loss_learns_a_linear_problem(loss):
    iterations = 400 if neural.LOSSES[loss].adam_only else 80
    assert error(LINEAR, neural.train(LINEAR, loss=loss, iterations=iterations, batch=256).control) < 1e-2


def test_no_training_does_not():
    assert error(LINEAR, neural.zero_control(LINEAR)) > 0.5


@pytest.mark.parametrize("loss", ["log-variance", "cross-entropy", "variance", "moment"])
def test_losses_learn_under_another_sampling_control(loss):
    run = neural.train(
        LINEAR,
        loss=loss,
        iterations=80 if loss == "log-variance" else 400,
        sampling_control=lambda x, t: -0.5 - 0.2 * x,
    )
    assert error(LINEAR, run.control) < 1e-2


@pytest.mark.parametrize(("optimizer", "lr", "iterations"), [("adam", 0.05, 150), ("gauss-newton", None, 15)])
def test_a_users_module_and_loss_are_trained_in_place(optimizer, lr, iterations):
    own = Own()
    run = neural.train(
        LINEAR,
        control=own,
        loss=lambda paths: paths.log_weight.var(),
        optimizer=optimizer,
        lr=lr,
        iterations=iterations,
        batch=64,
    )
    assert run.control is own
    assert error(LINEAR, own) < 1e-2


def test_exploration_crosses_a_barrier_that_plain_training_does_not():
    problem = hjb.load_problem("double-well", kappa=7, nu=4)
    options = {"iterations": 60, "batch": 128}
    assert error(problem, neural.train(problem, **options).control) < 0.2
    assert error(problem, neural.train(problem, explore=False, **options).control) > 5


@pytest.mark.parametrize("name", ["far-and-tiny", "flat-cost", "event"])
def test_the_defaults_serve_odd_scales_and_flat_or_infinite_costs(name):
    problem = unseen.load(name)
    run = neural.train(problem, iterations=100, batch=256)
    found = neural.estimate(problem, run.control, steps=run.steps, paths=4000, search=False)
    assert found.relative_error < 1.5
    assert abs(found.log_z - truth(problem).log_z) < 4 * found.standard_error


@pytest.mark.parametrize("detours", [True, False])
def test_detours_keep_a_small_mode_that_the_controls_own_paths_lose(detours, monkeypatch):
    monkeypatch.setattr(Settings, "detours", detours)
    problem = unseen.load("bounded-cost").replace(steps=100)
    assert (error(problem, neural.train(problem, iterations=160).control) < 0.1) == detours


def test_exploration_waits_while_few_paths_reach_the_target():
    problem = hjb.load_problem("mueller-brown").replace(
        terminal_cost="where(norm(x - target) < 0.25, 0, inf)"
    )
    run = neural.train(problem, iterations=150, batch=256)
    assert run.history["level"][5] == 0
    assert run.history["log_z"][-1] > -18  # the chain has -16.5


def test_without_a_limit_training_stops_when_it_has_converged():
    run = neural.train(LINEAR, batch=64)
    assert run.status == "converged"
    assert error(LINEAR, run.control) < 1e-3


def test_start_spread_gives_a_control_that_holds_away_from_the_start():
    problem = hjb.Problem(dim=1, horizon=0.3, start=0, diffusion=0.5, terminal_cost="cos(2*x)", steps=20)
    far = problem.replace(start=2.2)
    wide, narrow = (
        neural.train(problem, iterations=120, batch=256, start_spread=s).control for s in (2.0, None)
    )
    assert error(far, wide) < 0.005 < 0.02 < error(far, narrow)


def test_a_callback_sees_each_iteration_and_can_stop():
    seen = []
    run = neural.train(LINEAR, batch=32, callback=lambda step: seen.append(step.loss) or step.iteration == 5)
    assert run.status == "stopped"
    assert seen == list(run.history["loss"])


def test_a_step_too_large_for_the_drift_is_named_and_leaves_a_finite_control():
    run = neural.train(hjb.load_problem("double-well", kappa=50, steps=20))
    assert run.status == "diverged"
    assert "too large for the drift" in run.message
    assert run.control.weights.isfinite().all()


def test_a_wild_rate_is_rejected_and_never_leaves_nan():
    run = neural.train(
        hjb.load_problem("double-well", steps=100), optimizer="adam", lr=30.0, iterations=30, batch=32
    )
    assert run.history["rejected"].any()
    assert run.control.weights.isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "relative-entropy", "optimizer": "gauss-newton"}, "differentiates through"),
        ({"loss": "moment", "optimizer": "gauss-newton"}, "erases"),
        ({"loss": "adjoint-matching", "sampling_control": lambda x, t: x}, "own paths"),
        ({"loss": "logvariance"}, "Did you mean log-variance"),
        ({"loss": lambda paths: paths.log_weight}, "one number"),
        ({"sampling_control": lambda x, t: x[:, 0]}, "sampling_control gives shape"),
        ({"batch": 10**5}, "batch"),
        ({"seconds": -1}, "seconds"),
    ],
)
def test_unsound_settings_are_refused_with_the_reason(options, message):
    with pytest.raises(hjb.InputError, match=message):
        neural.train(LINEAR, iterations=1, **options)


def test_training_leaves_the_libraries_global_state_alone():
    def state():
        return torch.get_num_threads(), torch.get_rng_state().tolist(), np.geterr(), np.random.get_state()[2]

    before = state()
    neural.train(LINEAR, iterations=2)
    assert state() == before
