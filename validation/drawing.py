"""Draws panels with matplotlib, without pyplot: a user's backend and open figures are left alone."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from hjb.validation.panels import Panel, Series

# Okabe and Ito's colours, which the colour-blind can tell apart. The last is the grey of u = 0.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#111111", "#56B4E9", "#7B3294", "#8C510A")
_GREY = "#8A8F98"
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.04,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.framealpha": 0.75,
    "legend.edgecolor": "none",
    "svg.fonttype": "none",
    "svg.hashsalt": "hjb",
    "text.parse_math": False,  # a name with a dollar sign stays text
}
_LOOKS: dict[str, dict[str, Any]] = {
    "line": {},
    "dashed": {"linestyle": "--"},
    "dots": {"linestyle": "none", "marker": "o", "markersize": 4},
    "specks": {"linestyle": "none", "marker": ".", "markersize": 2},
    "marked": {"marker": "o", "markersize": 4},
    "paths": {"linewidth": 0.6, "alpha": 0.55},
    "steps": {"drawstyle": "steps-mid"},
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph|Creating legend")
        yield


def svg_address(panel: Panel) -> str:
    """The panel as a `data:` address, for a page that works offline."""
    with _styled():
        figure = Figure(figsize=(4.2, 3.0))
        _draw(figure.add_axes((0.19, 0.155, 0.77, 0.73)), panel)
        text = io.BytesIO()
        figure.savefig(text, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(text.getvalue()).decode()


def png(panels: Sequence[Panel], title: str) -> bytes:
    """The panels in rows of at most three, under a title."""
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    with _styled():
        figure = Figure(figsize=(5.0 * columns, 3.7 * rows + 0.3), layout="constrained")
        figure.suptitle(title, fontsize=11)
        for index, panel in enumerate(panels):
            _draw(figure.add_subplot(rows, columns, index + 1), panel)
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


def _draw(axes: Axes, panel: Panel) -> None:
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    if (shading := panel.shading) is not None:
        box = shading.x[0], shading.x[-1], shading.y[0], shading.y[-1]
        colours = {"cmap": "RdBu_r", "vmin": -shading.reach, "vmax": shading.reach}
        image = axes.imshow(shading.values, origin="lower", extent=box, aspect="auto", **colours)  # type: ignore[arg-type]
        axes.figure.colorbar(image, ax=axes, pad=0.02)
        axes.autoscale(False)
    lines = [_plot(axes, series, index, "y" in panel.log) for index, series in enumerate(panel.series)]
    labels = [series.label for series in panel.series]
    if panel.limit is not None:
        lines.append(axes.axhline(panel.limit, color="#111111", linewidth=0.9, linestyle=":"))
        labels.append("tolerance")
    for name, axis, bounds in (("x", axes.xaxis, "intervalx"), ("y", axes.yaxis, "intervaly")):
        low, high = getattr(axes.dataLim, bounds)
        if name not in panel.log or not 0 < high < math.inf:
            axis.set_major_locator(MaxNLocator(5))
            if 0 < high - low < 1e-10 * abs(high):  # a constant, but for rounding
                axes.set(**{f"{name}lim": (high - 0.1 * abs(high), high + 0.1 * abs(high))})
            continue
        axes.set(**{f"{name}scale": "log"})
        narrow = high < 200 * low
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=9))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
        axes.minorticks_off()
    if named := [(line, label) for line, label in zip(lines, labels, strict=True) if label]:
        # Handed over with their lines, even labels that begin with an underscore are shown.
        handles, labels = zip(*named, strict=True)
        axes.legend(handles, [label if len(label) < 32 else textwrap.fill(label, 22) for label in labels])


def _plot(axes: Axes, series: Series, index: int, positive: bool) -> Any:
    def drawable(numbers: Any) -> np.ndarray:
        values = np.asarray(numbers, float)
        return np.where((np.abs(values) < 1e100) & ((values > 0) | (not positive)), values, np.nan).T

    number = index if series.colour is None else series.colour
    colour = _GREY if number < 0 else _COLOURS[number % len(_COLOURS)]
    x = np.asarray(series.x, float).T
    if series.band is not None:
        low, high = map(drawable, series.band)
        axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
    return axes.plot(x, drawable(series.y), color=colour, **_LOOKS[series.style])[0]
