"""Every feature through every interface, each as a ratio to a plain baseline timed in the same run.

    python -m benchmarks.matrix [training] [interfaces] [scaling] [sampling] [references] [start-up]

Most rows use a ring of coupled wells, on which nothing was tuned. The JAX row needs `pip install jax`.
"""

import importlib.util
import math
import subprocess
import sys
import time

import numpy as np
import torch

import hjb
from benchmarks import textbook
from benchmarks.textbook import median_seconds
from hjb import neural, reference, threads, validation

PAPER = {"optimizer": "adam", "batch": 500, "steps": 200, "width": 30}
RING = {"horizon": 1, "start": -1, "terminal_cost": "sum((x - 1)**2)", "steps": 200}
RING_DRIFT = "-4*x*(x**2 - 1) + 0.5*(roll(x, 1) + roll(x, -1) - 2*x)"


def ring(dim=10, **fields):
    return hjb.Problem(dim=dim, **RING | (fields or {"drift": RING_DRIFT}))


def ring_drift(x, t):
    return -4 * x * (x**2 - 1) + 0.5 * (x.roll(1, 1) + x.roll(-1, 1) - 2 * x)


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = textbook.network(10)

    def forward(self, x, t):
        return self.layers(torch.cat([x, x.new_full((len(x), 1), t)], 1))


def pace(problem, iterations=25, **options):
    """Seconds an iteration, once the input scaling has settled."""
    run = neural.train(problem, iterations=iterations, explore=False, **PAPER | options)
    return float(np.median(np.diff(run.history["seconds"])[iterations // 3 :]))


def row(name, seconds, baseline, against):
    print(f"| {name} | {1e3 * seconds:,.1f} | {seconds / baseline:.3g} | {against} |", flush=True)


def floor():
    """The iteration's matrix products (forward, and twice that backward) at the measured peak, plus its normals."""
    a = torch.ones(1500, 1500)
    peak = 1500**3 / median_seconds(lambda: a @ a, 5)
    return (
        3 * 1e5 * (11 * 30 + 30 * 30 + 30 * 10) / peak
        + median_seconds(lambda: torch.randn(10**6)) / threads.count()
    )


def training(unit):
    wells = hjb.load_problem("double-well-10")
    row("floor", floor(), unit, "B")
    row("log-variance, Adam", adam := pace(wells, 60), unit, "B")
    if importlib.util.find_spec("jax"):
        jax = float(subprocess.check_output([sys.executable, "-m", "benchmarks.textbook_jax"]))
        row("the textbook's algorithm under JAX", jax, unit, "B")
    row("log-variance, Gauss–Newton", pace(wells, optimizer="gauss-newton", noise_scale=False), adam, "Adam")
    row("the same with the noise scale", pace(wells, optimizer="gauss-newton"), adam, "Adam")
    with threads.limit(1):
        row("one thread", pace(wells), adam, "all threads")
    pathwise = median_seconds(textbook.iteration(pathwise=True), 7)
    for name, loss in neural.LOSSES.items():
        if name != "log-variance":
            row(
                name,
                pace(wells, loss=name),
                *((pathwise, "its textbook form") if loss.pathwise else (unit, "B")),
            )
    row("under a sampling control", pace(wells, sampling_control=lambda x, t: 1 - x), unit, "B")


def interfaces(unit):
    row("ring: drift formula", formula := pace(ring()), unit, "B")
    potential = "sum((x**2 - 1)**2 + 0.25*(x - roll(x, 1))**2)"
    forms = {
        "potential formula": {"potential": potential},
        "torch drift": {"drift": ring_drift},
        "torch potential": {"potential": lambda x: ((x**2 - 1) ** 2 + 0.25 * (x - x.roll(1, 1)) ** 2).sum(1)},
        "torch drift with `math.sin(t)`": {"drift": lambda x, t: ring_drift(x, t) + math.sin(t)},
        "torch drift that cannot be traced": {"drift": lambda x, t: ring_drift(x, t) + float(x[0, 0] > 1e9)},
    }
    for name, fields in forms.items():
        row(f"ring: {name}", pace(ring(**fields)), formula, "the formula")
    wells, pathwise = hjb.load_problem("double-well-10"), median_seconds(textbook.iteration(pathwise=True), 7)
    row("a user's module", pace(wells, control=Own(), width=None), unit, "B")
    own = pace(wells, control=Own(), width=None, loss="relative-entropy")
    row("the same with relative-entropy", own, pathwise, "its textbook form")
    row("a user's module in plain torch", pace(wells, control=Own(), width=None, engine="torch"), unit, "B")


def scaling(unit):
    sizes = [(1, 500, 200), (10, 50, 200), (10, 5000, 200), (10, 500, 2000), (100, 500, 200)]
    for dim, batch, steps in sizes:
        plain = median_seconds(textbook.iteration(paths=batch, steps=steps, dim=dim), 2)
        ours = pace(ring(dim), 9, batch=batch, steps=steps)
        row(f"ring: d = {dim}, {batch:,} paths, {steps:,} steps", ours, plain, "the textbook at this size")


def sampling(unit):
    for name, paths in ("double-well", 300_000), ("double-well-10", 100_000):
        problem = hjb.load_problem(name)
        control = neural.train(problem, iterations=30).control
        ours = neural.estimate(problem, control, steps=200, paths=paths, search=False).seconds
        eager = min(median_seconds(textbook.sampler(problem.dim, n), 2) * paths / n for n in (2000, 20_000))
        row(f"estimate {name}, {paths:,} paths", ours, eager, "an eager loop at its best batch")
    row(
        "the search for modes there",
        neural.estimate(problem, control, steps=200, paths=100).seconds,
        unit,
        "B",
    )


def references(unit):
    cases = [(ring(1), "fd"), (ring(1), "quadrature"), (ring(2), "fd"), (ring(2), "quadrature")]
    cases += [(ring(30, drift="roll(x, 1) - x"), "exact"), (ring(30, drift=lambda x, t: x - x**3), "auto")]
    for problem, method in cases:
        seconds = [
            reference.solve(problem, method=method).seconds for _ in range(2 if problem.dim != 2 else 1)
        ]
        row(f"reference: d = {problem.dim}, {method}", seconds[-1], unit, "B")
    began = time.perf_counter()
    validation.validate(ring(1), "reference")
    row("validate: d = 1, control given", time.perf_counter() - began, unit, "B")


def start_up(unit):
    def seconds(*line):
        return median_seconds(
            lambda: subprocess.run([sys.executable, *line], capture_output=True, check=True), 3
        )

    plain = seconds("-c", "import numpy")
    for line in "--help", "problems", "reference double-well":
        row(f"hjb {line}", seconds("-m", "hjb", *line.split()), plain, "importing NumPy")


def main():
    unit = min(textbook.unit() for _ in range(3))
    print(
        f"| job | ms | ratio | to |\n|---|--:|--:|---|\n| the textbook iteration, B | {1e3 * unit:.1f} | 1 | B |"
    )
    for part in training, interfaces, scaling, sampling, references, start_up:
        if part.__name__.replace("_", "-") in sys.argv[1:] or not sys.argv[1:]:
            part(unit)


if __name__ == "__main__":
    main()
