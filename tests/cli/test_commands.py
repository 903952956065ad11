import json

import numpy as np
import pytest

import hjb
from hjb.catalogue import CATALOGUE
from hjb.cli import main
from hjb.neural.fingerprint import differences, fingerprint


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_printed_problem_reads_back_as_itself(run, tmp_path, name):
    (tmp_path / "p.toml").write_text(run(f"problems {name}")[1], encoding="utf-8")
    assert differences(fingerprint(hjb.load_problem(name)), hjb.load_problem("p.toml")) == []


def test_train_then_estimate_then_sample(run):
    problem = "ou-linear --set dim=2 --set steps=20"
    status, out, err = run(f"train {problem} --out run --iterations 40 --batch 64 --json")
    assert status == 0 and "log Z" in err
    assert json.loads(out).items() >= {"status": "finished", "iterations": 40, "ranks": 1}.items()
    status, out, _ = run(f"estimate {problem} --control run --no-search --json")
    found = json.loads(out)
    assert status == 0 and found["reliable"]
    assert found["interval"][0] < found["log_z"] < found["interval"][1]
    assert run(f"sample {problem} --control run --no-search --paths 500")[0] == 0
    assert np.load("samples.npz")["draws"].shape == (500, 2)
    assert run(f"sample {problem} --control run")[0] == 2  # the file is there


def test_a_diverged_run_exits_with_1_and_says_why(run):
    status, out, err = run("train double-well --set kappa=50 --steps 20 --out run --json")
    assert (status, json.loads(out)["status"]) == (1, "diverged")
    assert "too large for the drift" in err


def test_an_unreliable_estimate_exits_with_1_and_users_prints_stay_off_stdout(run, tmp_path):
    (tmp_path / "own.py").write_text("print('hello')\ndef control(x, t): return 0*x")
    status, out, _ = run(
        "estimate double-well-10 --control own.py:control --paths 300 --steps 100 --no-search --json"
    )
    assert (status, json.loads(out)["reliable"]) == (1, False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train double-wel --out run", "Did you mean double-well"),
        ("train double-well --out run --set kappa", "NAME=VALUE"),
        ("train double-well --out run --threads 0", "threads"),
        ("estimate double-well --rtol -1", "rtol"),
        ("estimate double-well --control nowhere", "not a run"),
        ("estimate double-well --device tpu", "device"),
        ("export nowhere", "not a run"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_field(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err
