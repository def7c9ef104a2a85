"""Specs of what is measured of training itself: its memory, and a reward model's accuracy."""

from dataclasses import dataclass

from deltaproof.cache.stage import Recorded, Stage, Workshop
from deltaproof.measure.records import Array
from deltaproof.measure.specs import arithmetic
from deltaproof.train.data import Pairs
from deltaproof.train.recipes import Recipe
lazy from deltaproof.train.probing import agreement, peak_bytes


@dataclass(frozen=True)
class FootprintRecord:
    peak_bytes: int


@dataclass(frozen=True)
class Footprint(Recorded[FootprintRecord]):
    """The most that a run's tensors take at once in its first two steps, which are taken for this alone."""

    recipe: Recipe

    record, portable = FootprintRecord, True

    @property
    def label(self) -> str:
        return f"memory of {self.recipe.label}"

    def needs(self) -> tuple[Stage, ...]:
        return self.recipe.needs()

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return self.recipe.conditions(shop)

    def compute(self, shop: Workshop) -> FootprintRecord:
        return FootprintRecord(peak_bytes(self.recipe, shop))


@dataclass(frozen=True)
class AccuracyRecord:
    right: Array
    """For each pair, 1 if its chosen completion scores higher, and ½ for a tie."""


@dataclass(frozen=True)
class Accuracy(Recorded[AccuracyRecord]):
    """How often a reward model orders pairs as their own reward did."""

    model: Recipe
    pairs: Pairs

    record, portable = AccuracyRecord, True

    @property
    def label(self) -> str:
        return f"accuracy of {self.model.label}"

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop)

    def compute(self, shop: Workshop) -> AccuracyRecord:
        return AccuracyRecord(agreement(self, shop))
