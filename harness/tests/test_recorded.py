"""The committed evidence still opens, and still gives the committed verdicts."""

from pathlib import Path

import pytest

from deltaproof.report.model import Report

REPORTS = Path(__file__).parents[2] / "reports"
SELECTIONS = {"replica": [], "methods": ["-k", "cause or lecture and not (verifier or process_beats or stack)"]}


@pytest.mark.parametrize("study", SELECTIONS)
def test_a_recording_is_judged_again(shell, tmp_path, study):
    folder = REPORTS / study
    options = "--recorded", folder / "evidence", "--report-dir", tmp_path, *SELECTIONS[study]
    result = shell("deltaproof", "verify", *options, cache=tmp_path)
    assert result.returncode == 0, result.stdout
    now, then = (Report.model_validate_json(its.joinpath("report.json").read_bytes()) for its in (tmp_path, folder))
    judged = {claim.id: claim for claim in now.claims if claim.parts}
    assert {name: its.verdict for name, its in judged.items()} == {
        its.id: its.verdict for its in then.claims if its.parts
    }
    assert [its.estimate for its in judged.values()] == pytest.approx(
        [its.estimate for its in then.claims if its.parts]
    )


@pytest.mark.parametrize("study", SELECTIONS)
def test_the_evidence_is_small_and_holds_no_checkpoint(study):
    files = [file for file in REPORTS.joinpath(study).rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 15e6
    assert not [file for file in files if file.name.startswith("model")]
