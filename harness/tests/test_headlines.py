"""What a headline says of its controls, on the committed report with its verdicts replaced."""

import pytest

from deltaproof.report import html, markdown, terminal, words
from outputs import REPORTS, report_in

FINDING, CONTROL = "spectrum.lower_rank", "control.dropout_rank"


@pytest.fixture(scope="module")
def committed():
    return report_in(REPORTS / "replica")


def with_verdicts(report, verdicts):
    """Every claim that is not named is inconclusive. The controls' figures are all 0.123."""
    part = next(claim for claim in report.claims if claim.parts).parts[0].model_copy(update={"estimate": 0.123})
    claims = [
        claim.model_copy(
            update={"verdict": verdicts.get(claim.id, "inconclusive"), "parts": [part] if claim.rival else claim.parts}
        )
        for claim in report.claims
    ]
    return report.model_copy(update={"claims": claims, "charts": []})


@pytest.mark.parametrize(
    ("ours", "control", "case", "turns"),
    [
        ("refuted", "reproduced", "mlp-rloo", True),
        ("reproduced", "refuted", "mlp-rloo", True),
        ("refuted", "reproduced", "attn-rloo", False),
        ("refuted", "inconclusive", "mlp-rloo", False),
        ("refuted", "refuted", "mlp-rloo", False),
    ],
)
def test_one_case_with_the_opposite_verdict_is_named(committed, ours, control, case, turns):
    report = with_verdicts(committed, {f"{FINDING}[mlp-rloo]": ours, f"{CONTROL}[{case}]": control})
    assert len(words.turning_points(report, "spectrum")) == turns


def test_a_control_that_changes_no_reading_is_no_turning_point(committed):
    report = with_verdicts(committed, {"rank1.one_is_enough": "reproduced", "control.random_direction": "refuted"})
    assert not any(words.turning_points(report, family) for family in report.families)


def test_each_control_of_a_reading_has_its_findings_cases(committed):
    controls = [claim for claim in committed.claims if claim.rival and claim.rival.setting]
    assert controls
    for control in controls:
        for family in control.rival.of:
            assert control.case in [claim.case for claim in committed.family(family) if claim.headline]


def test_every_format_gives_both_verdicts(committed, tmp_path):
    report = with_verdicts(committed, {f"{FINDING}[mlp-rloo]": "refuted", f"{CONTROL}[mlp-rloo]": "reproduced"})
    for page in (terminal.render(report, tmp_path), markdown.render(report), html.render(report)):
        assert "It is refuted on our reading (MLP rank, DPO / RLOO" in page
        assert "reproduced with dropout off for every method" in page
    assert "0.123" in next(line for line in markdown.render(report).splitlines() if line.startswith("- Rival"))
