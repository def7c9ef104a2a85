"""Every claim with its rule, as a Markdown page made from the tests themselves."""

from collections.abc import Sequence

from deltaproof.report.description import Description
from deltaproof.report.markdown import grid, text
from deltaproof.report.model import Heading, Table
from deltaproof.report.words import number
from deltaproof.study.judging import Claim

PREFACE = """# The claims

This page is generated from the tests by `make docs`. A rule must hold over an estimate's whole 95% interval, and a
claim of several parts takes its worst part's verdict. "Paper" is the published value of the same quantity."""


def render(claims: Sequence[tuple[Heading, Claim]], study: Description) -> str:
    blocks = [PREFACE]
    for family in dict.fromkeys([*study.families, *(heading.family for heading, _ in claims)]):
        blocks.append(f"## {text(family)}: {text(study.families.get(family, family))}")
        rows: dict[str, list[list[str]]] = {}
        for heading, claim in claims:
            rival = f" Rival explanation: {heading.rival.explanation}." if heading.rival else ""
            for part in claim.parts if heading.family == family else ():
                row = [heading.id, part.quantity.label, str(part.rule), number(part.paper)]
                rows.setdefault(heading.statement + rival, []).append(row)
        for statement, its in rows.items():
            blocks += [text(statement), grid(Table(title="", header=["claim", "measure", "rule", "paper"], rows=its))]
    readings = Table(title="", header=["question", "our reading"], rows=[list(row) for row in study.readings.items()])
    return "\n\n".join([*blocks, "## Where the paper is silent", grid(readings)]) + "\n"
