"""Good controls pass, in whatever form they come. Bad ones fail, with the reason."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import hjb
from hjb import neural, reference
from hjb.validation.control import check_control
from hjb.validation.control.candidate import as_candidate
from hjb.validation.control.trial import Trial
from hjb.validation.truth import Field, Truth

truth_of = cache(lambda problem: Truth.of(problem, problem.steps))


def optimum(problem):
    solution = truth_of(problem).chain.solution
    return lambda x, t: solution.control(np.asarray(x), t, outside="nearest")


def examine(problem, control, truth=None, spread=None, another=None):
    """The verdicts by id, and the diagnosis."""
    trial, candidate = Trial(problem, problem.steps, 0, spread), as_candidate(control, problem)
    found = check_control(trial, candidate, truth or truth_of(problem), lambda: another)
    return {check.id: check.verdict for check in found.checks}, " ".join(found.diagnosis)


@pytest.fixture(scope="module")
def two_modes():
    return hjb.Problem(
        dim=1, horizon=1, start=0, steps=50, terminal_cost="-log(exp(-(x - 3)**2) + exp(-(x + 3)**2))"
    )


@pytest.fixture(scope="module")
def one_mode(two_modes):
    return two_modes.replace(terminal_cost="(x - 3)**2")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda u, x, t: 0 * u(x, t), "does next to nothing"),
        (lambda u, x, t: -u(x, t), "−u would pass"),
        (lambda u, x, t: 0.7 * u(x, t), "1.43·u would pass"),
        (lambda u, x, t: u(x, t) * (t < 0.9), "wrong after t = 0.9"),
        (lambda u, x, t: u(x, t) * (np.nan if t > 0.5 else 1), "not finite"),
    ],
)
def test_a_spoilt_control_fails_on_the_double_well_with_its_reason(well, spoil, reason):
    verdicts, diagnosis = examine(well, lambda x, t: spoil(optimum(well), x, t))
    assert verdicts["control-error"] == "fail"
    assert reason in diagnosis and "collapsed" not in diagnosis


def test_a_control_that_is_a_twentieth_off_passes(well):
    verdicts, diagnosis = examine(well, lambda x, t: 0.95 * optimum(well)(x, t))
    assert set(verdicts.values()) == {"pass"} and not diagnosis


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda u, x, t, sigma: u(x, t) @ np.linalg.inv(sigma), "without the σᵀ"),
        (lambda u, x, t, sigma: u(x, t) @ sigma.T, "the added drift"),
        (lambda u, x, t, sigma: u(x, t) @ np.linalg.inv(sigma) @ sigma.T, "σ for σᵀ"),
        (lambda u, x, t, sigma: u(x, 0.98 - min(t, 0.98)), "backwards in time"),
        (lambda u, x, t, sigma: u(x, t) + [0, 1], "of its error is in u[1]"),  # noqa: RUF005
    ],
)
def test_the_usual_slips_are_named(plane, spoil, reason):
    assert reason in examine(plane, lambda x, t: spoil(optimum(plane), x, t, plane.diffusion.constant))[1]


def test_an_action_given_for_a_control_is_named(plane):
    weighted = plane.replace(temperature=0.5, control_weight=[4, 0.25])
    assert (
        "from_action(u) would pass"
        in examine(weighted, lambda x, t: weighted.action(optimum(weighted)(x, t)))[1]
    )


def test_a_collapsed_control_fails_although_its_weights_look_perfect(two_modes, one_mode):
    verdicts, diagnosis = examine(two_modes, optimum(one_mode))
    assert set(verdicts.values()) == {"fail"}
    assert "collapsed onto some of the modes" in diagnosis
    assert 40 <= int(diagnosis.partition("never visits ")[2][:2]) <= 55


def test_the_control_that_covers_both_modes_passes(two_modes):
    assert set(examine(two_modes, optimum(two_modes))[0].values()) == {"pass"}


def test_a_control_that_is_right_near_the_start_alone_fails_over_a_region(plane):
    def local(x, t):
        return optimum(plane)(x, t) * (np.abs(np.asarray(x)).max(1, keepdims=True) < 4)

    assert examine(plane, local)[0]["control-error"] == "pass"
    assert examine(plane, local, spread=np.array([3.0, 3.0]))[0]["control-error"] == "fail"
    assert examine(plane, optimum(plane), spread=np.array([3.0, 3.0]))[0]["control-error"] == "pass"


def test_a_control_that_writes_to_its_argument_does_no_harm(plane):
    def careless(x, t):
        u = torch.tensor(optimum(plane)(x, t))
        x.zero_()
        return u

    assert set(examine(plane, careless)[0].values()) == {"pass"}


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.layer.weight.data, self.layer.bias.data = -torch.eye(2), torch.zeros(2)

    def forward(self, x, t):
        return self.layer(x)


@pytest.mark.parametrize(
    "control",
    [
        Linear(),
        Linear().double(),
        lambda x, t: -x.clone(),
        lambda x, t: -x.astype(float),
        lambda x, t: (-x).tolist(),
    ],
)
def test_torch_and_numpy_callables_are_taken_as_they_are(plane, control):
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], dtype=torch.float64)
    assert torch.equal(as_candidate(control, plane)(x, 0.5), -x)


def test_a_reference_a_run_and_a_file_are_taken(plane, tmp_path):
    solution, run = reference.solve(plane), neural.train(plane, iterations=2)
    (tmp_path / "mine.py").write_text("def control(x, t):\n    return -x\n")
    for given in (solution, solution.control, run, run.save(tmp_path / "run"), f"{tmp_path}/mine.py:control"):
        assert as_candidate(given, plane)(torch.ones(3, 2, dtype=torch.float64), 0.5).shape == (3, 2)


@pytest.mark.parametrize(
    ("control", "message"),
    [
        (lambda x, t: x[:, :1], r"must give \(7, 2\)"),
        (lambda x, t: x.T, r"must give \(7, 2\)"),
        (lambda x, t: None, "must give"),
        (lambda x: x, r"control\(x, t\)"),
        (3, "must be a callable"),
        ("mine.py", "mine.py:control"),
        ("nowhere", "is not a run"),
    ],
)
def test_what_is_no_control_gets_a_clear_error(plane, control, message):
    with pytest.raises(hjb.InputError, match=message):
        as_candidate(control, plane)


def test_a_control_that_raises_part_way_is_told_when(plane):
    with pytest.raises(hjb.InputError, match=r"IndexError at t = 0\.5"):
        examine(plane, lambda x, t: [x][int(2 * t)])


NO_TRUTH = Truth("None applies.", "None applies.")


def run_with(control):
    return type("Run", (), {"control": neural.from_numpy(control), "status": "converged"})


def test_without_a_reference_a_good_control_shows_no_fault(two_modes):
    verdicts, _ = examine(two_modes, optimum(two_modes), NO_TRUTH, another=run_with(optimum(two_modes)))
    assert {name for name, verdict in verdicts.items() if verdict == "pass"} == {
        "control-gap",
        "control-weights",
        "control-second-run",
    }
    assert verdicts["control-error"] == "skipped"


def test_without_a_reference_no_control_fails_on_its_gap(one_mode):
    assert examine(one_mode, "zero", NO_TRUTH)[0]["control-gap"] == "fail"


def test_without_a_reference_a_second_run_shows_the_collapse(two_modes, one_mode):
    verdicts, diagnosis = examine(
        two_modes, optimum(one_mode), NO_TRUTH, another=run_with(optimum(two_modes))
    )
    assert (verdicts["control-gap"], verdicts["control-second-run"]) == ("pass", "fail")
    assert verdicts["control-weights"] == "inconclusive"
    assert "misses about 50% of the mass" in diagnosis


def test_a_collapsed_second_run_is_not_held_against_the_control(two_modes, one_mode):
    verdicts, _ = examine(two_modes, optimum(two_modes), NO_TRUTH, another=run_with(optimum(one_mode)))
    assert verdicts["control-second-run"] == "inconclusive"


def test_a_coarse_reference_exposes_a_bad_control_but_vouches_for_none(plane):
    coarse = Truth("None applies.", Field(replace(truth_of(plane).chain.solution, error=0.2)))
    assert examine(plane, "zero", coarse)[0]["control-error"] == "fail"
    assert (
        examine(plane, lambda x, t: 0.7 * optimum(plane)(x, t), coarse)[0]["control-error"] == "inconclusive"
    )


def test_with_the_sde_reference_alone_the_estimate_removes_the_time_step_bias(plane):
    truth = Truth(truth_of(plane).sde, "None applies.")
    assert set(examine(plane, truth.sde.solution, truth)[0].values()) == {"pass"}
