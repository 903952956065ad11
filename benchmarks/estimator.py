"""Whether the intervals of `estimate` hold, and how often it raises a false alarm.

python -m benchmarks.estimator whole [--seeds N] [NAME ...]       each seed with no options: training, search, all
python -m benchmarks.estimator coverage [--seeds N] [NAME ...]    many seeds of sampling, under one control
"""

import argparse
import math

import scipy.stats

import hjb
from hjb import neural, reference

NAMES = ["double-well", "call-option", "event", "hjb-100", "double-well-10", "many-well-50"]


def case(name):
    """A problem and the SDE's log Z."""
    if name == "event":  # an Ornstein–Uhlenbeck process ends above 4, which has a probability of 6e-10
        problem = hjb.Problem(dim=1, horizon=1, start=0, drift="-x", terminal_cost="where(x > 4, 0, inf)")
        return problem, scipy.stats.norm.logsf(4 / math.sqrt(-math.expm1(-2) / 2))
    problem = hjb.load_problem(name)
    return problem, reference.solve(problem).log_z


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["whole", "coverage"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--rtol", type=float)
    options = parser.parse_intermixed_args()
    whole = options.mode == "whole"
    for name in options.names or NAMES[: None if whole else 2]:
        problem, truth = case(name)
        control = None if whole else neural.train(problem).control
        seeds = range(options.seeds or (10 if whole else 200))
        found = []
        for seed in seeds:
            found.append(one := neural.estimate(problem, control, seed=seed, search=whole, rtol=options.rtol))
            if whole:
                print(f"  {truth:.5f} against {one.interval}, {one.seconds:.0f} s. {one.reason}", flush=True)
        covered = sum(one.interval[0] <= truth <= one.interval[1] for one in found)
        print(
            f"{name}: covered {covered} of {len(found)}, unreliable {sum(not one.reliable for one in found)}, "
            f"too wide {sum(not one.within_tolerance for one in found)}, "
            f"longest {max(one.seconds for one in found):.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
