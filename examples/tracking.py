"""Track a target that moves on a circle, in your own units, from any start near it. Then export the policy.

The action a is a velocity, and costs ½aᵀRa. The temperature sets the noise that comes with it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import hjb
from hjb import neural, validation

problem = hjb.Problem(
    name="tracking",
    dim=2,
    horizon=2,
    start=[1, 0],
    running_cost="2*sum((x - target)**2)",
    terminal_cost="0.5*sum((x - target)**2)",
    control_weight=[0.2, 0.4],
    temperature=0.05,
    parameters={"target": "[cos(pi*t), sin(pi*t)]"},
)


def main(out: Path) -> validation.Report:
    run = neural.train(problem, start_spread=0.5, iterations=200, batch=256)
    report = validation.validate(problem, run.control, start_spread=0.5)
    print(report.verdict, report.summary)
    out.mkdir(parents=True, exist_ok=True)
    print(neural.export(run, out / "tracking.onnx"))  # its output `action` is a, in your units

    starts = problem.start + 0.5 * np.random.default_rng(0).standard_normal((8, 2))
    paths = neural.simulate(problem, run.control, paths=8, starts=starts)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    left.plot(paths.times, paths.states[..., 0], "C0", linewidth=0.7)
    left.plot(paths.times, np.cos(np.pi * np.array(paths.times)), "k--")
    left.set(title="x[0] from eight starts, and the target (dashed)", xlabel="t")
    right.plot(paths.times[:-1], problem.action(paths.controls.detach())[..., 0], "C1", linewidth=0.7)
    right.set(title="action a[0]", xlabel="t")
    figure.savefig(out / "tracking.png", dpi=90)
    return report


if __name__ == "__main__":
    main(Path("reports"))
