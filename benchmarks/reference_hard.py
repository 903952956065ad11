"""Hard cases for the reference solver, each against an answer that does not come from it where one is known.

python -m benchmarks.reference_hard [NAME ...]
"""

import sys
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import quad
from scipy.special import i0, log_ndtr, logsumexp, ndtr
from scipy.stats import ncx2

import hjb
from hjb import Problem, reference


class Case(NamedTuple):
    """Without a known `log_z`, finite differences are held against extrapolated quadrature."""

    problem: Problem
    log_z: float | None = None


def line(**keywords: Any) -> Problem:
    return Problem(**{"dim": 1, "horizon": 1, "start": 0} | keywords)


def gaussian(terminal_cost: str, pull: float = 0.0, noise: float = 1.0, centre: float = 0.0) -> Case:
    """An Ornstein–Uhlenbeck process from its centre. Z is one integral, here by a million trapezoids."""
    problem = line(
        drift=f"-{pull}*(x - {centre})", diffusion=noise, start=centre, terminal_cost=terminal_cost
    )

    def exponent(z: np.ndarray) -> np.ndarray:
        return -z * z / 2 - problem.terminal_cost(centre + noise * spread(pull) * z[:, None])

    z = np.linspace(-2000, 2000, 400_001)
    z, h = np.linspace(-12, 12, 1_000_001, retstep=True)[0] + z[exponent(z).argmax()], 24e-6
    return Case(problem, logsumexp(exponent(z)) + np.log(h / np.sqrt(2 * np.pi)))


def spread(pull: float) -> float:
    """The standard deviation at T = 1 of dX = −pull·X dt + dW."""
    return np.sqrt(-np.expm1(-2 * pull) / (2 * pull)) if pull else 1.0


def turned(case: Case, drift: str, terminal_cost: str) -> Case:
    """A case of one dimension along an oblique direction y[0], so that no coordinate stands alone."""
    turn, noise = np.array([[0.8, -0.6], [0.6, 0.8]]), case.problem.definition["diffusion"]
    start, parameters = turn[:, 0] * case.problem.start, {"R": turn, "y": "R.T @ x"}
    flow = f"R @ [{drift}, -y[1]]"
    problem = line(
        dim=2, start=start, drift=flow, diffusion=noise, terminal_cost=terminal_cost, parameters=parameters
    )
    return Case(problem, case.log_z or reference.solve(case.problem).log_z)


def bond(rate: float, pull: float, level: float, noise: float, horizon: float) -> Case:
    """The Cox–Ingersoll–Ross bond price."""
    root = np.sqrt(pull**2 + 2 * noise**2)
    grown = np.expm1(root * horizon)
    below = 2 * root + (pull + root) * grown
    log_a = 2 * pull * level / noise**2 * (np.log(2 * root / below) + (pull + root) * horizon / 2)
    dynamics = {"drift": f"{pull}*({level} - x)", "diffusion": f"{noise}*sqrt(maximum(x, 0))"}
    problem = line(start=rate, horizon=horizon, running_cost="x", terminal_cost=0, **dynamics)
    return Case(problem, log_a - 2 * rate * grown / below)


def quadrant() -> Case:
    problem = line(
        dim=2, diffusion=[[1, 0], [0.6, 0.8]], terminal_cost="where(x[0] > 1.5 and x[1] > 2, 0, inf)"
    )
    chance = quad(lambda z: np.exp(-z * z / 2) * ndtr((0.6 * z - 2) / 0.8), 1.5, 12)[0] / np.sqrt(2 * np.pi)
    return Case(problem, np.log(chance))


def underdamped() -> Problem:
    """A double well with noise on the velocity alone."""
    dynamics = {"drift": ["x[1]", "-4*x[0]*(x[0]**2 - 1) - x[1]"], "diffusion": [[0], [0.8]]}
    return line(dim=2, horizon=3, start=[-1, 0], terminal_cost="3*(x[0] - 1)**2", **dynamics)


def barrier() -> Case:
    return Case(hjb.load_problem("double-well", kappa=22, nu=15))


