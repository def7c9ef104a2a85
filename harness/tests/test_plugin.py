"""The plugin from outside, on a tiny suite of someone else's."""

import json
from xml.etree import ElementTree

import pytest

SUITE = """
import pytest
from deltaproof.errors import InputError, NotCoveredError
from deltaproof.judge.estimates import Estimate

def test_holds(claim):
    assert claim(Estimate.over_seeds([0.95, 0.96, 0.97]), paper=0.956).at_least(0.9)

def test_refuted(claim):
    assert claim(Estimate.over_seeds([0.50, 0.51, 0.52])).at_least(0.9)

def test_open(claim):
    assert claim(Estimate.over_seeds([0.7, 0.9, 1.1])).at_least(0.9)

def test_uncovered(claim):
    raise NotCoveredError("no such model")
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("DELTAPROOF_CACHE", str(pytester.path / "cache"))

    def run(*words, more=""):
        pytester.makepyfile(test_theirs=SUITE + more)
        return pytester.runpytest_subprocess(*words)

    return run


def report(pytester, folder="."):
    (file,) = pytester.path.glob(f"reports/latest/claims/{folder}/report.json")
    return json.loads(file.read_text())


def test_a_strangers_run_is_left_alone(pytester):
    pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--model'); parser.addoption('--plan')")
    pytester.makepyfile("""
        import sys, pytest

        @pytest.fixture
        def claim(): return 1

        def test_theirs(claim):
            ours = {name for name in sys.modules if name.startswith("deltaproof.")}
            assert all(name.startswith("deltaproof.plugin") for name in ours) and "torch" not in sys.modules
    """)
    result = pytester.runpytest_subprocess("--model", "x")
    result.assert_outcomes(passed=1)
    assert "verdicts" not in result.stdout.str()
    assert not pytester.path.joinpath("reports").exists()


def test_the_four_verdicts(run, pytester):
    result = run("--junitxml=junit.xml", "-o", "junit_family=xunit1")
    result.assert_outcomes(passed=1, failed=1, xfailed=1, skipped=1)
    assert result.ret == 1
    assert "During handling" not in result.stdout.str()
    result.stdout.fnmatch_lines(["refuted: estimate: 0.510 [[]0.485, 0.535[]], rule ≥ 0.9"])
    verdicts = ["reproduced", "refuted", "inconclusive", "not_run"]
    assert [claim["verdict"] for claim in report(pytester)["claims"]] == verdicts
    properties = list(ElementTree.parse(pytester.path / "junit.xml").iter("property"))
    assert [its.get("value") for its in properties if its.get("name") == "verdict"] == verdicts
    assert float(next(its.get("value") for its in properties if its.get("name") == "estimate")) == pytest.approx(0.96)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("1 / 0", 3),
        ("assert 1 == 2", 3),
        ("pass", 3),
        ("assert claim(Estimate.over_seeds([1]))", 3),
        ("raise InputError('no')", 4),
    ],
)
def test_an_error_is_never_a_verdict(run, pytester, body, code):
    assert run(more=f"\ndef test_broken(claim):\n    {body}\n").ret == code
    assert [error["id"] for error in report(pytester)["errors"]] == ["theirs.broken"]
    assert len(report(pytester)["claims"]) == 4


@pytest.mark.parametrize(("chosen", "code"), [("holds", 0), ("open or uncovered", 5)])
def test_a_run_that_settles_nothing_fails(run, chosen, code):
    assert run("-k", chosen).ret == code


@pytest.mark.parametrize(("body", "code"), [("True", 0), ("False", 1)])
def test_ordinary_tests_beside_an_open_claim_keep_their_exit_code(run, body, code):
    assert run("-k", "open or ordinary", more=f"\ndef test_ordinary():\n    assert {body}\n").ret == code


def test_strict_claims_fail_all_that_is_not_reproduced(run, pytester):
    pytester.makeconftest("pytest_plugins = ['deltaproof.plugin.study']")
    run("--strict-claims").assert_outcomes(passed=1, failed=3)


def test_a_partial_run_never_overwrites_a_fuller_report(run, pytester):
    run()
    full = report(pytester)
    run("-k", "holds").stdout.fnmatch_lines(["This run was filtered*"])
    assert report(pytester, "partial-*")["filtered"]
    stop = "\ndef test_refuted(claim):\n    raise KeyboardInterrupt\n"
    run(more=stop).stdout.fnmatch_lines(["This run was interrupted*"])
    assert report(pytester, "partial-*")["interrupted"]
    assert report(pytester) == full
