"""Whole reports: their verdicts, their files, and the command that makes them."""

import base64
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

import hjb
from benchmarks.validation_problems import problem_named
from hjb import validation

DOCS = Path(__file__).parents[2] / "docs"
LINEAR = "ou-linear", "--set", "dim=1", "--set", "steps=10"


@pytest.mark.parametrize("name", ["double-well", "ou-quadratic", "driven-plane"])
def test_every_check_passes_with_the_reference_control(name):
    report = validation.validate(problem_named(name), "reference")
    report.assert_passed()
    assert {check.verdict for check in report.checks} == {"pass"}


@pytest.mark.parametrize(
    "name", ["hard-target", "state-noise", "far-away", "nothing-to-do", "unstable", "functions"]
)
def test_awkward_problems_raise_no_false_alarm(name):
    validation.validate(problem_named(name), "reference").assert_passed()


@pytest.mark.parametrize(
    "terms",
    [
        {"horizon": 1, "start": 1, "terminal_cost": "x**2", "temperature": 0.3, "control_weight": 2},
        {"log_density": "-(x - 1)**2"},
    ],
)
def test_a_problem_in_its_own_terms_is_validated_and_shown_in_them(terms):
    report = validation.validate(hjb.Problem(dim=1, steps=50, **terms), "reference")
    report.assert_passed()
    assert set(terms) <= set(report.problem) and report.references["sde"]["own_terms"]


def test_every_statement_of_the_poster_has_a_check_with_its_evidence(plane_report):
    expected = (
        {f"problem-{n}" for n in range(1, 6)} | {f"proposition-{n}" for n in range(1, 9)} | {"equation-12"}
    )
    assert expected <= {check.id for check in plane_report.checks}
    for check in plane_report.checks:
        assert check.claim and check.evidence and check.panels
        assert (
            -check.tolerance <= check.interval[0] <= check.statistic <= check.interval[1] <= check.tolerance
        )


def test_the_manual_names_every_check(plane_report):
    page = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("mathematics.md", "report.md"))
    assert [check.id for check in plane_report.checks if f"`{check.id}`" not in page] == []


def test_a_seed_repeats_a_report_and_another_does_not(plane, plane_report):
    assert validation.validate(plane, "reference").checks == plane_report.checks
    assert validation.validate(plane, "reference", seed=1).checks != plane_report.checks


def test_without_a_reference_the_report_is_at_best_inconclusive():
    coupled = {"drift": "-x + 0.5*sin(roll(x, 1))", "terminal_cost": "0.3*sum(log(1 + (x - 1)**2))"}
    report = validation.validate(hjb.Problem(dim=5, horizon=0.5, start=0, steps=10, **coupled), seconds=0.5)
    assert report.verdict == "inconclusive" and "no reference" in report.summary
    assert "upper bound" in report["control-gap"].note
    assert report["equation-12"].verdict == "skipped" and "No reference applies" in report["equation-12"].note
    assert report["proposition-4"].verdict == "pass"
    assert "No reference applies" in report.to_html() and "No reference applies" in str(report)
    with pytest.raises(AssertionError, match="inconclusive"):
        report.assert_passed()


def test_a_coarse_chain_comes_with_a_caution(plane_report):
    report = validation.validate(hjb.load_problem("ou-linear", dim=2), "reference", steps=1)
    assert "More steps" in report.diagnosis[0] and not plane_report.diagnosis


def test_a_problem_without_an_optimum_is_not_blamed_on_the_control_alone():
    report = validation.validate(
        hjb.Problem(dim=1, horizon=1, start=0, steps=10, terminal_cost="-x**4"), "zero"
    )
    assert report.verdict != "pass" and "Z is infinite" in report.diagnosis[-1]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_the_page_works_offline_and_keeps_users_text_as_text(plane_report):
    name = "<script>alert(1)</script> $x^ {{ 7*7 }}"
    report = replace(plane_report, problem=plane_report.problem | {"name": name}, control=name)
    page = report.to_html()
    tags = Tags(page).tags
    assert not {"script", "link", "iframe"} & {tag for tag, _ in tags}
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $x^ {{ 7*7 }}" in page
    assert all(each.get("href", "#").startswith("#") for _, each in tags)
    pictures = [each["src"] for tag, each in tags if tag == "img"]
    assert len(pictures) == len(report.pictures) + len(report.checks)
    assert all(
        b"<svg" in base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")) for source in pictures
    )
    assert (
        page.index(report.summary) < page.index("as it was understood") < page.index("Checks on the control")
    )


def test_a_notebook_gets_the_page_in_a_frame(plane_report):
    ((tag, attributes),) = Tags(
        replace(plane_report, pictures=(), checks=plane_report.checks[:1])._repr_html_()
    ).tags
    assert tag == "iframe" and "control-error" in attributes["srcdoc"]


def test_the_command_trains_checks_and_writes_a_report(command):
    status, result, _ = command("validate", *LINEAR, "--json")
    assert (status, result["verdict"]) == (0, "pass")
    assert all({"id", "verdict", "statistic", "tolerance"} <= set(check) for check in result["checks"])
    assert json.loads(Path("reports/ou-linear/report.json").read_text())["checks"] == result["checks"]
    assert result["command"].startswith("hjb validate ou-linear --set=dim=1")
    assert hjb.neural.load(result["run"])

    Path("mine.py").write_text("def control(x, t):\n    print('noise')\n    return 0*x\n")
    status, out, _ = command("validate", *LINEAR, "--control", "mine.py:control")
    assert status == 1 and re.search(r"control-error +fail", out) and "noise\n" not in out
    assert "does next to nothing" in out
    assert json.loads(Path("reports/ou-linear/report.json").read_text())["verdict"] == "pass"
    assert json.loads(Path("reports/ou-linear.2/report.json").read_text())["verdict"] == "fail"


@pytest.mark.parametrize(
    ("words", "field"),
    [
        (["--control", "nowhere"], "nowhere"),
        (["--steps", "0"], "steps"),
        (["--seed", "-1"], "seed"),
        (["--seconds", "0"], "seconds"),
        (["--start-spread", "-1"], "start_spread"),
        (["--device", "tpu"], "device"),
        (["--threads", "0"], "threads"),
        (["--out", "report.html/below"], "out"),
        (["--out", "."], "not a report of hjb"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, words, field):
    Path("report.html").write_text("mine")
    status, out, err = command("validate", "double-well", *words)
    assert (status, out) == (2, "") and field in err and "computing" not in err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
