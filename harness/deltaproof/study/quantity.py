"""A quantity says which measurements it needs, and how to turn them into an estimate.

Nothing is trained until one is judged, so a study can be planned by running its claims without evidence.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol, Self

from deltaproof.cache.lock import Pin
from deltaproof.cache.stage import Recorded, Stage
from deltaproof.judge.estimates import Estimate
from deltaproof.study.exhibits import Exhibit


class Evidence(Protocol):
    def gather(self, stages: Iterable[Stage]) -> None: ...
    def read[R](self, stage: Recorded[R]) -> R: ...
    def pin(self, stage: Stage) -> Pin | None: ...


@dataclass(frozen=True)
class Context:
    """What travels with a number."""

    needs: tuple[Stage, ...] = ()
    gates: tuple[Callable[[Evidence], str | None], ...] = ()
    """Each gives the reason why the number cannot be judged, or None if it can."""
    shows: tuple[Callable[[Evidence], Iterable[Exhibit]], ...] = ()

    def __add__(self, other: Context) -> Context:
        return Context(self.needs + other.needs, self.gates + other.gates, self.shows + other.shows)


@dataclass(frozen=True)
class Quantity:
    subject: str
    """Whose number it is, such as DPO."""
    measure: str
    compute: Callable[[Evidence], Estimate]
    context: Context

    @classmethod
    def known(cls, estimate: Estimate, measure: str = "estimate") -> Self:
        return cls("", measure, lambda _: estimate, Context())

    @property
    def label(self) -> str:
        return f"{self.measure}, {self.subject}" if self.subject else self.measure

    def named(self, label: str) -> Self:
        return replace(self, subject="", measure=label)

    def __sub__(self, other: Self) -> Self:
        return self._combine(other, "−", operator.sub)

    def __truediv__(self, other: Self) -> Self:
        return self._combine(other, "/", operator.truediv)

    def clear_of(self, other: Self, seeds: int) -> Self:
        """A difference whose interval is above zero exactly when this one's lies wholly above the other's."""
        gap = self._combine(other, "−", lambda a, b: replace(a - b, apart=True))

        def enough_seeds(evidence: Evidence) -> str | None:
            have = gap.compute(evidence).seeds
            return None if have >= seeds else f"it needs {seeds} seeds and has {have}; add some with --seeds"

        return replace(gap, context=gap.context + Context(gates=(enough_seeds,)))

    def _combine(self, other: Self, sign: str, combine: Callable[[Estimate, Estimate], Estimate]) -> Self:
        alike = self.measure == other.measure
        sides = [side.subject if alike else side.label for side in (self, other)]
        subject = f" {sign} ".join(f"[{side}]" if " − " in side or " / " in side else side for side in sides)
        return type(self)(
            subject if alike else "",
            self.measure if alike else subject,
            lambda evidence: combine(self.compute(evidence), other.compute(evidence)),
            self.context + other.context,
        )
