"""The spec of a survey of two models' files."""

from dataclasses import dataclass
from typing import Any

from deltaproof.cache.stage import Recorded, Workshop
from deltaproof.inputs import Model
from deltaproof.measure.records import Array
lazy from deltaproof.scanning.survey import survey


@dataclass(frozen=True)
class SurveyRecord:
    matrices: list[dict[str, Any]]
    skipped: list[dict[str, str]]
    directed: list[str]
    """The matrices whose top directions were kept."""
    directions: Array
    """[matrices, 5, width] on the residual stream's side."""


@dataclass(frozen=True)
class Survey(Recorded[SurveyRecord]):
    """The spectrum of every matrix, without loading either model."""

    base: Model
    tuned: Model
    with_directions: bool = False

    record, portable = SurveyRecord, True

    @property
    def label(self) -> str:
        return f"spectra of {self.tuned.label}"

    def compute(self, shop: Workshop) -> SurveyRecord:
        return survey(self, shop)
