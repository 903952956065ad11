"""Does the reported error hold? Solves random problems with known answers at the default tolerance.

python -m benchmarks.reference_calibration [--counts 240 50 15] [--seed 0]
"""

import argparse
import time
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.reference_problems import FAMILIES, Known
from hjb import SolveError, reference


class Trial(NamedTuple):
    """`ratio` is the true error over the reported one, and `field_ratio` the same for V."""

    ratio: float
    field_ratio: float
    converged: bool
    seconds: float


def trial(known: Known, label: str, verbose: bool) -> Trial:
    began = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore", category=reference.AccuracyWarning):
            solution = reference.solve(known.problem, steps=known.steps)
    except SolveError as fault:
        print(f"{label}: {fault}", flush=True)
        return Trial(np.nan, np.nan, False, time.process_time() - began)
    seconds, error = time.process_time() - began, abs(solution.log_z - known.log_z)
    steps = known.steps or 10
    t = known.problem.horizon * (steps // 2) / steps
    x = solution.states_at(t)
    misfit = np.abs(solution.value(x, t, outside="nearest") - known.value(x, t)) / solution.value_error(x, t)
    result = Trial(error / solution.error, np.quantile(misfit, 0.95), solution.converged, seconds)
    if verbose or result.ratio > 1 or not result.converged:
        print(
            f"{label}: {solution}, true error {error:.1e}, field {result.field_ratio:.2g}, {seconds:.1f} s",
            flush=True,
        )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--counts", type=int, nargs=3, default=[240, 50, 15], help="problems in 1, 2 and 3 dimensions"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    rows = []
    for dim, count in enumerate(arguments.counts, 1):
        names, trials = [name for name in FAMILIES if dim == 1 or name != "option"], []
        for n in range(count):
            name, seed = names[n % len(names)], [arguments.seed, dim, n]
            known = FAMILIES[name](np.random.default_rng(seed), dim)
            trials.append(trial(known, f"{name} {seed}", arguments.verbose))
        if trials:
            ratio, field, converged, seconds = np.array(trials).T
            counts = dim, count, int(converged.sum()), (ratio <= 1).sum(), (field <= 1).sum()
            figures = np.nanmedian(ratio), np.nanmax(ratio), np.median(seconds), seconds.max()
            rows.append("| " + " | ".join([*map(str, counts), *(f"{each:.2g}" for each in figures)]) + " |")
    print("| dim | problems | within tolerance | bound holds | field bound holds | median ratio ", end="")
    print("| worst ratio | median CPU s | worst CPU s |\n" + "|---" * 9 + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
