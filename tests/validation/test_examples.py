import runpy
from pathlib import Path


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]


def test_the_new_loss_learns_and_is_validated(tmp_path):
    comparison, report = example("new_loss")(tmp_path, seeds=1, iterations=10)
    errors = {row["loss"]: row["median"] for row in comparison.rows()}
    assert len(errors) == 6 and errors["huber"] < comparison.curves[0].baseline / 3
    report.assert_passed()
    assert [path.name for path in tmp_path.iterdir()] == ["new-loss.png"]


def test_the_steady_gain_is_wrong_near_the_end_and_the_varying_one_passes(tmp_path):
    reports = example("own_control")(tmp_path)
    assert reports["steady"].verdict == "fail" and "wrong after t = 1." in reports["steady"].diagnosis[0]
    reports["varying"].assert_passed()
    assert [path.name for path in tmp_path.iterdir()] == ["own-control.png"]
