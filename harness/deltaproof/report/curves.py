"""From the runs' series to the lines of a chart."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from deltaproof.measure.records import Array
from deltaproof.report.model import Chart, Line, Panel, Report
from deltaproof.study.exhibits import Cell, Series
from deltaproof.study.group import finite

LOGGED = {
    "training_reward": "reward of each step's samples",
    "training_kl": "KL from base per token, as logged",
    "training_margin": "margin of chosen over rejected",
}
CAPTION = (
    "Each point is the median over a tenth of the run. With dropout on, the logged KL holds dropout's noise too. "
    "The table of runs has the KL without it."
)


def lines(report: Report, measure: str, wanted: Callable[[Cell], bool]) -> list[Line]:
    """One line for each cell, or pair of cells, that has this measure."""
    found: dict[tuple[Cell, ...], list[Series]] = defaultdict(list)
    for series in report.series:
        cells = (series.cell, series.versus) if series.versus else (series.cell,)
        if series.measure == measure and all(map(wanted, cells)):
            found[cells].append(series)
    return sorted((_line(cells, seeds) for cells, seeds in found.items()), key=lambda line: line.label)


def _line(cells: tuple[Cell, ...], seeds: Sequence[Series]) -> Line:
    length = min(len(series.x) for series in seeds)
    values = np.array([series.y[:length] for series in seeds], dtype=float)
    x = np.array(seeds[0].x[:length])
    if seeds[0].measure in LOGGED:
        x, values = _by_tenths(x), _by_tenths(values)
    return over_seeds(cells, x.tolist(), values)


def _by_tenths(log: Array) -> Array:
    """One step's batch is so small that its noise hides the trend, and under dropout its KL can be in the thousands."""
    return np.stack([np.median(part, -1) for part in np.array_split(log, min(10, log.shape[-1]), axis=-1)], axis=-1)


def over_seeds(cells: Sequence[Cell], x: Sequence[float], values: Array, detail: str = "") -> Line:
    """`values` has a row for each seed. `detail` follows the cells' names in the label."""
    y, low, high = (list(map(finite, curve)) for curve in (values.mean(0), values.min(0), values.max(0)))
    return Line(
        label="–".join(map(str, cells)) + detail + ", one seed" * (len(values) == 1),
        methods=tuple(cell.method for cell in cells),
        x=list(x),
        y=y,
        low=low,
        high=high,
        style="dashed" if any(cell.control for cell in cells) else "solid",
    )


def training_charts(report: Report) -> list[Chart]:
    """The logs of each model, task and length, for the runs that are no control."""
    charts = []
    for setting in dict.fromkeys((run.model, run.task, run.steps) for run in report.runs if not run.control):

        def wanted(cell: Cell, setting: tuple[str, str, int] = setting) -> bool:
            return (cell.model, cell.task, cell.steps) == setting and not cell.control

        panels = [
            Panel(title=title, x_label="step", y_label="", lines=found)
            for measure, title in LOGGED.items()
            if (found := lines(report, measure, wanted))
        ]
        charts.append(Chart(title="Training: {}, {}, {} steps".format(*setting), caption=CAPTION, panels=panels))
    return charts
