"""The committed evidence still opens, and still gives the committed verdicts."""

import pytest

from outputs import REPORTS, report_in

SELECTIONS = {"replica": [], "methods": ["-k", "cause or lecture"]}


@pytest.mark.parametrize("study", SELECTIONS)
def test_a_recording_is_judged_again(shell, tmp_path, study):
    folder = REPORTS / study
    options = "--recorded", folder / "evidence", "--report-dir", tmp_path, *SELECTIONS[study]
    result = shell("deltaproof", "verify", *options, cache=tmp_path)
    assert result.returncode == 0, result.stdout
    now, then = report_in(tmp_path), report_in(folder)
    judged = {claim.id: claim for claim in now.claims if claim.parts}
    assert {name: its.verdict for name, its in judged.items()} == {
        its.id: its.verdict for its in then.claims if its.parts
    }
    assert [its.estimate for its in judged.values()] == pytest.approx(
        [its.estimate for its in then.claims if its.parts]
    )


def test_the_explanations_in_the_docs_follow_from_the_recording(shell, tmp_path):
    options = "--recorded", REPORTS / "methods" / "evidence", "--report-dir", tmp_path
    shell("pytest", "harness/long/test_explanations.py", *options, cache=tmp_path)
    report = report_in(tmp_path)
    page = " ".join(REPORTS.with_name("docs").joinpath("methods.md").read_text().split())
    kto, simpo = (
        "{0.estimate:.2f} [{0.low:.2f}, {0.high:.2f}]".format(its.parts[0])
        for its in report.claims
        if "equal_rate" in its.id
    )
    rank = {(run.method, run.control): round(run.attn_rank) for run in report.runs}
    assert f"At DPO's rate it keeps {kto}, and SimPO {simpo}" in page
    assert f"SFT's is {rank['sft', 'closed']} and ORPO's {rank['orpo', 'closed']}" in page
    assert f"DPO's is {rank['dpo', 'closed']} with the token and {rank['dpo', 'open']} without" in page
    assert f"| {rank['rlvr', 'shuffled']} | | | `grpo` | reviews |" in page


@pytest.mark.parametrize("study", SELECTIONS)
def test_the_evidence_is_small_and_holds_no_checkpoint(study):
    files = [file for file in REPORTS.joinpath(study).rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 15e6
    assert not [file for file in files if file.name.startswith("model")]
