"""The report as data. `report.json` is `Report`, and every other format is drawn from it."""

from collections import Counter
from typing import Literal, Self

from deltaproof.judge.verdicts import Effect, Verdict
from deltaproof.study.exhibits import Example, Exhibit, Frozen, Run, SAEFit, Series
from deltaproof.study.judging import Figure, Finding, Outcome


class Rival(Frozen):
    """What a control tests."""

    explanation: str
    of: tuple[str, ...]
    """The families whose finding it could explain away."""
    setting: str | None = None
    """The setting that it changes, if that is one which the paper does not state."""


class Heading(Frozen):
    id: str
    family: str
    statement: str
    headline: bool
    rival: Rival | None
    command: str

    @property
    def case(self) -> str:
        """The test's parameters, as pytest names them."""
        return self.id.partition("[")[2][:-1]


class Result(Heading):
    """A claim's verdict. The numbers at this level are those of its first part with that verdict."""

    verdict: Verdict
    reason: str = ""
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    rule: str | None = None
    threshold: float | tuple[float, ...] | None = None
    paper: float | None = None
    effect: Effect | None = None
    seeds: int = 0
    flags: list[str] = []
    """The runs behind it that learned nothing or were unstable."""
    parts: list[Finding] = []
    beside: list[Figure] = []

    @classmethod
    def of(cls, heading: Heading, outcome: Outcome) -> Self:
        worst = next(part for part in outcome.parts if part.verdict == outcome.verdict)
        return cls(
            **dict(heading),
            **worst.model_dump(include=set(cls.model_fields)),
            flags=[flag for run in outcome.exhibits if isinstance(run, Run) for flag in run.flags()],
            parts=outcome.parts,
            beside=outcome.beside,
        )


class Failure(Frozen):
    """A claim that ended in an error, and so has no verdict."""

    id: str
    message: str
    bad_input: bool


class Entry(Frozen):
    """What one test hands to the report."""

    position: int
    """In the order of running."""
    line: int
    """In its file."""
    result: Result | Failure
    exhibits: list[Exhibit] = []
    stages: list[str] = []
    inputs: dict[str, str] = {}


class Table(Frozen):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


class Line(Frozen):
    """A mean over seeds, in a band from the lowest seed to the highest."""

    label: str
    methods: tuple[str, ...]
    """The method, or the pair of methods, whose colour it takes; or a place in the palette."""
    x: list[float]
    y: list[float | None]
    low: list[float | None]
    high: list[float | None]
    style: Literal["solid", "dashed", "dotted"] = "solid"


class Panel(Frozen):
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    log_x: bool = False
    scatter: bool = False
    """Each line is one point, which is hollow unless its style is solid."""


class Chart(Frozen):
    title: str
    caption: str
    panels: list[Panel]


class Provenance(Frozen):
    versions: dict[str, list[str]]
    inputs: dict[str, str]
    """The hub revision or content hash of each model, data set and SAE release."""
    devices: list[str]
    arithmetic: list[str]
    seeds: list[int]
    seconds: float
    """Spent on training and measuring the evidence, whenever that was."""


class Report(Frozen):
    format: Literal[1] = 1
    profile: str
    title: str
    notice: str
    scope: str
    closing: str
    is_evidence: bool
    filtered: bool
    interrupted: bool
    recorded: bool
    deviations: list[str] = []
    readings: dict[str, str]
    families: dict[str, str]
    beyond: list[str] = []
    """Those of the families that are not the paper's."""
    claims: list[Result]
    errors: list[Failure]
    runs: list[Run]
    saes: list[SAEFit]
    examples: list[Example]
    tables: list[Table] = []
    charts: list[Chart] = []
    series: list[Series]
    provenance: Provenance

    def sections(self) -> dict[bool, Report]:
        """The paper's claims under False and the others under True, as far as there are any."""
        found = {}
        for beyond in (False, True):
            families = {name: title for name, title in self.families.items() if (name in self.beyond) == beyond}
            claims = [claim for claim in self.claims if claim.family in families]
            if claims or not (beyond or self.beyond):
                found[beyond] = self.model_copy(update={"families": families, "claims": claims})
        return found

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(claim.verdict for claim in self.claims)
        order: tuple[Verdict, ...] = ("reproduced", "refuted", "inconclusive", "not_run")
        return {verdict: found[verdict] for verdict in order}

    def family(self, name: str) -> list[Result]:
        return [claim for claim in self.claims if claim.family == name]

    def controls(self, family: str) -> list[Result]:
        return [claim for claim in self.claims if claim.rival and family in claim.rival.of]
