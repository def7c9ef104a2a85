"""`deltaproof verify`: the claim suite under pytest, from anywhere."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import pytest

from deltaproof.plugin import options

MARKERS = {"paper": "gpu", "replica": "replica", "quick": "quick", "smoke": "smoke"}


def declare(add_command: Callable[..., ArgumentParser]) -> None:
    parser = add_command("verify", help="judge the claims and write the report")
    parser.add_argument("--profile", choices=MARKERS, help="default: quick, or the recording's")
    parser.add_argument("-k", metavar="EXPRESSION", help="only the claims that match, as in pytest")
    parser.add_argument("-n", metavar="WORKERS", help="judge in several processes, with one GPU each")
    options.declare(parser.add_argument)
    parser.set_defaults(run=run)


def suite() -> Path:
    """Inside the package in a wheel, and at the root of a checkout otherwise."""
    package = Path(__file__).parents[1]
    return package / "suite" if package.joinpath("suite").exists() else package.parents[1]


def run(arguments: Namespace) -> int:
    """A refutation is a result, so it exits 0 unless claims are strict."""
    words = [str(suite() / "claims"), "-c", str(suite() / "pytest.ini"), "-q", "-rN", "--tb=short"]
    words += ["--disable-plugin-autoload", "-p", "deltaproof.plugin", "-p", "no:cacheprovider"]
    words += ["-W", "ignore::pytest.PytestAssertRewriteWarning"]  # the plugin is imported already
    words += ["-m", MARKERS[arguments.profile]] if arguments.profile else []
    words += ["-k", arguments.k] if arguments.k else []
    words += ["-p", "xdist.plugin", "-n", arguments.n] if arguments.n else []
    for name in options.OPTIONS:
        given = getattr(arguments, options.destination(name))
        for value in given if isinstance(given, list) else [given]:
            words += [f"--{name}"] if value is True else [f"--{name}={value}"] if isinstance(value, str) else []
    strict = "--strict-claims" in words
    status = pytest.main(words, plugins=[] if strict else [_RefutationsAreResults()])
    return 0 if status == pytest.ExitCode.TESTS_FAILED and not strict else int(status)


class _RefutationsAreResults:
    """Leaves refuted claims to the verdict table, in place of pytest's list of failures."""

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        refuted = report.failed and ("verdict", "refuted") in getattr(report, "user_properties", ())
        return ("refuted", "r", "REFUTED") if refuted else None
