"""A training run's held-out error as it goes, as data: in memory, in CSV, and in a plot."""

import csv
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hjb import neural
from hjb.errors import InputError
from hjb.validation.experiments.yardstick import Yardstick
from hjb.validation.files import Folder, as_csv
from hjb.validation.panels import BASELINE, Panel, Series


class Point(NamedTuple):
    """The held-out `error` after an iteration. `seconds` leaves the scoring out."""

    iteration: int
    seconds: float
    paths: int
    error: float
    standard_error: float


@dataclass(frozen=True)
class Curve:
    """One run.

    Attributes:
        group: The panel that it belongs to.
        status: The run's, or `running` while it is under way.
        rejected: How many of its steps training took back.
        baseline: The error of u = 0.
    """

    group: str
    label: str
    seed: int
    status: str = "running"
    rate: float = math.nan
    rejected: int = 0
    baseline: float = math.nan
    points: tuple[Point, ...] = ()

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(point, name) for point in self.points], float)

    def late(self, share: float) -> np.ndarray:
        """The errors in the last `share` of the iterations. A diverged run's are infinite."""
        if self.status == "diverged":
            return np.array([math.inf])
        iterations = self.column("iteration")
        return self.column("error")[iterations >= (1 - share) * iterations[-1]]


_HEAD = {entry.name: entry.type for entry in fields(Curve) if entry.name != "points"}
_KINDS: dict[str, Any] = _HEAD | Point.__annotations__


def follow(
    curve: Curve,
    yardstick: Yardstick,
    scores: int,
    watch: Callable[[Curve, neural.Progress], None] | None = None,
    **options: Any,
) -> Curve:
    """Train with `options`, and add about `scores` points to `curve`: densely at first, and then evenly."""
    curve = replace(curve, baseline=yardstick.baseline)

    def scored(state: Any, control: neural.Control) -> Curve:
        earlier = [point for point in curve.points if point.iteration < state.iteration]
        point = Point(state.iteration, state.seconds, state.paths, *yardstick(control))
        return replace(curve, points=(*earlier, point))

    def callback(state: neural.Progress) -> None:
        nonlocal curve
        last = curve.points[-1].iteration if curve.points else 0
        planned = options.get("iterations") or math.inf
        if options.get("seconds"):
            planned = min(planned, state.iteration * options["seconds"] / state.seconds)
        if state.iteration - last >= min(1.5 * planned / scores, 12 * last / scores):
            curve = scored(state, state.control)
        if watch is not None:
            watch(curve, state)

    trial = yardstick.trial
    run = neural.train(
        trial.problem, steps=trial.steps, seed=curve.seed, callback=callback, device="cpu", **options
    )
    if len(run.history):
        curve = scored(run.history[-1], run.control)
    else:
        curve = replace(curve, points=(Point(0, run.seconds, 0, *yardstick(run.control)),))
    return replace(
        curve, status=run.status, rate=run.settings.lr, rejected=int(run.history["rejected"].sum())
    )


def to_csv(curves: Iterable[Curve]) -> str:
    rows = (asdict(replace(curve, points=())) | point._asdict() for curve in curves for point in curve.points)
    return as_csv(rows, _KINDS)


def from_csv(path: Folder) -> list[Curve]:
    heads: dict[tuple[Any, ...], Curve] = {}
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            for line in csv.DictReader(file):
                row = {name: kind(line[name]) for name, kind in _KINDS.items()}
                key = row["group"], row["label"], row["seed"]
                curve = heads.get(key) or Curve(**{name: row[name] for name in _HEAD})
                point = Point(*(row[name] for name in Point._fields))
                heads[key] = replace(curve, points=(*curve.points, point))
    except OSError as fault:
        raise InputError(f"from: cannot read {path}: {fault.strerror}. Check the path.") from None
    except (KeyError, ValueError, TypeError, csv.Error):
        raise InputError(
            f"from: {path} is not a table of runs. Give a CSV that hjb reproduce wrote."
        ) from None
    return list(heads.values())


def by_label(curves: Iterable[Curve]) -> dict[str, list[Curve]]:
    groups: dict[str, list[Curve]] = {}
    for curve in curves:
        groups.setdefault(curve.label, []).append(curve)
    return groups


def panel(title: str, curves: Sequence[Curve], against: str, measure: str, colours: dict[str, int]) -> Panel:
    """Each label's median over seeds, in a band from its best run to its worst."""
    series, baseline = [], curves[0].baseline
    for label, runs in by_label(curves).items():
        x = np.unique(np.concatenate([run.column(against) for run in runs]))
        errors = np.array([np.interp(x, run.column(against), run.column("error")) for run in runs])
        for row, run in zip(errors, runs, strict=True):
            row[np.isnan(row) | ((x > run.column(against)[-1]) & (run.status == "diverged"))] = math.inf
        # A run that blows up must not flatten all the others.
        ceiling = baseline + 30 * abs(baseline) + 1e-3
        median, best, worst = np.minimum([np.median(errors, 0), errors.min(0), errors.max(0)], ceiling)
        median[np.isinf(np.median(errors, 0))] = np.nan
        lost = sum(run.status == "diverged" for run in runs)
        name = f"{label} ({lost} of {len(runs)} diverged)" if lost else label
        series.append(Series(name, x, median, "line", colours[label], (best, worst)))
    ends = np.concatenate([curve.column(against) for curve in curves])
    series.append(Series("u = 0", [ends.min(), ends.max()], [baseline] * 2, "dashed", BASELINE))
    positive = all((curve.column("error") > 0).all() for curve in curves)
    return Panel(title, against, measure, series, "xy" if positive else "x")
