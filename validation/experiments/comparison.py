"""`compare`: losses side by side, each with the same budget and a rate of its own."""

import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hjb import neural
from hjb.errors import InputError, positive_number, suggest, whole_number
from hjb.neural.losses import as_loss
from hjb.plain import plain
from hjb.problem import Problem, check_problem
from hjb.validation.control.trial import Trial
from hjb.validation.experiments.curves import Curve, by_label, follow, panel, to_csv
from hjb.validation.experiments.jobs import duration
from hjb.validation.experiments.paper import FIVE
from hjb.validation.experiments.yardstick import Yardstick
from hjb.validation.files import Folder, save_beside, table

_log = logging.getLogger("hjb.validation")
_SECONDS = 4.0
_RATE_STEP = 3.0
_MOST_PILOTS = 7
_PATHS = 256
_SCORES = 14


@dataclass(frozen=True)
class Comparison:
    """The runs of each loss.

    Attributes:
        measure: `L² error`, or without a reference `cost J(u)`.
        budget: The `seconds` or `iterations` of each run, or both.
        pilots: For each loss, the measure that each rate reached in its pilot run.
        refused: Why a loss could not be trained on this problem.
    """

    problem: str
    measure: str
    budget: dict[str, float]
    curves: tuple[Curve, ...] = field(repr=False)
    optimizers: dict[str, str] = field(repr=False)
    pilots: dict[str, dict[float, float]] = field(repr=False)
    refused: dict[str, str]

    def rows(self) -> list[dict[str, Any]]:
        """For each loss, best first: the final measure over seeds. A diverged run counts as infinite."""
        rows = []
        for label, runs in by_label(self.curves).items():
            errors, ends = [float(run.late(0)[-1]) for run in runs], [run.points[-1] for run in runs]
            rows.append(
                {"loss": label, "optimizer": self.optimizers[label], "rate": runs[0].rate}
                | {"median": float(np.median(errors)), "best": min(errors), "worst": max(errors)}
                | {"standard_error": float(np.median([end.standard_error for end in ends]))}
                | {"seconds": float(np.median([end.seconds for end in ends]))}
                | {"paths": int(np.median([end.paths for end in ends]))}
                | {"runs": len(runs), "diverged": sum(run.status == "diverged" for run in runs)}
            )
        return sorted(rows, key=lambda row: row["median"])

    def to_dict(self) -> dict[str, Any]:
        head = {name: getattr(self, name) for name in ("problem", "measure", "budget", "pilots", "refused")}
        return plain(head | {"baseline": self.curves[0].baseline, "losses": self.rows()})

    def to_png(self) -> bytes:
        from hjb.validation.drawing import png

        colours = {label: index for index, label in enumerate(by_label(self.curves))}
        sides = [panel(f"Against {x}", self.curves, x, self.measure, colours) for x in ("seconds", "paths")]
        return png(sides, f"{self.problem}: the median over seeds, in a band from the best to the worst")

    def save(self, folder: Folder) -> list[Path]:
        """Write `comparison.png`, `.csv` and `.json`, or `comparison-2.png` and so on if those exist."""
        data = json.dumps(self.to_dict(), indent=1, ensure_ascii=False)
        return save_beside(
            folder, "comparison", {".png": self.to_png(), ".csv": to_csv(self.curves), ".json": data}
        )

    def __str__(self) -> str:
        budget = " or ".join(
            f"{value:g} {name[:-1] if value == 1 else name}" for name, value in self.budget.items()
        )
        head = (
            f"{self.problem}: held-out {self.measure} after {budget}. "
            f"u = 0 has {self.curves[0].baseline:.4g}."
        )
        refusals = [f"{label} was not run: {reason}" for label, reason in self.refused.items()]
        return "\n".join([head, table(self.rows()), *refusals])


