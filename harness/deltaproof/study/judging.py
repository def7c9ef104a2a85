"""The `claim` object: it collects a claim's parts, then judges them on the evidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from deltaproof.cache.stage import Stage
from deltaproof.errors import NotCoveredError
from deltaproof.judge.estimates import Estimate
from deltaproof.judge.verdicts import Effect, Rule, Verdict, effect, worst
from deltaproof.study.exhibits import Exhibit, Frozen
from deltaproof.study.group import finite
from deltaproof.study.quantity import Context, Evidence, Quantity


class Figure(Frozen):
    """A number with its 95% interval."""

    label: str
    estimate: float | None
    low: float | None
    high: float | None
    seeds: int
    basis: str


class Finding(Figure):
    """A figure judged by a rule."""

    rule: str
    threshold: float | tuple[float, ...]
    range: tuple[float | None, float | None]
    """Where the rule holds; None for no bound."""
    is_ratio: bool
    paper: float | None
    effect: Effect | None
    verdict: Verdict
    gate_shut: bool
    reason: str
    """For an inconclusive verdict: why, and what would settle it."""


class Outcome(NamedTuple):
    parts: list[Finding]
    beside: list[Figure]
    exhibits: list[Exhibit]
    stages: list[Stage]
    """What was read for all of these."""

    @property
    def verdict(self) -> Verdict:
        return worst(part.verdict for part in self.parts)


class Part(NamedTuple):
    quantity: Quantity
    rule: Rule
    paper: float | None


class Claim:
    """`claim(quantity).at_least(0.9)` adds a part, and `&` joins parts. A claim is true unless it is refuted.

    Without evidence it only notes what it would need.
    """

    def __init__(self, evidence: Evidence | None, soundness: Callable[[Outcome], str | None] | None = None) -> None:
        """With `soundness`, it is true unless that finds a fault, whichever way its verdict goes."""
        self.evidence, self.soundness = evidence, soundness
        self.denied = False
        """Whether it was false when it was last asked."""
        self.parts: list[Part] = []
        self.beside: list[Quantity | Context] = []

    def __call__(
        self, quantity: Quantity | Estimate, paper: float | None = None, beside: Sequence[Quantity | Context] = ()
    ) -> Subject:
        """`paper` is the published value. What is `beside` the claim is shown with it, and never judged."""
        self.beside += beside
        return Subject(self, Quantity.known(quantity) if isinstance(quantity, Estimate) else quantity, paper)

    def add(self, part: Part) -> Self:
        self.parts.append(part)
        vars(self).pop("outcome", None)
        return self

    def __and__(self, other: Self) -> Self:
        return self

    def __bool__(self) -> bool:
        if self.evidence is not None:
            self.denied = bool(self.soundness(self.outcome)) if self.soundness else self.outcome.verdict == "refuted"
        return not self.denied

    def needs(self) -> list[Stage]:
        return self._needs(*self.beside)

    @cached_property
    def outcome(self) -> Outcome:
        evidence = self.evidence
        assert evidence is not None
        beside = self._covered(evidence)
        return Outcome(
            [_judge(part, evidence) for part in self.parts],
            [_figure(extra, extra.compute(evidence)) for extra in beside if isinstance(extra, Quantity)],
            list(dict.fromkeys(exhibit for show in self._context(*beside).shows for exhibit in show(evidence))),
            self._needs(*beside),
        )

    def _covered(self, evidence: Evidence) -> list[Quantity | Context]:
        """Gather what the parts need, and as much of what stands beside them as rests on the same builds."""
        if _covers(evidence, self.needs()):
            return self.beside
        evidence.gather(self._needs())
        kept: list[Quantity | Context] = []
        for extra in self.beside:
            if _covers(evidence, self._needs(*kept, extra)):
                kept.append(extra)
        return kept

    def _needs(self, *extras: Quantity | Context) -> list[Stage]:
        return list(dict.fromkeys(self._context(*extras).needs))

    def _context(self, *extras: Quantity | Context) -> Context:
        pieces = *(part.quantity for part in reversed(self.parts)), *extras
        return sum((its.context if isinstance(its, Quantity) else its for its in pieces), Context())


@dataclass(frozen=True)
class Subject:
    claim: Claim
    quantity: Quantity
    paper: float | None

    def at_least(self, low: float) -> Claim:
        return self._obeys(Rule(low=low))

    def at_most(self, high: float) -> Claim:
        return self._obeys(Rule(high=high))

    def above(self, low: float) -> Claim:
        return self._obeys(Rule(low=low, strict=True))

    def below(self, high: float) -> Claim:
        return self._obeys(Rule(high=high, strict=True))

    def between(self, low: float, high: float) -> Claim:
        return self._obeys(Rule(low, high))

    def __bool__(self) -> bool:
        raise TypeError("A claim needs a rule: at_least, at_most, above, below or between.")

    def _obeys(self, rule: Rule) -> Claim:
        return self.claim.add(Part(self.quantity, rule, self.paper))


def _covers(evidence: Evidence, stages: Sequence[Stage]) -> bool:
    """Only a recording can lack a measurement: a study takes it."""
    try:
        evidence.gather(stages)
    except NotCoveredError:
        return False
    return True


def _figure(quantity: Quantity, estimate: Estimate) -> Figure:
    low, high = map(finite, estimate.interval)
    numbers = {"estimate": finite(estimate.value), "low": low, "high": high}
    return Figure(label=quantity.label, seeds=estimate.seeds, basis=estimate.basis, **numbers)


def _judge(part: Part, evidence: Evidence) -> Finding:
    quantity, rule, paper = part
    estimate = quantity.compute(evidence)
    shut = next((reason for gate in quantity.context.gates if (reason := gate(evidence))), None)
    verdict = "inconclusive" if shut else rule.verdict(*estimate.interval)
    comparable = paper is not None and not shut and not any(map(math.isnan, estimate.interval))
    return Finding(
        **dict(_figure(quantity, estimate)),
        rule=str(rule),
        threshold=rule.bounds[0] if len(rule.bounds) == 1 else tuple(rule.bounds),
        range=(finite(rule.low), finite(rule.high)),
        is_ratio=estimate.is_ratio,
        paper=paper,
        effect=effect(estimate.value, *estimate.interval, paper or 0, estimate.is_ratio) if comparable else None,
        verdict=verdict,
        gate_shut=bool(shut),
        reason=f"a gate is shut: {shut}" if shut else _doubt(estimate, rule) if verdict == "inconclusive" else "",
    )


def _doubt(estimate: Estimate, rule: Rule) -> str:
    if not math.isfinite(estimate.value):
        return "the quantity is undefined for these runs"
    leaning = "for" if rule.holds(estimate.value) else "against"
    if any(map(math.isnan, estimate.interval)):
        return f"one seed and no spread to borrow; it points {leaning} the claim, and more --seeds would settle it"
    more = "more completions or --seeds" if "bootstrap" in estimate.basis else "more --seeds"
    return f"the interval straddles the threshold; it points {leaning} the claim, and {more} would narrow it"
