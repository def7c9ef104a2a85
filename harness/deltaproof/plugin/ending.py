"""The end of a run: its report, and its exit code."""

from pathlib import Path

import pytest

from deltaproof.plugin import state
from deltaproof.plugin.options import option
from deltaproof.report import files
from deltaproof.report.assembly import assemble
from deltaproof.report.model import Entry, Report


def report_dir(config: pytest.Config) -> Path:
    return Path(option(config, "report-dir") or Path("reports", "latest", state.description(config).profile))


def write(session: pytest.Session, raw: list[str], deselected: bool) -> tuple[Report, Path]:
    config = session.config
    store = state.store(config)
    store.lock.reload()
    chosen = deselected or config.getoption("lf", False) or any("::" in path for path in config.args)
    cut_short = session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop
    report = assemble(
        [Entry.model_validate_json(entry) for entry in raw],
        state.description(config),
        store.lock.now,
        filtered=bool(chosen),
        interrupted=bool(cut_short),
        recorded=store.recorded,
    )
    return report, files.write(report, report_dir(config))


def exit_status(status: int, report: Report, other_tests: bool) -> int:
    """1 for a refutation, 3 for a crash, 4 for bad input, and 5 for a run that settled nothing."""
    if report.errors:
        return (
            pytest.ExitCode.USAGE_ERROR
            if all(error.bad_input for error in report.errors)
            else pytest.ExitCode.INTERNAL_ERROR
        )
    answers = ("reproduced", "refuted") if report.is_evidence else ("reproduced", "refuted", "inconclusive")
    settled = other_tests or any(claim.verdict in answers for claim in report.claims)
    return pytest.ExitCode.NO_TESTS_COLLECTED if status == pytest.ExitCode.OK and not settled else status
