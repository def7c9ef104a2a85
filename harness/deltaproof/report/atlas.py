"""The atlas: each method's rank, rank-1 recovery and feature overlap, against how far it moved and what it gained."""

from collections import defaultdict

import numpy as np

from deltaproof.measure.records import Array
from deltaproof.report.curves import over_seeds
from deltaproof.report.model import Chart, Panel, Report, Table
from deltaproof.report.words import number
from deltaproof.study.exhibits import Cell
from deltaproof.study.group import finite

MEASURES = {"attn_rank": "attention rank", "rank1_recovery": "recovery at k=1", "jaccard": "Jaccard with base"}
AXES = {"kl": "KL from base", "reward": "reward"}
NOTE = (
    "Means over seeds; a bar runs from the lowest seed to the highest. Only runs of one length are comparable, and "
    "each task has its own reward. These recoveries have fewer completions than the claims', and are left out where "
    "the gain is unclear."
)


def places(report: Report) -> dict[Cell, dict[str, Array]]:
    """For each cell that a claim has put in the atlas, each measure by seed."""
    curves = {(its.cell, its.seed, its.measure): its.y for its in report.series if not its.versus}
    rows = defaultdict(list)
    for run in report.runs:
        cell = Cell(**run.model_dump(include=set(Cell.model_fields)))
        if (cell, run.seed, "rank1_recovery") in curves:
            measured = (np.array(curves[cell, run.seed, name], dtype=float).mean() for name in MEASURES)
            rows[cell].append([*measured, run.kl, run.reward])
    ordered = sorted(rows, key=lambda cell: (cell.model.lower(), cell.steps, cell.task, str(cell).lower()))
    return {cell: dict(zip([*MEASURES, *AXES], np.array(rows[cell]).T, strict=True)) for cell in ordered}


def table(report: Report) -> Table:
    rows = [
        [cell.model, str(cell.steps), cell.task, str(cell), str(len(its["kl"]))]
        + [number(finite(x.mean())) for x in its.values()]
        for cell, its in places(report).items()
    ]
    header = ["model", "steps", "task", "method", "seeds", *MEASURES.values(), *AXES.values()]
    return Table(title="Atlas", header=header, rows=rows, note=NOTE)


def charts(report: Report) -> list[Chart]:
    settings: dict[str, dict[Cell, dict[str, Array]]] = defaultdict(dict)
    for cell, values in places(report).items():
        settings[f"{cell.model}, {cell.steps} steps"][cell] = values
    return [
        Chart(
            title=f"Atlas, by {AXES[axis]}: {setting}",
            caption=NOTE,
            panels=[_panel(cells, axis, measure) for measure in MEASURES],
        )
        for setting, cells in settings.items()
        for axis in AXES
    ]


def _panel(cells: dict[Cell, dict[str, Array]], axis: str, measure: str) -> Panel:
    mixed = len({cell.task for cell in cells}) > 1
    points = [
        over_seeds([cell], [its[axis].mean()], its[measure][:, None], f", {cell.task}" * mixed)
        for cell, its in cells.items()
    ]
    return Panel(title="", x_label=AXES[axis], y_label=MEASURES[measure], lines=points, scatter=True)
