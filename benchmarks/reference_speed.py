"""Work against precision for the reference solvers, beside SciPy's method of lines and the unit B.

Everything runs on one thread and is timed in CPU seconds, so that the ratios hold on a busy machine.

python -m benchmarks.reference_speed [--plot docs/images/reference-work-precision.png]
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp
from threadpoolctl import threadpool_limits

import hjb
from hjb import reference, threads


def method_of_lines(nodes: int, rtol: float) -> float:
    """log Z of `double-well` by second-order differences on [−2.5, 2.5] and SciPy's BDF."""
    x, h = np.linspace(-2.5, 2.5, nodes + 1, retstep=True)
    flow, spread = -20 * x * (x**2 - 1) / (2 * h), 0.5 / h**2
    bands = [(spread - flow)[1:], np.full(len(x), -2 * spread), (spread + flow)[:-1]]
    matrix = sparse.diags(bands, [-1, 0, 1], format="csc")
    final = np.exp(-3 * (x - 1) ** 2)
    solved = solve_ivp(
        lambda t, y: matrix @ y, (0, 1), final, "BDF", [1], jac=matrix, rtol=rtol, atol=1e-3 * rtol
    )
    return float(np.log(np.interp(-1, x, solved.y[:, -1])))


def timed(function: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """The result, and the least CPU time of a call."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = function()
        times.append(time.process_time() - began)
    return result, min(times)


def one_dimension() -> dict[str, list[tuple[float, float]]]:
    """Prints and returns (seconds, true error) by method. The truth is by quadrature."""
    problem = hjb.load_problem("double-well")
    truth = reference.solve(problem, method="quadrature", tol=1e-9)
    print(f"truth: {truth}\n\n| method | reported error | true error | ms |\n|---|---|---|---|")
    points: dict[str, list[tuple[float, float]]] = {"SciPy method of lines": [], "hjb reference": []}
    for nodes, rtol in ((1000, 1e-4), (4000, 1e-5), (16_000, 1e-5)):
        log_z, seconds = timed(partial(method_of_lines, nodes, rtol), 3)
        points["SciPy method of lines"].append((seconds, error := abs(log_z - truth.log_z)))
        print(f"| SciPy, {nodes:,} nodes, rtol {rtol:.0e} | none | {error:.0e} | {1e3 * seconds:.0f} |")
    for tol in (1e-2, 1e-4, 1e-6, 1e-8):
        solution, seconds = timed(partial(reference.solve, problem, tol=tol), 9)
        points["hjb reference"].append((seconds, error := abs(solution.log_z - truth.log_z)))
        print(f"| hjb, tol {tol:.0e} | {solution.error:.0e} | {error:.0e} | {1e3 * seconds:.1f} |")
    return points


def more_dimensions() -> None:
    wells = {"horizon": 1, "start": -1, "terminal_cost": "3*sum((x - 1)**2)"}
    coupled = "sum(5*(x**2 - 1)**2) + 0.5*sum((x - roll(x, 1))**2)"
    problems = {
        "mueller-brown": hjb.load_problem("mueller-brown"),
        "two coupled wells": hjb.Problem(dim=2, potential=coupled, **wells),
        "three coupled wells": hjb.Problem(dim=3, potential=coupled, **wells),
    }
    found = {name: timed(partial(reference.solve, problem), 2) for name, problem in problems.items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # before torch is loaded
    import torch

    from benchmarks.textbook import iteration

    torch.set_num_threads(1)
    one = timed(iteration(), 8)[1]
    print(
        f"\nB = {one:.3f} s; peak memory {peak:.2f} GB\n\n| problem | log Z | error | s | B |\n"
        + "|---" * 5
        + "|"
    )
    for name, (solution, seconds) in found.items():
        print(
            f"| {name} | {solution.log_z:.6f} | {solution.error:.0e} | {seconds:.2f} | {seconds / one:.1f} |"
        )


def plot(points: dict[str, list[tuple[float, float]]], file: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, pairs in points.items():
        axes.loglog(*np.array(pairs).T, "o-", label=name)
    axes.set(xlabel="CPU seconds", ylabel="true error of log Z", title="double-well")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE")
    picture = parser.parse_args().plot
    with threadpool_limits(1), threads.limit(1):
        measured = one_dimension()
        more_dimensions()
    if picture:
        plot(measured, picture)
