import json

import pytest

import hjb
from hjb import validation
from hjb.cli import main


@pytest.fixture(scope="session")
def well():
    return hjb.load_problem("double-well")


@pytest.fixture(scope="session")
def plane():
    """Linear-quadratic, with all that a slip could hide behind: σ ≠ σᵀ, a running cost, and a drift in t."""
    return hjb.Problem(
        name="plane",
        dim=2,
        horizon=1,
        start=[1, -0.5],
        steps=50,
        drift=["-x[0] + x[1] + 2*sin(3*t)", "-0.5*x[1]"],
        diffusion=[[1, 0.6], [-0.2, 0.8]],
        running_cost="sum(x**2)",
        terminal_cost="sum((x - 1)**2)",
    )


@pytest.fixture(scope="session")
def plane_report(plane):
    return validation.validate(plane, "reference")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `hjb` in an empty folder, and gives its status, stdout (parsed, with --json) and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if "--json" in words and out else out, err

    return run
