"""The committed evidence still opens, and still gives the committed verdicts."""

from pathlib import Path

import pytest

from deltaproof.report.model import Report

REPLICA = Path(__file__).parents[2] / "reports" / "replica"


def test_the_replica_is_judged_again(shell, tmp_path):
    result = shell("deltaproof", "verify", "--recorded", REPLICA / "evidence", "--report-dir", tmp_path, cache=tmp_path)
    assert result.returncode == 0, result.stdout
    now, then = (Report.model_validate_json(its.joinpath("report.json").read_bytes()) for its in (tmp_path, REPLICA))
    judged = {claim.id: claim for claim in now.claims if claim.parts}
    assert {name: its.verdict for name, its in judged.items()} == {
        its.id: its.verdict for its in then.claims if its.parts
    }
    assert [its.estimate for its in judged.values()] == pytest.approx(
        [its.estimate for its in then.claims if its.parts]
    )


def test_the_evidence_is_small_and_holds_no_checkpoint():
    files = [file for file in REPLICA.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 15e6
    assert not [file for file in files if file.name.startswith("model")]
