"""Measures that have a value at every layer, and the single numbers that claims take from them.

Layers are not replicates: each summary is made within a run first, and its interval is over seeds.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from deltaproof.cache.stage import Recorded
from deltaproof.judge.estimates import Estimate, Spread
from deltaproof.measure.records import Array
from deltaproof.measure.specs import Checkpoint
from deltaproof.study.exhibits import Exhibit
from deltaproof.study.group import Group
from deltaproof.study.quantity import Context, Evidence, Quantity

Section = Literal["first third", "middle third", "last third", "outer thirds", "first half", "second half"]
Summary = Callable[[Array], Any]


def section_mean(values: Array, section: Section) -> float:
    third, half = max(1, len(values) // 3), len(values) // 2
    first, middle, last = values[:third], values[third:-third], values[-third:]
    sections = {"first third": first, "middle third": middle, "last third": last, "outer thirds": np.r_[first, last]}
    chosen = (sections | {"first half": values[:half], "second half": values[half:]})[section]
    return chosen.mean() if len(chosen) else np.nan


@dataclass(frozen=True)
class ByLayer[R]:
    """One measurement of each run of a group or, with `versus`, of each pair of runs from two groups."""

    group: Group
    key: str
    """Its name in curves and in published spreads."""
    measure: str
    stage: Callable[[Group, Checkpoint], Recorded[R]]
    values: Callable[..., Array]
    """From one run's record, or from a pair's two."""
    versus: Group | None = None
    extra: Context = Context()  # noqa: RUF009

    def mean(self) -> Quantity:
        return self.summarised(self.measure, np.mean, self.group.spreads.get(self.key))

    def ratio(self, upper: Section, lower: Section) -> Quantity:
        measure = f"{self.measure} ({upper} / {lower})"
        plain = self.summarised(measure, lambda values: section_mean(values, upper) / section_mean(values, lower))
        return replace(plain, compute=lambda evidence: plain.compute(evidence).as_ratio())

    def rise(self, upper: Section, lower: Section) -> Quantity:
        measure = f"{self.measure} ({upper} − {lower})"
        return self.summarised(measure, lambda values: section_mean(values, upper) - section_mean(values, lower))

    def layers_above(self, other: ByLayer[R]) -> Quantity:
        """A count to show, with no interval."""
        both = self.mean() - other.mean()

        def compute(evidence: Evidence) -> Estimate:
            ours, theirs = (side._curve(evidence, side._seeds()) for side in (self, other))
            return Estimate.over_seeds([(ours > theirs).sum()])

        return replace(both, measure=f"layers with a positive gap in {self.measure}", compute=compute)

    def summarised(self, measure: str, summary: Summary, published: Spread | None = None) -> Quantity:
        lender = self._lender()

        def compute(evidence: Evidence) -> Estimate:
            lent = lender._estimate(evidence, summary, None).spread("this study's other seeds") if lender else None
            return self._estimate(evidence, summary, lent or published)

        context = sum((group.context() for group in self._groups()), self.extra)
        context += Context(self._needs() + (lender._needs() if lender else ()), shows=(self._curves,))
        return Quantity("–".join(group.name for group in self._groups()), measure, compute, context)

    def _groups(self) -> list[Group]:
        return [self.group, self.versus] if self.versus else [self.group]

    def _needs(self) -> tuple[Recorded[R], ...]:
        return tuple(self.stage(group, recipe) for group in self._groups() for recipe in group.recipes)

    def _seeds(self) -> list[int]:
        return sorted({recipe.seed for group in self._groups() for recipe in group.recipes})

    def _lender(self) -> ByLayer[R] | None:
        lenders = [group.lender or group for group in self._groups()]
        if len(self._seeds()) > 1 or any(len(lender.recipes) == 1 for lender in lenders):
            return None
        return replace(self, group=lenders[0], versus=lenders[1] if self.versus else None)

    def _curve(self, evidence: Evidence, seeds: Sequence[int], first: int | None = None) -> Array:
        """The mean over these seeds' runs or pairs of runs, or over those whose first run has the seed `first`.

        Runs of one seed share their data's order, so pairs avoid them.
        """
        sides = [[(group, recipe) for recipe in group.recipes if recipe.seed in seeds] for group in self._groups()]
        every = [runs for runs in product(*sides) if first in (None, runs[0][1].seed)]
        unlike = [runs for runs in every if len({recipe.seed for _, recipe in runs}) == len(runs)]
        return np.mean([self.values(*(evidence.read(self.stage(*run)) for run in runs)) for runs in unlike or every], 0)

    def _estimate(self, evidence: Evidence, summary: Summary, borrowed: Spread | None) -> Estimate:
        def statistic(seeds: Sequence[int]) -> float:
            with np.errstate(divide="ignore", invalid="ignore"):
                return float(summary(self._curve(evidence, seeds)))

        if self.versus:
            return Estimate.jackknife(statistic, self._seeds(), borrowed)
        return Estimate.over_seeds([statistic([seed]) for seed in self._seeds()], borrowed)

    def _curves(self, evidence: Evidence) -> Iterator[Exhibit]:
        seeds, versus = self._seeds(), self.versus.cell if self.versus else None
        for seed in seeds:
            curve = self.group.series(self.key, seed, self._curve(evidence, seeds, first=seed))
            yield curve.model_copy(update={"versus": versus})
