"""Runs a figure's curves, one after another or in processes, so that a broken-off figure can go on later."""

import math
import multiprocessing
import os
import shutil
import signal
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hjb import load_problem, neural, threads
from hjb.errors import SolveError
from hjb.neural.quiet import quiet_libraries
from hjb.validation.control.trial import Trial
from hjb.validation.experiments.curves import Curve, follow, from_csv, to_csv
from hjb.validation.experiments.paper import DEFAULT, SLOW_Y0, Setting, training_options
from hjb.validation.experiments.yardstick import Yardstick
from hjb.validation.files import write_together

_TRIAL_ITERATIONS = 4
_USUAL_LENGTH = 500  # of a default run, which stops by itself


@cache
def _yardstick(name: str, dim: int, paths: int) -> Yardstick:
    problem = load_problem(name, dim=dim)
    return Yardstick(Trial(problem, neural.steps_for(problem), 0), paths)


@dataclass(frozen=True)
class Job:
    """One curve. `iterations` of None trains to convergence. Checkpoints go under `folder`, if any."""

    setting: Setting
    label: str
    seed: int
    iterations: int | None
    quick: bool
    folder: Path | None

    @property
    def yardstick(self) -> Yardstick:
        return _yardstick(self.setting.problem, self.setting.dim, 128 if self.quick else 512)

    @property
    def scores(self) -> int:
        return 10 if self.quick else 40 if self.label == DEFAULT else 80

    @property
    def key(self) -> str:
        """Jobs with the same key and seed are the same run. Our default takes none of a panel's settings."""
        where = (self.setting.problem, self.setting.dim) if self.label == DEFAULT else self.setting.title
        return f"{zlib.crc32(repr((where, self.label, self.iterations)).encode()):08x}"

    @property
    def place(self) -> Path | None:
        return self.folder and self.folder / f"{self.key}-seed-{self.seed}"

    def options(self) -> dict[str, Any]:
        field = self.yardstick.field
        assert field is not None
        problem, value = field.solution.problem, -field.solution.log_z
        return training_options(self.setting, self.label, problem, value, self.seed)

    def earlier(self) -> Curve | None:
        """What a command that was broken off has left of this run."""
        if self.place is None or not (self.place / "curve.csv").exists():
            return None
        (curve,) = from_csv(self.place / "curve.csv")
        lost = curve.status == "running" and self.label in SLOW_Y0  # a checkpoint does not hold their y₀
        return None if lost else curve

    def share_left(self) -> float:
        if (curve := self.earlier()) is None:
            return 1.0
        done = curve.points[-1].iteration / (self.iterations or _USUAL_LENGTH)
        return max(0.0, 1 - done) if curve.status == "running" else 0.0

    def seconds(self) -> float:
        """An estimate for one core, from a few iterations and one score."""
        with threads.limit(1), quiet_libraries():
            problem = self.yardstick.trial.problem
            run = neural.train(problem, iterations=_TRIAL_ITERATIONS, device="cpu", **self.options())
            began, clock = time.perf_counter(), run.history["seconds"]
            self.yardstick(run.control)
        pace = min(clock[1:] - clock[:-1], default=0.0)
        return pace * (self.iterations or _USUAL_LENGTH) + self.scores * (time.perf_counter() - began)

    def run(self, show: Callable[[str], None] | None = None) -> Curve:
        curve = self.earlier() or Curve(self.setting.title, self.label, self.seed)
        if curve.status != "running":
            return curve
        options = self.options() | {"iterations": self.iterations}
        if (place := self.place) is not None:
            options |= {"out": place, "resume": bool(curve.points), "overwrite": not curve.points}
        saved = len(curve.points)

        def watch(curve: Curve, state: neural.Progress) -> None:
            nonlocal saved
            if place is not None and len(curve.points) != saved:
                write_together(place, {"curve.csv": to_csv([curve])})
                saved = len(curve.points)
            if show is not None:
                show(f"{curve.group}, {self.label}, seed {self.seed}: iteration {state.iteration:,}")

        curve = follow(curve, self.yardstick, self.scores, watch, **options)
        if place is not None:
            write_together(place, {"curve.csv": to_csv([curve])})
        return curve


def estimate(jobs: Sequence[Job]) -> list[float]:
    """Each job's core-seconds. Seeds share one trial."""
    trials = {job.key: job for job in jobs}
    seconds = {key: job.seconds() for key, job in trials.items()}
    return [seconds[job.key] * job.share_left() for job in jobs]


def run_all(
    jobs: Sequence[Job], costs: Sequence[float], processes: int, show: Callable[[str], None]
) -> list[Curve]:
    if processes == 1:
        return [job.run(show) for job in jobs]
    curves: dict[int, Curve] = {}
    for index, curve in _in_processes(jobs, costs, processes):
        curves[index] = curve
        show(f"{len(curves)} of {len(jobs)} runs done")
    return [curves[index] for index in range(len(jobs))]


def _in_processes(jobs: Sequence[Job], costs: Sequence[float], processes: int) -> Iterator[tuple[int, Curve]]:
    """The longest jobs start first."""
    context, others = multiprocessing.get_context("spawn"), set(multiprocessing.active_children())
    with ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        order = sorted(range(len(jobs)), key=lambda index: -costs[index])
        futures = {pool.submit(_work, jobs[index], os.getpid()): index for index in order}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BaseException as fault:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            if isinstance(fault, BrokenProcessPool):
                raise SolveError(
                    "A worker process died, perhaps for lack of memory. Take fewer jobs."
                ) from None
            raise


def _work(job: Job, parent: int) -> Curve:
    def stop_if_orphaned(line: str) -> None:
        if os.getppid() != parent:
            os._exit(1)

    with threads.limit(1), quiet_libraries():
        return job.run(stop_if_orphaned)


def discard(jobs: Sequence[Job]) -> None:
    """Remove these jobs' checkpoints, and leave those of any other command."""
    for place in filter(None, (job.place for job in jobs)):
        shutil.rmtree(place, ignore_errors=True)
        with suppress(OSError):
            place.parent.rmdir()


def duration(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 120 else f"{seconds / 60:.0f} min"
