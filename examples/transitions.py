"""Two transition probabilities: across the Müller–Brown landscape, and over a barrier with inertia.

A probability is the Z of a terminal cost that is 0 on the event and infinite off it.
"""

from pathlib import Path

import matplotlib.pyplot as plt

import hjb
from hjb import neural

PROBLEMS = {
    "Müller–Brown": hjb.load_problem("mueller-brown").replace(
        terminal_cost="where(norm(x - target) < 0.25, 0, inf)"
    ),
    "underdamped Langevin": hjb.Problem(
        dim=2,  # position and velocity
        horizon=3,
        start=[-1, 0],
        drift=["x[1]", "-8*x[0]*(x[0]**2 - 1) - x[1]"],
        diffusion=[[0], [0.7]],  # noise, and so control, on the velocity only
        terminal_cost="where(x[0] > 0, 0, inf)",
        steps=200,
    ),
}


def main(out: Path, **options) -> dict[str, neural.Estimate]:
    results, (figure, panels) = {}, plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for (name, problem), panel in zip(PROBLEMS.items(), panels, strict=True):
        control = neural.train(problem, iterations=150, batch=256).control
        results[name] = neural.estimate(problem, control, rtol=0.05, **options)
        print(name, results[name], sep="\n")
        for u, colour, label in (control, "C0", "controlled"), (neural.zero_control(problem), "C1", "free"):
            x = neural.simulate(problem, u, paths=12).states
            panel.plot(x[..., 0], x[..., 1], colour, linewidth=0.5)[0].set_label(label)
        panel.set(title=f"{name}: P = {results[name].z:.1e}", xlabel="x[0]", ylabel="x[1]")
    panels[0].legend()
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "transitions.png", dpi=90)
    return results


if __name__ == "__main__":
    main(Path("reports"))
