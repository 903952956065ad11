"""Comparisons of losses, and the poster's figures."""

import csv
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import hjb
from hjb import neural, validation
from hjb.validation.control.trial import Trial
from hjb.validation.experiments.captions import judge
from hjb.validation.experiments.comparison import search_rates
from hjb.validation.experiments.curves import Curve, Point, from_csv, to_csv
from hjb.validation.experiments.paper import FIGURES, FIVE, SlowMoment
from hjb.validation.experiments.yardstick import Yardstick

SMALL = hjb.Problem(dim=1, horizon=1, start=0, steps=10, terminal_cost="2*x")


def test_the_yardstick_gives_the_known_error_of_a_constant_control():
    yardstick = Yardstick(Trial(SMALL, 10, 0), 32)  # u* = −2
    assert yardstick.baseline == pytest.approx(4)
    assert yardstick(lambda x, t: torch.full_like(x, -1.5))[0] == pytest.approx(0.25)
    assert yardstick(lambda x, t: x / 0)[0] == math.inf


def test_the_yardstick_sees_a_mode_that_the_control_never_visits():
    problem = SMALL.replace(terminal_cost="-logsumexp([4*x[0], -4*x[0]])")
    assert Yardstick(Trial(problem, 10, 0), 256)(lambda x, t: torch.full_like(x, 4))[0] > 20


@pytest.mark.parametrize("best", [1 / 27, 1 / 3, 1, 9])
def test_the_rate_search_walks_towards_the_best_rate(best):
    errors = search_rates(lambda rate: abs(math.log(rate / best)), 1.0)
    assert min(errors, key=errors.get) == pytest.approx(best)


def test_the_rate_search_goes_down_while_runs_diverge():
    assert min(search_rates(lambda rate: math.inf, 1.0)) == pytest.approx(1 / 243)


def test_losses_get_equal_budgets_and_diverged_runs_are_counted(tmp_path):
    calls = []

    def fragile(paths):
        calls.append(0)
        return paths.log_weight.var() * (math.nan if len(calls) > 4 else 1)

    losses = {"log-variance": "log-variance", "=fragile $": fragile, "broken": lambda paths: 1 / 0}
    result = validation.compare(SMALL, losses, seeds=2, iterations=20, batch=32, rates={"=fragile $": 0.1})
    good, bad = result.rows()
    assert good["median"] < 0.05 * result.curves[0].baseline and (good["paths"], good["diverged"]) == (640, 0)
    assert good["rate"] == min(result.pilots["log-variance"], key=result.pilots["log-variance"].get)
    assert (bad["median"], bad["diverged"], bad["rate"]) == (math.inf, 2, 0.1)
    assert "ZeroDivisionError" in result.refused["broken"] and "broken was not run" in str(result)
    first, second = result.save(tmp_path), result.save(tmp_path)
    assert len({*first, *second}) == 6
    assert {row["label"] for row in csv.DictReader(first[1].open())} == {"log-variance", "'=fragile $"}


def test_without_a_reference_losses_are_compared_by_their_cost():
    problem = hjb.Problem(dim=5, horizon=1, start=0, steps=5, drift="sin(roll(x, 1))", terminal_cost="sum(x)")
    result = validation.compare(
        problem, ["log-variance"], seeds=1, iterations=20, rates={"log-variance": 0.5}
    )
    (row,) = result.rows()
    assert result.measure == "cost J(u)"
    assert row["median"] + 4 * row["standard_error"] < result.curves[0].baseline


def test_the_compare_command_gives_a_table_a_plot_and_a_csv(command):
    problem = "ou-linear", "--set", "dim=2", "--set", "steps=5"
    options = "--losses", "moment,variance", "log-variance", "--seeds", 1, "--iterations", 4, "--batch", 16
    status, result, _ = command("compare", *problem, *options, "--lr", "moment=0.01", "--json")
    assert status == 0 and {row["loss"] for row in result["losses"]} == {"moment", "variance", "log-variance"}
    assert [Path(file).suffix for file in result["files"] if Path(file).stat().st_size] == [
        ".png",
        ".csv",
        ".json",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("compare double-well --losses logvariance", "Did you mean log-variance?"),
        ("compare double-well --seeds 0", "seeds"),
        ("compare double-well --lr moment=-1", "rates: moment"),
        ("compare double-well --lr momnt=1", "Did you mean moment?"),
        ("compare double-well --losses moment --optimizer gauss-newton", "Use adam"),
        ("reproduce fig4", "no figure 'fig4'"),
        ("reproduce fig1 --jobs 0", "jobs"),
        ("reproduce fig1 --losses momnt", "Did you mean moment?"),
        ("reproduce fig1 --from nowhere.csv", "cannot read"),
        ("reproduce fig1 --set dim=3", "hjb compare"),
    ],
)
def test_bad_input_is_refused(command, words, message):
    status, _, err = command(*words.split())
    assert status == 2 and message in err and not list(Path().iterdir())


