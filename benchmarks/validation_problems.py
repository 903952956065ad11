"""Validates the reference's own control on the catalogue and on awkward problems. Every report should pass.

    python -m benchmarks.validation_problems [--seeds N] [--first SEED] [--trained] [NAME ...]

With `double-well --seeds 100` it measures the rate of false alarms.
"""

import argparse
import time
from collections import Counter

import torch

import hjb
from hjb import validation
from hjb.catalogue import CATALOGUE

WELL = {"dim": 1, "horizon": 1, "start": -1, "potential": "2*(x**2 - 1)**2", "terminal_cost": "2*(x - 1)**2"}
PLANE = {"dim": 2, "horizon": 1, "start": [-1, 0]}
AWKWARD = {
    "driven-plane": PLANE
    | {
        "drift": ["-4*x[0]*(x[0]**2 - 1) + 0.5*x[1]", "-x[1] + sin(2*pi*t) - 0.5*x[0]"],
        "running_cost": "0.5*(x[1] - t)**2",
        "terminal_cost": "2*(x[0] - 1)**2 + x[1]**2",
    },
    "langevin": PLANE
    | {
        "horizon": 2,
        "drift": ["x[1]", "-4*x[0]*(x[0]**2 - 1) - x[1]"],
        "diffusion": [[0], [1]],
        "terminal_cost": "2*(x[0] - 1)**2",
    },
    "two-noises": WELL | {"diffusion": [[0.6, 0.8]]},
    "high-barrier": WELL | {"potential": "7*(x**2 - 1)**2", "terminal_cost": "4*(x - 1)**2", "steps": 200},
    "cold": WELL | {"diffusion": 0.4, "terminal_cost": "10*(x - 1)**2"},
    "far-away": WELL
    | {"start": 1e4 - 1, "potential": "2*((x - 1e4)**2 - 1)**2", "terminal_cost": "2*(x - 10001)**2"},
    "tiny": WELL
    | {
        "start": -1e-4,
        "diffusion": 1e-4,
        "potential": "2e-8*(1e8*x**2 - 1)**2",
        "terminal_cost": "2*(1e4*x - 1)**2",
    },
    "large-constant": WELL | {"terminal_cost": "1e6 + 2*(x - 1)**2"},
    "long": WELL | {"horizon": 10},
    "short": WELL | {"horizon": 0.01},
    "coarse": WELL | {"steps": 30},
    "nothing-to-do": WELL | {"terminal_cost": 0},
    "little-to-do": WELL | {"terminal_cost": "0.01*x"},
    "running-only": WELL | {"terminal_cost": 0, "running_cost": "3*(x - sin(3*t))**2"},
    "hard-target": WELL | {"terminal_cost": "where(x[0] > 0.5, 0, inf)"},
    "jump": WELL | {"terminal_cost": "where(x[0] > 0.5, 0, 5)"},
    "kink": WELL | {"terminal_cost": "4*abs(x - 1)"},
    "steep": WELL | {"terminal_cost": "100*(x - 1)**2"},
    "kinked-cost": WELL | {"running_cost": "abs(x)"},
    "plane-target": PLANE | {"drift": "-x", "terminal_cost": "where(x[0] + x[1] > 1.5, 0, inf)"},
    "plane-noise": PLANE
    | {
        "drift": "-x",
        "diffusion": [["1", "0.3*sin(x[1])"], ["0", "0.8"]],
        "terminal_cost": "sum((x - 1)**2)",
    },
    "space": {
        "dim": 3,
        "horizon": 1,
        "start": -1,
        "drift": "x - x**3 + 0.3*roll(x, 1)",
        "terminal_cost": "sum((x - 1)**2)",
    },
    "wide": {"dim": 200, "horizon": 1, "start": 0, "drift": "-x", "terminal_cost": "0.2*sum((x - 1)**2)"},
    "many-targets": {"dim": 8, "horizon": 1, "start": 0, "terminal_cost": "sum(where(x > 1, 0, inf))"},
    "stiff": {"dim": 2, "horizon": 1, "start": 1, "drift": "-[200, 1]*x", "terminal_cost": "sum((x - 1)**2)"},
    "unstable": {"dim": 1, "horizon": 2, "start": 0.1, "drift": "3*x", "terminal_cost": "x**2"},
    "square-root": {
        "dim": 1,
        "horizon": 1,
        "start": 1,
        "drift": "2*(1 - x)",
        "diffusion": "0.5*sqrt(maximum(x, 0))",
        "terminal_cost": "5*(x - 2)**2",
    },
    "two-modes": WELL | {"start": 0, "potential": None, "terminal_cost": "2*(x**2 - 4)**2 + 0.2*x"},
    "periodic": WELL | {"potential": "2*cos(3*x)", "terminal_cost": "(x - 2)**2"},
    "state-noise": WELL | {"diffusion": "0.7 + 0.3*tanh(x)"},
    "time-noise": WELL | {"diffusion": "1.5 - t"},
    "growth": {
        "dim": 1,
        "horizon": 1,
        "start": 1,
        "drift": "0.1*x",
        "diffusion": "0.3*x",
        "terminal_cost": "3*(x - 2)**2",
    },
    "far-target": {"dim": 1, "horizon": 1, "start": 0, "drift": "-x", "terminal_cost": "2*(x - 12)**2"},
    "functions": WELL
    | {
        "potential": None,
        "drift": lambda x, t: torch.sin(x) - x**3,
        "terminal_cost": lambda x: (x[:, 0] - 1) ** 2,
    },
}


def problem_named(name: str) -> hjb.Problem:
    return hjb.Problem(name=name, **AWKWARD[name]) if name in AWKWARD else hjb.load_problem(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CATALOGUE, *AWKWARD])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--trained", action="store_true", help="train a control in place of the reference's")
    options, verdicts = parser.parse_args(), Counter()
    for name in options.names:
        for seed in range(options.first, options.first + options.seeds):
            began = time.process_time()
            report = validation.validate(
                problem_named(name), None if options.trained else "reference", seed=seed
            )
            verdicts[report.verdict] += 1
            print(f"{name}, seed {seed}: {report.counts}; {time.process_time() - began:.1f} core-seconds")
            for check in report.checks:
                if check.verdict in ("fail", "inconclusive"):
                    print("   ", check)
            print(end="", flush=True)
    print(dict(verdicts))


if __name__ == "__main__":
    main()
