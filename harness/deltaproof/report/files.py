"""Writing a report's three files without losing a fuller report."""

from pathlib import Path

from pydantic import ValidationError

from deltaproof.cache.entries import write_atomically
from deltaproof.cache.stage import digest
from deltaproof.report import html, markdown
from deltaproof.report.model import Report


def write(report: Report, folder: Path) -> Path:
    """Returns the folder used: one inside `folder` if the report there has verdicts that this partial one lacks."""
    partial = report.filtered or report.interrupted or report.errors or report.recorded
    if partial and not _covers(report, folder / "report.json"):
        folder /= f"partial-{digest(sorted(_judged(report)))[:8]}"
    write_atomically(folder / "report.json", report.model_dump_json(indent=1))
    write_atomically(folder / "report.md", markdown.render(report))
    write_atomically(folder / "report.html", html.render(report))
    return folder


def _judged(report: Report) -> set[str]:
    return {f"{report.profile} {claim.id}" for claim in report.claims if claim.parts}


def _covers(report: Report, file: Path) -> bool:
    try:
        earlier = Report.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return True
    except ValidationError:
        return False
    return _judged(earlier) <= _judged(report) and len(earlier.claims) <= len(report.claims)
