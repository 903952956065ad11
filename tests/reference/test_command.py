"""`hjb reference`."""

import json
import subprocess
import sys

import numpy as np
import pytest

from hjb.cli import main


def run(capsys, *arguments: object) -> tuple[int, str, str]:
    with pytest.raises(SystemExit) as stop:
        main(["reference", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_json_is_one_object_with_the_contracts_keys(capsys):
    status, out, _ = run(capsys, "double-well", "--steps", 200, "--json")
    found = json.loads(out)
    assert status == 0
    assert abs(found["log_z"] + 8.62754084) < 1e-6
    assert {"error", "method", "seconds"} <= set(found)


def test_the_command_does_not_import_torch():
    script = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); import hjb.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, "reference", "double-well"], capture_output=True, check=True
    )
    lines = done.stdout.decode().splitlines()
    assert lines[0].startswith("log Z = -8.667357") and lines[-1] == "False"


def test_a_density_gets_its_normaliser_by_name(capsys, tmp_path):
    (file := tmp_path / "bell.toml").write_text('dim = 1\nhorizon = 1\nstart = 0\nlog_density = "-2*x**2"\n')
    assert f"log_normaliser = {np.log(np.pi / 2) / 2:.8f}" in run(capsys, file)[1]


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [(["double-well"], (401,)), (["lq-hard", "--set", "dim=2"], (101, 101)), (["double-well-10"], (10, 101))],
)
def test_out_writes_the_fields_and_a_picture(capsys, tmp_path, arguments, shape):
    assert run(capsys, *arguments, "--out", tmp_path / "new")[0] == 0
    saved = np.load(tmp_path / "new" / "reference.npz")
    assert saved["value"].shape == (len(saved["t"]), *shape) == saved["control"].shape[:-1]
    assert (tmp_path / "new" / "reference.png").read_bytes().startswith(b"\x89PNG")
    if len(shape) == 1:
        assert np.interp(-1, saved["x"][:, 0], saved["value"][0]) == pytest.approx(-saved["log_z"], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["double-well", "--method", "exact"], 1, "No closed form"),
        (["double-well", "--tol", "1e-16"], 1, "Ask for a tolerance"),
        (["double-well", "--tol", "-1"], 2, "tol must"),
        (["double-well", "--out", __file__], 2, "out: cannot make"),
    ],
)
def test_a_failure_has_its_status_and_no_output(capsys, arguments, status, message):
    found, out, err = run(capsys, *arguments, "--json")
    assert (found, out) == (status, "")
    assert message in err
