import json
from pathlib import Path

import numpy as np
import pytest
import torch

import hjb
from hjb import neural
from hjb.neural.fingerprint import differences, fingerprint

PROBLEM = hjb.load_problem("double-well", steps=100)
OPTIONS = {"iterations": 12, "batch": 32, "width": 8}
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def folder(tmp_path):
    neural.train(PROBLEM, out=tmp_path, **OPTIONS)
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"loss": "moment"}])
@pytest.mark.parametrize("stop", [2, 7])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, options, stop):
    def interrupt(progress):
        if progress.iteration == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        neural.train(PROBLEM, out=tmp_path, callback=interrupt, **OPTIONS, **options)
    assert neural.load_run(tmp_path).status == "interrupted"
    resumed, unbroken = (
        neural.train(PROBLEM, out=tmp_path, resume=True),
        neural.train(PROBLEM, **OPTIONS, **options),
    )
    assert torch.equal(resumed.control.weights, unbroken.control.weights)
    np.testing.assert_array_equal(resumed.history["loss"], unbroken.history["loss"])


def test_a_finished_run_goes_on_under_a_larger_limit(folder):
    assert neural.train(PROBLEM, out=folder, resume=True, iterations=100).iterations == 100
    assert neural.load_run(folder).history[12].level < 1  # so short a start has not explored enough


def test_a_run_is_not_overwritten_unasked(folder):
    before = (folder / "run.json").read_bytes()
    with pytest.raises(hjb.InputError, match="already holds a run"):
        neural.train(PROBLEM, out=folder, **OPTIONS)
    with pytest.raises(hjb.InputError, match="batch = 32"):
        neural.train(PROBLEM, out=folder, resume=True, batch=64)
    assert (folder / "run.json").read_bytes() == before


def test_a_run_for_another_problem_is_refused(folder):
    with pytest.raises(hjb.InputError, match="differ in drift"):
        neural.load(folder, problem=hjb.load_problem("double-well", kappa=5.01))


@pytest.mark.parametrize("pattern", ["run.json", "*.safetensors"])
def test_a_truncated_run_gets_a_message(folder, pattern):
    (file,) = folder.glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(hjb.InputError, match="damaged"):
        neural.load(folder)


@pytest.mark.parametrize(
    ("index", "message"), [({"format": 99}, "Upgrade hjb"), ({"a": 1}, "not a run"), ([], "not a run")]
)
def test_a_newer_or_foreign_run_gets_a_message(tmp_path, index, message):
    (tmp_path / "run.json").write_text(json.dumps(index))
    with pytest.raises(hjb.InputError, match=message):
        neural.load(tmp_path)


def test_the_saved_run_of_format_1_opens_whole(tmp_path):
    problem = hjb.load_problem(FORMAT_1.with_suffix(".toml"))
    run, expected = (
        neural.load_run(FORMAT_1, problem=problem),
        json.loads(FORMAT_1.with_suffix(".json").read_text()),
    )
    x = torch.tensor(expected["x"])
    np.testing.assert_allclose(run.control(x, expected["t"]).detach(), expected["u"], atol=1e-5)
    np.testing.assert_allclose(
        run.control.noise_scale(x, expected["t"], 0.02).detach(), expected["s"], atol=1e-5
    )
    assert list(run.history["loss"]) == expected["loss"]
    run.save(tmp_path)
    assert (
        neural.train(problem, out=tmp_path, resume=True, iterations=run.iterations + 2).status == "finished"
    )


def test_an_exported_control_gives_torchs_values_in_onnxruntime(tmp_path):
    import onnxruntime

    run = neural.load_run(FORMAT_1)
    problem = hjb.load_problem(FORMAT_1.with_suffix(".toml"))
    neural.export(run, tmp_path / "control.onnx")
    assert str(Path(hjb.__file__).parent).encode() not in (tmp_path / "control.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "control.onnx")
    for count, t in ((1, 0.0), (9, 0.97)):
        x = torch.linspace(-2, 2, 2 * count).view(count, 2)
        u, action = session.run(None, {"x": x.numpy(), "t": np.array(t, np.float32)})
        np.testing.assert_allclose(u, run.control(x, t).detach(), atol=1e-4)
        np.testing.assert_allclose(action, problem.action(u), atol=1e-5)


def test_a_cost_that_was_saved_with_an_underflow_is_still_the_same_cost():
    def mixture(cost):
        return hjb.Problem(dim=1, horizon=1, start=0, terminal_cost=cost)

    saved = fingerprint(mixture(lambda x: -((-99 * (x - 1) ** 2).exp() + (-99 * x**2).exp()).log()[:, 0]))
    assert 1e200 in saved["terminal_cost"]
    assert differences(saved, mixture("-log(exp(-99*(x - 1)**2) + exp(-99*x**2))")) == []
    assert differences(saved, mixture("-log(exp(-99*(x - 1)**2) + 2*exp(-99*x**2))")) == ["terminal_cost"]
