"""The wording that every format shares: numbers, verdicts, notices and headlines."""

from typing import NamedTuple

from deltaproof.judge.verdicts import Verdict, worst
from deltaproof.report.model import Report, Result
from deltaproof.study.judging import Figure, Finding

VERDICTS = {"reproduced": "reproduced", "refuted": "refuted", "inconclusive": "inconclusive", "not_run": "not run"}
HEADLINES = {"reproduced": "Held", "refuted": "Did not hold", "inconclusive": "Left open", "not_run": "Not run"}
BEYOND = "Beyond the paper"
BEYOND_NOTE = "The paper makes none of these claims, and their verdicts say nothing for or against it."
EFFECTS = {"smaller": "effect below paper's", "matches": "matches the paper", "larger": "effect above paper's"}


def number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 100 else f"{value:#.3g}"


def interval(figure: Figure) -> str:
    return "–" if figure.low is None and figure.high is None else f"[{number(figure.low)}, {number(figure.high)}]"


def seeds(count: int) -> str:
    return "one seed" if count == 1 else f"{count} seeds"


def measured(figure: Figure) -> str:
    return f"{figure.label}: {number(figure.estimate)} {interval(figure).strip('–')}".strip() + (
        " (one seed)" * (figure.seeds == 1)
    )


def judged(part: Finding) -> str:
    return f"{measured(part)}, rule {part.rule}" + f", paper {number(part.paper)}" * (part.paper is not None)


def outcome(result: Result, scope: str) -> str:
    """A verdict with its numbers, for pytest's own output."""
    verdict = f"{VERDICTS[result.verdict]} {scope if result.parts else ''}".strip()
    return f"{verdict}: " + "; ".join(filter(None, [*map(judged, result.parts), result.reason, *result.flags]))


def by_statement(claims: list[Result]) -> dict[str, list[Result]]:
    grouped: dict[str, list[Result]] = {}
    for claim in claims:
        grouped.setdefault(claim.statement, []).append(claim)
    return grouped


def remarks(claims: list[Result]) -> list[str]:
    """What goes under some claims' numbers, each thing once."""
    bases = dict.fromkeys(part.basis for claim in claims for part in claim.parts)
    notes = [f"Intervals: {'; '.join(bases)}"] if bases else []
    for verdict, reason in dict.fromkeys((claim.verdict, claim.reason) for claim in claims if claim.reason):
        cases = [claim.case for claim in claims if claim.reason == reason]
        which = f" ({', '.join(cases)})" if len(cases) < len(claims) else ""
        notes.append(f"{VERDICTS[verdict].capitalize()}{which}: {reason}")
    for claim in claims:
        notes += [*claim.flags, *(f"Beside it, {measured(figure)}" for figure in claim.beside)]
    return [f"{note}." for note in dict.fromkeys(notes)]


def tally(report: Report) -> str:
    sentences = []
    for beyond, its in report.sections().items():
        counts = ", ".join(f"{count} {VERDICTS[verdict]}" for verdict, count in its.counts.items())
        whose = " that are not the paper's" * beyond
        sentences.append(f"Of {len(its.claims)} claims{whose} {report.scope}".strip() + f": {counts}.")
    return " ".join(sentences)


def warnings(report: Report) -> list[str]:
    """What a reader must know before any verdict."""
    notes = {
        "This run was filtered: it judges only some of the claims.": report.filtered,
        "This run was interrupted before it had judged every claim.": report.interrupted,
        f"{len(report.errors)} claims ended in an error and have no verdict.": bool(report.errors),
        "Recorded evidence: these measurements come from an export, and nothing was trained here.": report.recorded,
    }
    return [note for note, applies in notes.items() if applies]


class Control(NamedTuple):
    explanation: str
    verdict: Verdict
    meaning: str
    figures: list[Finding]


class Headline(NamedTuple):
    family: str
    verdict: Verdict
    sentence: str
    figures: list[Finding]
    controls: list[Control]
    caveats: list[str]


def headlines(report: Report) -> list[Headline]:
    found = []
    for family in report.families:
        if claims := [claim for claim in report.family(family) if claim.headline]:
            verdict = worst(claim.verdict for claim in claims)
            opening = f"{HEADLINES[verdict]} {report.scope if verdict != 'not_run' else ''}".strip()
            figures = [part for claim in claims for part in claim.parts]
            caveats = [*turning_points(report, family), *dict.fromkeys(f for c in claims for f in c.flags)]
            sentence = f"{opening}: “{claims[0].statement}”"
            found.append(Headline(family, verdict, sentence, figures, controls(report, family), caveats))
    return found


def controls(report: Report, family: str) -> list[Control]:
    """A family's controls, with the tests of one rival explanation taken together."""
    meanings = {
        "reproduced": "control passes",
        "refuted": "control fails",
        "inconclusive": "control open",
        "not_run": "not run",
    }
    grouped: dict[str, list[Result]] = {}
    for claim in report.controls(family):
        assert claim.rival
        grouped.setdefault(claim.rival.explanation, []).append(claim)
    verdicts = {explanation: worst(claim.verdict for claim in claims) for explanation, claims in grouped.items()}
    return [
        Control(name, verdicts[name], meanings[verdicts[name]], [part for claim in claims for part in claim.parts])
        for name, claims in grouped.items()
    ]


def turning_points(report: Report, family: str) -> list[str]:
    """Each case of a headline claim that gets the opposite verdict under another reading of the paper."""
    findings = [claim for claim in report.family(family) if claim.headline]
    return [
        f"This result turns on a setting that the paper does not state. It is {ours.verdict} on our reading "
        f"({_numbers(ours)}), and {control.verdict} with {control.rival.setting} ({_numbers(control)})"
        for control in report.controls(family)
        if control.rival and control.rival.setting
        for ours in findings
        if control.case in ("", ours.case) and {ours.verdict, control.verdict} == {"reproduced", "refuted"}
    ]


def _numbers(claim: Result) -> str:
    return "; ".join(map(measured, claim.parts))
