"""The control beside u*: curves in one dimension, maps in two, and slices and marginals beyond."""

from contextlib import suppress

import numpy as np
import torch

from hjb.neural import Control
from hjb.validation.checks import Sample
from hjb.validation.control.candidate import ControlFault
from hjb.validation.control.trial import Trial
from hjb.validation.panels import BASELINE, OURS, TRUTH, Panel, Series, Shading, histogram, span
from hjb.validation.truth import Field

_COORDINATES = 3
_POINTS = 81


def pictures(trial: Trial, control: Control, field: Field | None, samples: dict[str, Sample]) -> list[Panel]:
    """`samples` holds paths under "u = 0", and under "u" and "u*" where there are such."""
    guide = samples.get("u*") or samples["u"]
    coordinates = _telling_coordinates(trial, samples["u = 0"], guide)
    panels = [_paths(trial, samples, coordinates[0])]
    marginals = [_marginal(samples, index) for index in coordinates]
    if trial.problem.dim == 2:
        first, *others = marginals  # in rows of three, each component's maps then stand side by side
        return [*panels, _plane(samples), first, *_maps(trial, control, field, guide), *others]
    if trial.problem.dim == 1:
        panels += [_slice(trial, control, field, guide, 0, share) for share in (0.1, 0.5, 0.8, 0.97)]
    else:
        panels += [_slice(trial, control, field, guide, index, 0.75) for index in coordinates]
    return panels + marginals


def _telling_coordinates(trial: Trial, free: Sample, guide: Sample) -> list[int]:
    """From the coordinate that control changes most to the one that it changes least."""
    levels = [0.1, 0.5, 0.9]
    before, after = (np.quantile(np.nan_to_num(sample["final"]), levels, axis=0) for sample in (free, guide))
    with np.errstate(all="ignore"):
        order = np.argsort(
            -np.nan_to_num(np.abs(after - before).sum(0) / (before[2] - before[0])), kind="stable"
        )
    return order[np.unique(np.linspace(0, trial.problem.dim - 1, _COORDINATES).astype(int))].tolist()


_COLOURS = {"u = 0": BASELINE, "u*": TRUTH, "u": OURS}


def _paths(trial: Trial, samples: dict[str, Sample], index: int) -> Panel:
    times = trial.frames * (trial.problem.horizon / trial.steps)
    series = [
        Series(name, times, samples[name]["shown"][0, :, :, index].T, "paths", _COLOURS[name])
        for name in ("u = 0", "u")
        if name in samples
    ]
    return Panel("Paths with and without control", "t", f"x[{index}]", series)


def _plane(samples: dict[str, Sample]) -> Panel:
    series = []
    for name in filter(samples.__contains__, ("u = 0", "u")):
        x, y = samples[name]["shown"][0, :, :10].T
        series.append(Series(name, x, y, "paths", _COLOURS[name]))
    return Panel("Paths in the plane", "x[0]", "x[1]", series)


def _marginal(samples: dict[str, Sample], index: int) -> Panel:
    finals = {name: samples[name]["final"][:, index] for name in _COLOURS if name in samples}
    edges = span(np.concatenate([values[:2048] for values in finals.values()]), 51)
    series = [histogram(name, values, edges, _COLOURS[name]) for name, values in finals.items()]
    return Panel("Where the paths end", f"x[{index}] at T", "density", series)


def _moment(trial: Trial, guide: Sample, share: float) -> tuple[float, np.ndarray]:
    """A step's time near `share` of the horizon, and the states (n, dim) that paths visit around then."""
    frame = min(int(share * (len(trial.frames) - 1)), len(trial.frames) - 2)
    near = guide["shown"][:, max(0, frame - 10) : frame + 11]
    return float(trial.times[trial.frames[frame]]), near.reshape(-1, trial.problem.dim)


def _both(control: Control, field: Field | None, x: np.ndarray, t: float) -> dict[str, np.ndarray]:
    """u*, where the reference vouches for it, and u."""
    states, values = torch.tensor(x), {}
    if field is not None:
        values["u*"] = torch.where(
            field.covers(states, t)[:, None], field.control(states, t), torch.nan
        ).numpy()
    with suppress(ControlFault):  # no path went here, so the control need not answer
        values["u"] = control(states, t).numpy()
    return values


def _slice(
    trial: Trial, control: Control, field: Field | None, guide: Sample, index: int, share: float
) -> Panel:
    t, states = _moment(trial, guide, share)
    x = np.tile(states[len(states) // 2], (_POINTS, 1))
    x[:, index] = span(states[:, index], _POINTS)
    values = _both(control, field, x, t)
    # The component of u that pushes this coordinate hardest.
    part = int(np.abs(trial.problem.diffusion(x[:1], t)[0, index]).argmax())
    series = [
        Series(
            name,
            x[:, index],
            u[:, part],
            "line" if name == "u*" or field is None else "dashed",
            _COLOURS[name],
        )
        for name, u in values.items()
    ]
    through = "" if trial.problem.dim == 1 else ", through one path's state"
    return Panel(f"The control at t = {t:.3g}{through}", f"x[{index}]", f"u[{part}]", series)


def _maps(trial: Trial, control: Control, field: Field | None, guide: Sample) -> list[Panel]:
    t, states = _moment(trial, guide, 0.6)
    everywhere = guide["shown"].reshape(-1, 2)
    first, second = span(everywhere[:, 0], 48), span(everywhere[:, 1], 48)
    values = _both(control, field, np.stack(np.meshgrid(first, second), -1).reshape(-1, 2), t)
    if len(values) == 2:
        values["(u − u*)"] = values["u"] - values["u*"]
    some = states[:: max(1, len(states) // 60)]
    visited = Series("", some[:, 0], some[:, 1], "specks", 5)
    panels = []
    for part in range(min(2, trial.problem.noise_dim)):
        sizes = np.abs(np.concatenate([[0.0], *(u[:, part] for u in list(values.values())[:1])]))
        reach = float(np.quantile(sizes[np.isfinite(sizes)], 0.95)) or 1.0
        for name, u in values.items():
            shading = Shading(first, second, u[:, part].reshape(len(second), -1), reach)
            panels.append(
                Panel(
                    f"{name}[{part}] at t = {t:.3g}, with states visited",
                    "x[0]",
                    "x[1]",
                    [visited],
                    shading=shading,
                )
            )
    return panels
