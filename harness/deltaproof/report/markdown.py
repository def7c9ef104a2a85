"""The report as Markdown."""

import re
from collections.abc import Iterator

from deltaproof.progress import printable
from deltaproof.report import atlas, tables, words
from deltaproof.report.model import Report, Table

MARKUP = re.compile(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def text(value: str) -> str:
    """Text that a Markdown renderer shows as it is, on one line and inside one cell."""
    return MARKUP.sub(r"\\\g<0>", printable(value)).translate(ENTITIES)


def grid(table: Table) -> str:
    rows = [list(map(text, table.header)), ["---"] * len(table.header), *(list(map(text, row)) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def render(report: Report) -> str:
    blocks = [f"# {text(report.title)}", *(f"**{text(warning)}**" for warning in words.warnings(report))]
    blocks += [f"Profile: {text(report.profile)}. {text(report.notice)}", text(words.tally(report))]
    for beyond, section in report.sections().items():
        blocks += [f"# {words.BEYOND}", words.BEYOND_NOTE] if beyond else []
        blocks += _headlines(section)
        if report.deviations and not (beyond and False in report.sections()):
            blocks += ["## Differences from the paper's set-up", _bullets(report.deviations)]
        blocks += _families(section)
    blocks += ["# The evidence"] if report.beyond else []
    for table in [tables.errors(report), *report.tables, atlas.table(report), *tables.appendix(report)]:
        if table.rows:
            blocks += [f"## {text(table.title)}", grid(table), text(table.note)]
    commands = "\n".join(f"    {printable(claim.command)}" for claim in report.claims if claim.parts)
    blocks += ["## Repeating a claim", commands, text(report.closing)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _headlines(report: Report) -> Iterator[str]:
    for line in words.headlines(report):
        details = [*map(words.judged, line.figures), *line.caveats, *map(_control, line.controls)]
        yield f"**{text(line.sentence)}**\n\n{_bullets(details)}"


def _families(report: Report) -> Iterator[str]:
    for family, title in report.families.items():
        claims = report.family(family)
        notes = [
            f"{alike[0].id.partition('[')[0]}: {remark}"
            for alike in words.by_statement(claims).values()
            for remark in words.remarks(alike)
        ]
        notes += map(_control, words.controls(report, family))
        table = tables.verdicts(claims)
        yield from [f"## {text(family)}: {text(title)}", grid(table) if table.rows else "", _bullets(notes)]


def _control(control: words.Control) -> str:
    return (
        f"Rival: {control.explanation} ({control.meaning}). {'; '.join(map(words.measured, control.figures))}".strip()
    )


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)
