"""The default solver against its targets: `hjb train PROBLEM --seconds S` and nothing else, for several seeds.

    python -m benchmarks.solver [--seeds N] [NAME ...]

L² is the larger of the errors along the control's paths and along the reference's. `unseen` runs the problems of
`benchmarks.unseen` with no limit, and holds each to the rule of `hjb validate`.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import hjb
from benchmarks import textbook, unseen
from benchmarks.scores import l2_errors
from hjb import neural, reference
from hjb.cli import main as command
from hjb.cli.common import read_problem


@dataclass
class Target:
    """`measure` must be at most `limit` after `spent` B of training, of the `allowed` B."""

    name: str
    allowed: int
    spent: int
    measures: dict[Callable, float]
    setting: str = ""

    @cached_property
    def problem(self):
        return read_problem(self.name, self.setting.split())

    @cached_property
    def chain(self):
        return reference.solve(self.problem, steps=neural.steps_for(self.problem))

    @cached_property
    def sde(self):
        return reference.solve(self.problem)

    def train(self, seconds, seed):
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            settings = ["--set", self.setting] if self.setting else []
            with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
                command(
                    ["train", self.name, *settings, f"--seconds={seconds}", f"--seed={seed}", f"--out={out}"]
                )
            return neural.load_run(out)


def l2_to_sde(target, run):
    return l2_errors(target.problem, run.control, target.sde, run.steps, 500).max()


def l2_to_chain(target, run):
    return l2_errors(target.problem, run.control, target.chain, run.steps, 500).max()


def share_of_l2(target, run):
    zero = l2_errors(target.problem, neural.zero_control(target.problem), target.chain, run.steps, 500).min()
    return l2_to_chain(target, run) / zero


def log_z_error(target, run):
    found = neural.estimate(target.problem, run.control, paths=10**6, search=False, seed=run.settings.seed)
    return abs(found.log_z - target.sde.log_z)


def relative_error(target, run):
    return neural.estimate(
        target.problem, run.control, paths=30_000, steps=run.steps, search=False
    ).relative_error


def mode_imbalance(target, run):
    signs = (
        neural.sample(target.problem, run.control, paths=50_000, search=False).final_states[:, :5].numpy() > 0
    )
    return np.abs(32 * np.bincount(signs @ 2 ** np.arange(5), minlength=32) / len(signs) - 1).max()


def fails_validation(target, run):
    return float(hjb.validation.validate(target.problem, run.control).verdict != "pass")


TARGETS = [
    Target("double-well", 25, 20, {l2_to_sde: 0.06, relative_error: 0.25}),
    Target("double-well-10", 200, 100, {l2_to_sde: 0.5, relative_error: 0.6}),
    Target("ou-linear", 90, 80, {l2_to_chain: 1e-3}),
    Target("ou-quadratic", 150, 30, {share_of_l2: 0.01}),
    Target("lq-hard", 70, 35, {share_of_l2: 0.01, relative_error: 0.05}),
    Target("hjb-100", 150, 60, {log_z_error: 2e-4}),
    Target("hjb-100", 150, 120, {log_z_error: 0.03}, "lambda=40"),
    Target("many-well-50", 600, 130, {log_z_error: 0.01, mode_imbalance: 0.25}),
    Target("double-well-symmetric", 300, 280, {fails_validation: 0}),
    Target("mueller-brown", 300, 70, {fails_validation: 0}),
    Target("call-option", 150, 20, {relative_error: 1}),
    Target("rotated-well", 1200, 400, {l2_to_sde: 3}),
]


def run_unseen(seeds):
    for name in unseen.DEFINITIONS:
        problem = unseen.load(name)
        for seed in seeds:
            run = neural.train(problem, seed=seed)
            report = hjb.validation.validate(problem, run.control, seed=seed)
            print(f"{name}, seed {seed}: {run.seconds:.0f} s, {report.verdict}. {report.summary}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    options, unit = parser.parse_args(), textbook.unit()
    print(f"B = {unit:.3f} s", flush=True)
    if "unseen" in options.names:
        run_unseen(range(options.seeds))
    for target in (t for t in TARGETS if t.name in options.names or not options.names):
        runs = [target.train(target.spent * unit, seed) for seed in range(options.seeds)]
        longest = max(run.seconds for run in runs) / unit
        for measure, limit in target.measures.items():
            values = np.array([measure(target, run) for run in runs])
            print(
                f"{target.name} {target.setting}: {longest:.0f} B of {target.allowed} "
                f"({runs[0].iterations} iterations), "
                f"{measure.__name__} {values.min():.2g} to {values.max():.2g}, "
                f"at most {limit} for {(values <= limit).sum()} of {len(runs)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
