"""Gathering the claims' entries in the controlling process, and ending the run with a report."""

from pathlib import Path

import pytest

from deltaproof.plugin.hooks import is_claim
lazy from deltaproof.errors import InputError
lazy from deltaproof.plugin import ending
lazy from deltaproof.report import terminal
lazy from deltaproof.report.model import Report


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.entries: dict[str, str] = {}
        self.deselected = False
        self.other_tests = False
        self.written: tuple[Report, Path] | None = None

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self.deselected |= any(map(is_claim, items))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if entry := getattr(report, "deltaproof", None):
            self.entries[report.nodeid] = entry
        else:
            self.other_tests |= report.when == "call"

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.entries:
            try:
                self.written = ending.write(session, list(self.entries.values()), self.deselected)
            except InputError as error:  # the disk filled; what was measured is cached
                pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
            session.exitstatus = ending.exit_status(session.exitstatus, self.written[0], self.other_tests)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.written:
            terminalreporter.write_sep("=", "verdicts")
            terminalreporter.write_line(terminal.render(*self.written))
