"""Charts and the forest plot, as SVG from matplotlib."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from deltaproof.progress import printable
from deltaproof.report.model import Panel
from deltaproof.study.judging import Finding
from deltaproof.train.methods import METHODS

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"dpo": "#0072b2", "rloo": "#d55e00", "grpo": "#009e73"}
COLOURS |= {"grpo rloo": "#cc79a7", "dpo rloo": "#e69f00", "dpo grpo": "#56b4e9"}
MARKERS = dict(zip(COLOURS, "os^Dvp", strict=True))
# The last four are from Paul Tol's muted palette. Nine and seven are coprime, so no two methods look the same.
OTHER_COLOURS = "#cc79a7", "#e69f00", "#56b4e9", "#1d2430", "#8a94a3", "#882255", "#999933", "#332288", "#ddcc77"
OTHER_MARKERS = "DvPX*<>"
INK, ZONE = "#1d2430", "#dfe6ee"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "deltaproof",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a3",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
ROW = 0.375
"""The height of one row of the forest plot, in inches: 36 CSS pixels."""


def panel(data: Panel) -> str:
    with matplotlib.rc_context(STYLE):
        legend = 0.17 * math.ceil(len(data.lines) / 2)
        figure = Figure(figsize=(4.6, 2.9 + legend))
        axes = figure.add_subplot()
        for line in data.lines:
            y, low, high = (np.array(values, dtype=float) for values in (line.y, line.low, line.high))
            (colour, marker), label = _look(" ".join(sorted(set(line.methods)))), printable(line.label)
            if data.scatter:
                fill = colour if line.style == "solid" else "none"
                axes.plot(line.x, y, marker, color=colour, mfc=fill, ms=6, label=label)
                axes.vlines(line.x, low, high, color=colour, lw=1)
                continue
            marks: Any = {"marker": marker, "ms": 3.5, "markevery": math.ceil(len(y) / 16) or 1}
            level = data.log_x and line.style != "solid"
            axes.plot(line.x, y, color=colour, ls=line.style, lw=1.4, label=label, **({} if level else marks))
            axes.fill_between(line.x, low, high, color=colour, alpha=0.15, lw=0)
        axes.set(xlabel=data.x_label, ylabel=data.y_label)
        axes.set_title(printable(data.title), y=1, fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=not data.scatter))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        if data.log_x:
            axes.set_xscale("log")
            axes.set_xticks(data.lines[0].x, [f"{k:g}" for k in data.lines[0].x])
            axes.minorticks_off()
        # By hand, since a layout engine measures every text.
        ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
        left, height = 0.06 + 0.019 * max(5, *map(len, ticks)), figure.get_figheight()
        axes.set_position((left, (0.55 + legend) / height, 0.97 - left, 2.05 / height))
        figure.legend(loc="lower center", ncols=2, borderaxespad=0)
        return _svg(figure)


def _look(key: str) -> tuple[str, str]:
    """The colour and the marker of a method, a pair of methods, or a place in the palette."""
    key = list(COLOURS)[int(key) % len(COLOURS)] if key.isdigit() else key
    if key in COLOURS:
        return COLOURS[key], MARKERS[key]
    place = [*METHODS, key].index(key)
    return OTHER_COLOURS[place % len(OTHER_COLOURS)], OTHER_MARKERS[place % len(OTHER_MARKERS)]


def forest(parts: Sequence[Finding]) -> str:
    """One row of height ROW for each part, each on a scale of its own: claims are in different units."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(3.4, ROW * len(parts)))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(len(parts) - 0.5, -0.5))
        axes.set_axis_off()
        places = np.array([_places(part) for part in parts])
        start, end, low, high, estimate, paper = places.T
        rows = np.arange(len(parts))
        for row in range(len(parts)):
            axes.add_artist(Rectangle((start[row], row - 0.3), end[row] - start[row], 0.6, color=ZONE, lw=0, zorder=0))
        for bound in (start, end):
            shown = (bound > 0) & (bound < 1)
            axes.vlines(bound[shown], rows[shown] - 0.3, rows[shown] + 0.3, color="#5b6676", lw=0.8)
        axes.hlines(rows, low, high, color=INK, lw=1.6)
        axes.plot(paper, rows, "D", mfc="white", mec="#a2461b", ms=6, mew=1.2)
        axes.plot(estimate, rows, "o", color=INK, ms=4.5)
        return _svg(figure)


def _places(part: Finding) -> list[float]:
    """Where the rule's range, the interval, the estimate and the paper's value fall, from 0 to 1."""
    values = np.array([*part.range, part.low, part.high, part.estimate, part.paper], dtype=float)
    if part.is_ratio:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.log(values)
    known = values[np.isfinite(values)]
    span = np.ptp(known) or 1
    places = 0.1 + 0.8 * (values - known.min()) / span
    return [np.nan_to_num(places[0], nan=0), np.nan_to_num(places[1], nan=1), *places[2:]]


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()