def flat(group, label, error, seed=0, status="finished"):
    points = tuple(Point(n, 0.1 * n, 10 * n, error, 0.0) for n in (1, 50, 100))
    return Curve(group, label, seed, status, 0.05, 0, 60.0, points)


def verdicts(figure, curves):
    return [finding.verdict for finding in judge(figure, curves)]


def test_the_third_caption_holds_only_if_log_variance_alone_copes():
    def runs(*errors, seed=0):
        return [flat("double-well-10", loss, error, seed) for loss, error in zip(FIVE, errors, strict=False)]

    assert verdicts("fig3", runs(1, 50, 50, 50, 50)) == ["reproduced", "reproduced"]
    assert verdicts("fig3", runs(50, 50, 50, 50, 1)) == ["not reproduced", "not reproduced"]
    assert verdicts("fig3", runs(1, 50)) == ["reproduced", "not run"]
    assert verdicts("fig3", runs(1) + runs(50, seed=1))[0] == "not reproduced"
    assert verdicts("fig3", [replace(runs(1)[0], status="diverged")])[0] == "not reproduced"
    assert verdicts("fig3", [replace(runs(1)[0], status="running")])[0] == "not run"


@pytest.mark.parametrize(
    ("best", "late", "expected"),
    [(0.1, 2, [True, True]), (5, 50, [True, False]), (50, 50, [False, False]), (0.05, 0.11, [False, False])],
)
def test_the_second_caption_needs_relative_entropy_thrown_back_from_near_the_optimum(best, late, expected):
    theirs = flat("double-well, batch 50", "relative-entropy", late)
    theirs = replace(theirs, points=(theirs.points[0]._replace(error=best), *theirs.points[1:]))
    found = verdicts("fig2", [theirs, flat(theirs.group, "log-variance", 0.1)])
    assert [verdict == "reproduced" for verdict in found] == expected


@pytest.mark.parametrize(("others", "verdict"), [(3, "reproduced"), (1.1, "not reproduced")])
def test_the_first_caption_needs_clear_differences(others, verdict):
    pairs = [(setting.title, label) for setting in FIGURES["fig1"].settings for label in setting.labels]
    curves = [flat(title, label, 1 if label == "log-variance" else others) for title, label in pairs]
    assert verdicts("fig1", curves) == [verdict] * 2


def test_the_papers_y0_moves_at_the_networks_rate():
    loss, paths = SlowMoment(10.0, 0.001), neural.simulate(SMALL, neural.zero_control(SMALL), paths=8)
    for _ in range(10):
        loss(paths)
    assert float(loss.y0) == pytest.approx(9.99, abs=1e-4)


def test_a_figure_is_redrawn_from_its_table_and_replaces_nothing(command):
    curves = [flat("double-well-10", loss, math.inf if index else 1.0) for index, loss in enumerate(FIVE)]
    Path("a.csv").write_text(to_csv(curves[:2]))
    Path("fig3.csv").write_text(to_csv(curves[2:]))
    status, result, _ = command(
        "reproduce", "fig3", "--from", "a.csv", "--from", "fig3.csv", "--out", ".", "--json"
    )
    assert status == 0 and not result["full_settings"]
    assert [claim["verdict"] for claim in result["claims"]] == ["reproduced", "reproduced"]
    assert from_csv("fig3-2.csv") == curves and from_csv("fig3.csv") == curves[2:]
    assert command("reproduce", "fig1", "--from", "a.csv")[0] == 2


def test_a_broken_off_figure_goes_on_in_processes_to_the_same_result(tmp_path, caplog):
    def interrupt(line):
        if line.endswith("iteration 2"):
            raise KeyboardInterrupt

    options = {"iterations": 3, "losses": ["log-variance"]}
    with caplog.at_level("INFO", "hjb"), pytest.raises(KeyboardInterrupt):
        validation.reproduce("fig2", out=tmp_path, progress=interrupt, **options)
    assert "core-seconds" in caplog.text and list(tmp_path.glob("*/*/run.json"))
    resumed = validation.reproduce("fig2", out=tmp_path, jobs=2, **options)
    for ours, unbroken in zip(resumed.curves, validation.reproduce("fig2", **options).curves, strict=True):
        assert ours.column("error") == pytest.approx(unbroken.column("error"), rel=1e-4)
    assert sorted(tmp_path.iterdir()) == sorted(resumed.files)