CASES = {
    "high barrier": barrier,
    "deep tail": lambda: gaussian("20*(x - 30)**2 + 0.01*(x - 30)**4", pull=1),
    "huge Z": lambda: gaussian("-1500*x + log(1 + (x/100)**2)"),
    "huge Z, rippled g": lambda: gaussian("-1500*x + cos(x)"),
    "length 1e-3 at 5": lambda: gaussian("((x - 5.001)/1e-3)**4", pull=1, noise=1e-3, centre=5),
    "length 1e5 at 1e7": lambda: gaussian("((x - 1.01e7)/1e5)**4", pull=1, noise=1e5, centre=1e7),
    "σ = 0.02": lambda: gaussian("100*(x - 1)**4 + 10*(x - 1)**2", pull=1, noise=0.02),
    "σ = 0.02, over a barrier": lambda: Case(
        hjb.load_problem("double-well", kappa=1, nu=3000).replace(diffusion=0.02)
    ),
    "T = 20": lambda: Case(hjb.load_problem("double-well", horizon=20)),
    "σ ∝ x": lambda: Case(
        line(start=1, horizon=3, drift="0.1*x", diffusion="0.8*x", terminal_cost="log(x)**2"),
        -np.log(4.84) / 2 - 0.66**2 / 4.84,
    ),
    "σ ∝ √x": lambda: bond(0.05, 0.5, 0.04, 0.3, 5),
    "kinked g": lambda: gaussian("3*abs(x - 1)", pull=1),
    "narrow dip in g": lambda: gaussian("x**2/2 - 8*exp(-(x - 1.03)**2/1e-4)"),
    "discontinuous g": lambda: Case(
        line(drift="-x", terminal_cost="where(x > 1.3, 0, 5)"),
        np.log(np.exp(-5) - np.expm1(-5) * ndtr(-1.3 / spread(1))),
    ),
    "infinite g, deep tail": lambda: Case(line(terminal_cost="where(x > 45, 0, inf)"), log_ndtr(-45)),
    "infinite g, σ = 0.02": lambda: Case(
        line(drift="-x", diffusion=0.02, terminal_cost="where(x > 1, 0, inf)"), log_ndtr(-50 / spread(1))
    ),
    "discontinuous f": lambda: Case(
        line(running_cost="where(x > 0, 2, 0)", terminal_cost=0), np.log(i0(1)) - 1
    ),
    "infinite f": lambda: Case(
        line(running_cost="where(x > 1, inf, 0)", terminal_cost=0), np.log(2 * ndtr(1) - 1)
    ),
    "2-d, high barrier": lambda: turned(barrier(), "-88*y[0]*(y[0]**2 - 1)", "15*(y[0] - 1)**2"),
    "2-d, deep tail": lambda: turned(
        CASES["deep tail"](), "-y[0]", "20*(y[0] - 30)**2 + 0.01*(y[0] - 30)**4"
    ),
    "2-d, σ = 0.02": lambda: turned(CASES["σ = 0.02"](), "-y[0]", "100*(y[0] - 1)**4 + 10*(y[0] - 1)**2"),
    "2-d, infinite g": quadrant,
    "2-d, σ ∝ x, exchange option": lambda: Case(
        line(
            dim=2,
            start=100,
            diffusion="diag(x) @ [[0.2, 0], [0.15, 0.25]]",
            terminal_cost="-log(maximum(x[0] - x[1], 0))",
        ),
        np.log(100 * (2 * ndtr(np.hypot(0.05, 0.25) / 2) - 1)),
    ),
    "2-d, underdamped well": lambda: Case(underdamped()),
    "mueller-brown": lambda: Case(hjb.load_problem("mueller-brown")),
    "50-d ball": lambda: Case(
        line(dim=50, start=0.3, terminal_cost="where(norm(x) < 4, 0, inf)"), ncx2.logcdf(16, 50, 4.5)
    ),
}


def main(names: list[str]) -> None:
    print("| case | log Z | reported error | difference | from | method | CPU s |\n" + "|---" * 7 + "|")
    warnings.simplefilter("ignore", reference.AccuracyWarning)
    for name in names or CASES:
        problem, truth = CASES[name]()
        began = time.process_time()
        found = reference.solve(problem, method="fd" if truth is None else "auto")
        seconds, source = time.process_time() - began, "known"
        if truth is None:
            other = reference.solve(problem, method="quadrature")
            truth, source = other.log_z, f"quadrature, ± {other.error:.0e}"
        figures = f"{found.log_z:.6f} | {found.error:.0e} | {abs(found.log_z - truth):.0e}"
        print(f"| {name} | {figures} | {source} | {found.method} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
