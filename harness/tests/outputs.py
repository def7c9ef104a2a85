"""The checkout and its reports, as the tests read them."""

from pathlib import Path

from deltaproof.report.model import Report

ROOT = Path(__file__).parents[2]
REPORTS = ROOT / "reports"


def report_in(folder):
    return Report.model_validate_json(folder.joinpath("report.json").read_bytes())
