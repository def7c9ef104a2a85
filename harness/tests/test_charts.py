"""What a chart shows, and that it fits its frame."""

import re

import numpy as np
import pytest

from deltaproof.report import curves, figures
from deltaproof.report.model import Line, Panel
from outputs import REPORTS, report_in


@pytest.mark.parametrize("y", [[1, 2], [0.99951, 0.99987], [-0.00004, 0.00021], [-250000, 100]])
def test_the_label_of_the_y_axis_is_inside_the_picture(y):
    line = Line(label="DPO", methods=("dpo",), x=[0, 1], y=y, low=y, high=y)
    svg = figures.panel(Panel(title="", x_label="layer", y_label="Jaccard", lines=[line]))
    baseline = re.search(r'rotate\(-90 (\S+) \S+\)">Jaccard<', svg)[1]
    assert float(baseline) >= 0.75 * figures.STYLE["font.size"]  # the height of a capital


def test_a_training_curve_has_the_medians_of_its_logs_tenths():
    report = report_in(REPORTS / "replica")
    log = next(its for its in report.series if its.measure == "training_reward" and len(its.y) == 50)
    (line,) = curves.lines(report, log.measure, lambda cell: cell == log.cell)
    assert line.x == list(range(3, 50, 5))
    assert line.y == pytest.approx(np.median(np.reshape(log.y, (10, 5)), 1))


@pytest.mark.parametrize("study", ["replica", "methods"])
def test_no_two_methods_curves_in_a_panel_share_a_colour(study):
    for panel in (panel for chart in report_in(REPORTS / study).charts for panel in chart.panels if not panel.scatter):
        methods = {frozenset(line.methods) for line in panel.lines}
        colours = set(re.findall(r"stroke: (#\w+); stroke-width: 1\.4", figures.panel(panel)))
        assert len(colours) == len(methods), panel.title