def compare(
    problem: Problem,
    losses: Sequence[Any] | Mapping[str, Any] = FIVE,
    *,
    seeds: int = 3,
    seed: int = 0,
    seconds: float | None = None,
    iterations: int | None = None,
    rates: Mapping[str, float] | None = None,
    network: Callable[[], torch.nn.Module] | None = None,
    optimizer: str | None = None,
    batch: int | None = None,
    steps: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> Comparison:
    """Train with each loss on the CPU, and score all runs by one held-out measure.

    Args:
        losses: Names, functions of `neural.Paths` or `neural.Loss` objects; or those by the label to show.
        seeds: How many runs of each loss, from `seed` on.
        seconds, iterations: The budget of each run. By default 4 seconds. Iterations make the result
            repeatable.
        rates: Learning rates by label. Any other loss gets the best rate of three to seven pilot runs, a
            factor of 3 apart, each with half the budget and another seed.
        network: Makes a new module of your own for each run, in place of the built-in network.
        optimizer: One for all. By default Gauss–Newton where the loss and the network allow it, and else
            Adam.
    """
    check_problem(problem)
    show, labelled = progress or (lambda line: None), _labelled(losses)
    seed = whole_number("seed", seed, 0, 2**62)
    chosen = range(seed, seed + whole_number("seeds", seeds, 1, 1000))
    budget: dict[str, Any] = (
        {} if iterations is None else {"iterations": whole_number("iterations", iterations, 1, 10**9)}
    )
    if seconds is not None or not budget:
        budget["seconds"] = positive_number("seconds", _SECONDS if seconds is None else seconds)
    for label in rates or {}:
        if label not in labelled:
            raise InputError(f"rates: {label!r} is not among the losses. {suggest(str(label), labelled)}")
    given = {label: positive_number(f"rates: {label}", rate) for label, rate in (rates or {}).items()}
    if isinstance(network, torch.nn.Module) or not (network is None or callable(network)):
        raise InputError("network must make a new module for each run, as in network=lambda: MyNetwork(dim).")

    def options(label: str, seed: int) -> dict[str, Any]:
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            control = network and network()
        return {"loss": labelled[label], "control": control, "optimizer": optimizer, "batch": batch}

    steps, pilot_seed = neural.steps_for(problem, None, steps), seed + 2**40
    defaults, refused = {}, {}
    for label in labelled:
        try:  # this also loads the kernels, off any run's clock
            trial = neural.train(
                problem, steps=steps, iterations=2, device="cpu", **options(label, pilot_seed)
            )
            defaults[label] = trial.settings
        except InputError as fault:
            refused[label] = str(fault)
    if not defaults:
        raise InputError(next(iter(refused.values())))
    if "seconds" in budget:
        total = budget["seconds"] * (len(chosen) * len(defaults) + 2 * len(defaults.keys() - given.keys()))
        _log.info(f"Training takes about {duration(total)}, and scoring some more.")
    show("computing the reference")
    yardstick = Yardstick(Trial(problem, steps, seed), _PATHS)
    half = {
        name: math.ceil(value / 2) if name == "iterations" else value / 2 for name, value in budget.items()
    }

    def pilot(label: str, rate: float) -> float:
        show(f"{label}: trying a rate of {rate:.3g}")
        settings: Any = options(label, pilot_seed) | half | {"lr": rate, "seed": pilot_seed}
        run = neural.train(problem, steps=steps, device="cpu", **settings)
        return math.inf if run.status == "diverged" else yardstick(run.control, 1)[0]

    curves, pilots = [], {}
    for label, default in defaults.items():
        if label not in given:
            tried = pilots[label] = search_rates(partial(pilot, label), default.lr)
            given[label] = min(tried, key=tried.__getitem__)
        for each in chosen:
            show(f"{label}: seed {each}")
            settings: Any = options(label, each) | budget | {"lr": given[label]}
            curves.append(follow(Curve(problem.name, label, each), yardstick, _SCORES, **settings))
    optimizers = {label: default.optimizer for label, default in defaults.items()}
    return Comparison(problem.name, yardstick.name, budget, tuple(curves), optimizers, pilots, refused)


def search_rates(error_at: Callable[[float], float], first: float) -> dict[float, float]:
    """Errors by rate: at `first` and its two neighbours, and further out while the best lies at an end."""
    errors = {power: error_at(first * _RATE_STEP**power) for power in (0, -1, 1)}
    while len(errors) < _MOST_PILOTS:
        best = min(errors, key=lambda power: (errors[power], power))
        if min(errors) < best < max(errors):
            break
        further = best + (1 if best > 0 else -1)
        errors[further] = error_at(first * _RATE_STEP**further)
    return {first * _RATE_STEP**power: error for power, error in errors.items()}


def _labelled(losses: Sequence[Any] | Mapping[str, Any]) -> dict[str, neural.Loss]:
    def label(loss: Any) -> str:
        function = getattr(loss, "function", loss)
        return loss if isinstance(loss, str) else getattr(function, "__name__", type(function).__name__)

    if isinstance(losses, str) or not isinstance(losses, Sequence | Mapping) or not losses:
        raise InputError(f"losses must be a list such as {list(FIVE[:2])}, but is {losses!r}.")
    named = losses if isinstance(losses, Mapping) else {label(loss): loss for loss in losses}
    if len(named) < len(losses):
        raise InputError(
            "losses: two have the same name. Give each once, or give a dict with a label for each."
        )
    return {str(name): as_loss(loss) for name, loss in named.items()}
