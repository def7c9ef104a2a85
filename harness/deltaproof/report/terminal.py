"""The verdict table and the plan, for a terminal."""

from collections import Counter, defaultdict
from pathlib import Path

from tabulate import tabulate

from deltaproof.progress import printable
from deltaproof.report import tables, words
from deltaproof.report.model import Report
from deltaproof.study.plan import Plan, duration


def grid(header: list[str], rows: list[list[str]]) -> str:
    return tabulate([list(map(printable, row)) for row in rows], list(map(printable, header)), disable_numparse=True)


def render(report: Report, folder: Path) -> str:
    grids = []
    for beyond, section in report.sections().items():
        table = tables.verdicts(section.claims)
        header, *rows = (row[:1] + row[2:] for row in [table.header, *table.rows])
        grids += [f"{words.BEYOND}. {words.BEYOND_NOTE}" * beyond, grid(header, rows)] if rows else []
    several = len(report.provenance.seeds) > 1
    gains = (f"{run}{f' seed {run.seed}' * several} {run.gain:+.3f}" for run in report.runs)
    notes = [
        *(f"! {flag}." for flag in dict.fromkeys(flag for claim in report.claims for flag in claim.flags)),
        *_reasons(report),
        *(f"Error in {error.id}: {error.message}" for error in report.errors),
        f"Reward gains: {', '.join(gains)}." if 0 < len(report.runs) <= 6 else "",
        *(f"{caveat}." for family in report.families for caveat in words.turning_points(report, family)),
        "Differences from the paper's set-up:" if report.deviations else "",
        *(f"  {deviation}" for deviation in report.deviations),
        words.tally(report),
        f"Report: {folder / 'report.html'}, with report.md and report.json beside it.",
        report.closing,
    ]
    above, below = (
        "\n".join(map(printable, filter(None, lines)))
        for lines in ([*words.warnings(report), f"Profile: {report.profile}. {report.notice}"], notes)
    )
    return "\n\n".join(filter(None, [above, *grids, below]))


def _reasons(report: Report) -> list[str]:
    """Why claims were not run, or met a shut gate, by family."""
    families: dict[str, Counter[str]] = defaultdict(Counter)
    for claim in report.claims:
        if claim.verdict == "not_run" or any(part.gate_shut for part in claim.parts):
            families[f"{words.VERDICTS[claim.verdict].capitalize()}: {claim.reason}"][claim.family] += 1
    return [
        f"{reason} ({', '.join(f'{count} of {family}' for family, count in counts.items())})."
        for reason, counts in families.items()
    ]


def render_plan(plan: Plan) -> str:
    rows = [["cached", stage.label, "", "", ""] for stage in plan.cached]
    rows += [
        ["to do", task.stage.label, duration(task.seconds), f"{task.disk / 1e6:.0f} MB", task.changed]
        for task in plan.tasks
    ]
    return f"{grid(['', 'stage', 'time', 'disk', 'why again'], rows)}\n\n{plan.summary()}"
