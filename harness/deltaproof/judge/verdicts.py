"""Rules, and the verdict that an interval earns under one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["reproduced", "refuted", "inconclusive", "not_run"]
Effect = Literal["smaller", "matches", "larger"]

BEST_TO_WORST: tuple[Verdict, ...] = ("reproduced", "not_run", "inconclusive", "refuted")


@dataclass(frozen=True)
class Rule:
    """A range that the true value must lie in."""

    low: float = -math.inf
    high: float = math.inf
    strict: bool = False
    """Whether the bounds themselves are outside."""

    def holds(self, value: float) -> bool:
        return self.low < value < self.high if self.strict else self.low <= value <= self.high

    def verdict(self, low: float, high: float) -> Verdict:
        """An interval that is not a number settles nothing."""
        if self.holds(low) and self.holds(high):
            return "reproduced"
        outside = (high <= self.low or low >= self.high) if self.strict else (high < self.low or low > self.high)
        return "refuted" if outside else "inconclusive"

    @property
    def bounds(self) -> list[float]:
        return [bound for bound in (self.low, self.high) if math.isfinite(bound)]

    def __str__(self) -> str:
        if len(self.bounds) == 2:
            return f"{self.low:g} to {self.high:g}"
        sign = "≥>"[self.strict] if math.isfinite(self.low) else "≤<"[self.strict]
        return f"{sign} {self.bounds[0]:g}"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=BEST_TO_WORST.index)


def effect(value: float, low: float, high: float, paper: float, null: float) -> Effect:
    """Our effect beside the paper's, each measured from `null` in the paper's direction."""
    if low <= paper <= high:
        return "matches"
    return "larger" if (value > paper) == (paper > null) else "smaller"
