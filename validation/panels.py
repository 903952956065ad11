"""Plots as plain data. Matplotlib is not loaded until a page or a picture is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True, eq=False)
class Series:
    """`y` against `x`. For `paths`, each row of `y` is a line. `band` is a lower and an upper curve."""

    label: str
    x: Numbers
    y: Numbers
    style: Literal["line", "dashed", "dots", "specks", "marked", "paths", "steps"] = "line"
    colour: int | None = None
    band: tuple[Numbers, Numbers] | None = None


@dataclass(frozen=True, eq=False)
class Shading:
    """A field on a grid: `values[j, i]` stands at (x[i], y[j]). Its colours span ±`reach`."""

    x: np.ndarray
    y: np.ndarray
    values: np.ndarray
    reach: float


@dataclass(frozen=True, eq=False)
class Panel:
    """One pair of axes. `log` names the logarithmic ones, as in "xy". `limit` draws a level line."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series] = ()
    log: str = ""
    limit: float | None = None
    shading: Shading | None = None


OURS, TRUTH, BASELINE = 0, 1, -1
"""The colours of the control under test, of the reference, and of u = 0."""


def histogram(label: str, samples: np.ndarray, edges: np.ndarray, colour: int | None = None) -> Series:
    """The density of `samples`, of which those outside `edges` still count in the total."""
    counts = np.histogram(samples[np.isfinite(samples)], edges)[0]
    return Series(
        label, (edges[1:] + edges[:-1]) / 2, counts / (len(samples) * np.diff(edges)), "steps", colour
    )


def span(samples: np.ndarray, count: int, margin: float = 0.1) -> np.ndarray:
    """`count` even points over nearly all of the finite samples."""
    finite = samples[np.isfinite(samples)]
    low, high = np.quantile(finite, [0.002, 0.998]) if finite.size else (0.0, 0.0)
    pad = margin * (high - low) if high - low > 1e-12 * abs(high) else max(1e-6 * abs(high), 0.5)
    return np.linspace(low - pad, high + pad, count)
