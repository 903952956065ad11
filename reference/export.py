"""A solution's fields on a lattice of states, as a `.npz` file and as a picture."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hjb.errors import InputError
from hjb.reference.errors import OutsideWarning
from hjb.reference.grid import lattice

if TYPE_CHECKING:
    from hjb.reference.solution import Solution

TIMES = 20
MOST_LINES = 16


def paths_for(out: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Where the fields and the picture go. `out` is a folder, or the name of the `.npz` file."""
    file = Path(out) if Path(out).suffix == ".npz" else Path(out) / "reference.npz"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise InputError(
            f"out: cannot make the folder {file.parent}: {fault.strerror}. "
            "Give a folder, or a name that ends in .npz."
        ) from None
    return file, file.with_suffix(".png")


def save(solution: "Solution", out: str | os.PathLike[str]) -> tuple[Path, Path]:
    file, picture = paths_for(out)
    arrays = fields(solution)
    np.savez_compressed(file, **arrays)
    _draw(solution, arrays, picture)
    return file, picture


def fields(solution: "Solution") -> dict[str, Any]:
    """`x` (*shape, dim), `t`, `value` and `value_error` (times, *shape) and `control` (times, *shape, m).

    Up to three dimensions, x is a lattice. Beyond, it is lines through the start, one along each first axis.
    """
    problem, (low, high) = solution.problem, solution.extent
    count = (401, 101, 31)[problem.dim - 1] if problem.dim <= 3 else 101
    axes = list(np.linspace(low, high, count).T)
    if problem.dim <= 3:
        x = lattice(axes).reshape(*[count] * problem.dim, problem.dim)
    else:
        x = np.tile(problem.start, (min(problem.dim, MOST_LINES), count, 1))
        for axis, line in enumerate(x):
            line[:, axis] = axes[axis]
    states, shares = x.reshape(-1, problem.dim), np.arange(TIMES) / TIMES
    if solution.steps:
        shares = np.unique(np.floor(shares * solution.steps)) / solution.steps
    arrays: dict[str, Any] = {"x": x, "t": shares * problem.horizon}
    with warnings.catch_warnings(action="ignore", category=OutsideWarning):
        for name in ("value", "control", "value_error"):
            values = np.array([getattr(solution, name)(states, t) for t in arrays["t"]])
            arrays[name] = values.reshape(len(values), *x.shape[:-1], *values.shape[2:])
    return arrays | {key: value for key, value in solution.summary().items() if value is not None}


def _draw(solution: "Solution", arrays: dict[str, Any], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(f"{solution.problem.name}: {solution}", fontsize=10, wrap=True, parse_math=False)
    (_draw_planes if solution.problem.dim in (2, 3) else _draw_lines)(figure, solution, arrays)
    figure.savefig(file, dpi=110)


def _draw_lines(figure: Any, solution: "Solution", arrays: dict[str, Any]) -> None:
    from matplotlib import colormaps

    whole, times = solution.problem.dim == 1, arrays["t"]
    x = (arrays["x"] if whole else arrays["x"][0])[:, 0]
    left, right = figure.subplots(1, 2)
    for n in np.unique(np.linspace(0, len(times) - 1, 5).round().astype(int)):
        at, colour = (
            (n,) if whole else (n, 0),
            colormaps["viridis"](0.9 * times[n] / solution.problem.horizon),
        )
        left.plot(x, arrays["value"][at], color=colour, label=f"t = {times[n]:.3g}")
        right.plot(x, arrays["control"][at][:, 0], color=colour)
    for axes, name in ((left, "V"), (right, "u*" if solution.problem.noise_dim == 1 else "u*[0]")):
        axes.axvline(solution.problem.start[0], color="0.6", linestyle=":", label="start")
        axes.set(xlabel="x" if whole else "x[0], the others at the start", ylabel=name)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center", frameon=False)


def _draw_planes(figure: Any, solution: "Solution", arrays: dict[str, Any]) -> None:
    problem, x, times = solution.problem, arrays["x"], arrays["t"]
    cut: tuple[Any, ...] = (slice(None), slice(None))
    if problem.dim == 3:
        cut += (int(np.abs(x[0, 0, :, 2] - problem.start[2]).argmin()),)
    x, sparse = x[cut], (slice(1, None, len(x) // 14),) * 2
    shown = np.linspace(0, len(times) - 1, 3).round().astype(int)
    for axes, n in zip(figure.subplots(1, 3, sharex=True, sharey=True), shown, strict=True):
        value, control = arrays["value"][n][cut], arrays["control"][n][cut][sparse]
        colours = axes.pcolormesh(x[..., 0], x[..., 1], value, shading="nearest", cmap="viridis")
        figure.colorbar(colours, ax=axes, label="V", location="bottom", aspect=30)
        states = x[sparse].reshape(-1, problem.dim)
        push = problem.diffusion.times(states, times[n], control.reshape(len(states), -1))[:, :2]
        if np.nan_to_num(push).any():
            axes.quiver(*states.T[:2], *push.T, color="white", angles="xy", width=0.005)
        axes.plot(*problem.start[:2], "r+", markersize=10)
        plane = f", x[2] = {x[0, 0, 2]:.3g}" if problem.dim == 3 else ""
        axes.set(
            xlabel="x[0]",
            ylabel="x[1]" if n == shown[0] else "",
            title=f"V and σu* at t = {times[n]:.3g}{plane}",
        )
