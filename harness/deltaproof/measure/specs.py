"""Specs of the measurements of weights and of behaviour."""

import json
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from deltaproof.cache.stage import Recorded, Stage, Workshop, parts
from deltaproof.errors import require, require_positive
from deltaproof.inputs import Model, Prompts, Reward, Weights
from deltaproof.measure import records
from deltaproof.verifiers import Problems, Verifier
lazy from deltaproof.hardware import detect
lazy from deltaproof.measure.behaviour import evaluate, evaluation_hardware, match_scale, write_examples
lazy from deltaproof.measure.spectra import decompose, measure_spectra, top_directions

Part = Literal["all", "matrices", "others", "top", "tail", "random"]

TRAINING_LOG = "training.json"
MAX_RANK = 50
"""How many singular triplets of each matrix are kept."""


@dataclass(frozen=True)
class Checkpoint(Stage):
    """A stage whose result is a tuned copy of `base`."""

    base: Weights
    _: KW_ONLY
    seed: int = 42
    master_weights: Literal["float32", "bf16"] = "float32"
    """The type in which the weights were held between steps."""

    @property
    def origin(self) -> Model:
        return self.base.origin


@dataclass(frozen=True)
class Spectra(Recorded[records.SpectraRecord]):
    checkpoint: Checkpoint

    record, portable = records.SpectraRecord, True

    @property
    def label(self) -> str:
        return f"spectra of {self.checkpoint.label}"

    def compute(self, shop: Workshop) -> records.SpectraRecord:
        return measure_spectra(self.checkpoint, shop)


@dataclass(frozen=True)
class Factors(Recorded[records.FactorsRecord]):
    """The one decomposition of a run, from which every rank k is cut."""

    checkpoint: Checkpoint

    record = records.FactorsRecord

    @property
    def label(self) -> str:
        return f"decomposition of {self.checkpoint.label}"

    def compute(self, shop: Workshop) -> records.FactorsRecord:
        return decompose(self.checkpoint, shop)


@dataclass(frozen=True)
class Directions(Recorded[records.DirectionsRecord]):
    factors: Factors
    k: int = 5

    record, portable = records.DirectionsRecord, True

    @property
    def label(self) -> str:
        return f"top directions of {self.factors.checkpoint.label}"

    def compute(self, shop: Workshop) -> records.DirectionsRecord:
        return top_directions(shop.read(self.factors), self.k)


@dataclass(frozen=True)
class Training(Recorded[records.TrainingRecord]):
    """A run's log, kept apart so that it outlives the checkpoint."""

    checkpoint: Checkpoint

    record, portable = records.TrainingRecord, True

    @property
    def label(self) -> str:
        return f"log of {self.checkpoint.label}"

    def compute(self, shop: Workshop) -> records.TrainingRecord:
        return records.TrainingRecord(**json.loads(shop.path(self.checkpoint).joinpath(TRAINING_LOG).read_text()))


@dataclass(frozen=True)
class Edit:
    """A part of one run's delta."""

    checkpoint: Checkpoint
    part: Part = "all"
    """`matrices` are those inside blocks, and `others` the embeddings, biases and norms. `top` and `tail` are the
    first k directions of each matrix and the remainder; `random` has the norm of `top` in a random direction."""
    k: int | None = None
    scale: float | Scale = 1.0

    def __post_init__(self) -> None:
        if self.part in ("top", "tail", "random"):
            require(self.k is not None and 1 <= self.k <= MAX_RANK, f"k is from 1 to {MAX_RANK}, not {self.k}.")

    @property
    def label(self) -> str:
        part = "" if self.part == "all" else f"{self.part}{f' {self.k}' if self.k else ''} of "
        return f"{'scaled ' * (self.scale != 1)}{part}{self.checkpoint.label}"

    def needs(self) -> list[Stage]:
        factors = [Factors(self.checkpoint)] if self.k else []
        return [self.checkpoint, *factors, *([self.scale] if isinstance(self.scale, Scale) else [])]


@dataclass(frozen=True)
class Variant:
    """A base model plus some edits."""

    base: Weights
    edits: tuple[Edit, ...] = ()

    @property
    def label(self) -> str:
        return " + ".join(edit.label for edit in self.edits) or self.base.label

    def needs(self) -> tuple[Stage, ...]:
        edited = [stage for edit in self.edits for stage in edit.needs()]
        return tuple(dict.fromkeys([*parts((self.base,), Stage), *edited]))


@dataclass(frozen=True)
class Trial:
    """An endless stream of prompts and random numbers, the same for every model that is put through it."""

    prompts: Prompts | Problems
    completion_tokens: int
    seed: int

    def __post_init__(self) -> None:
        require_positive(self, "completion_tokens")


def arithmetic(shop: Workshop) -> dict[str, str]:
    """The condition of a stage that runs in the hardware's fastest arithmetic."""
    return {"arithmetic": detect(shop.device).arithmetic}


def _sampling_conditions(base: Weights, shop: Workshop) -> dict[str, str]:
    return {"arithmetic": evaluation_hardware(base, shop).arithmetic}


@dataclass(frozen=True)
class Behaviour(Recorded[records.BehaviourRecord]):
    """The rewards of a stretch of a trial. A longer evaluation adds a stretch and keeps the first."""

    variant: Variant
    trial: Trial
    reward: Reward | Verifier | None
    start: int
    stop: int
    kl: bool = False

    record, portable, version = records.BehaviourRecord, True, 2

    def __post_init__(self) -> None:
        require(0 <= self.start < self.stop, "An evaluation needs at least one completion.")

    @property
    def label(self) -> str:
        return f"completions {self.start + 1} to {self.stop} of {self.variant.label}"

    def needs(self) -> tuple[Stage, ...]:
        return (*self.variant.needs(), *parts(self.reward, Stage))

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return _sampling_conditions(self.variant.base, shop)

    def compute(self, shop: Workshop) -> records.BehaviourRecord:
        return evaluate(self, shop)


@dataclass(frozen=True)
class Scale(Recorded[records.ScaleRecord]):
    """The factor on a delta at which its mean reward, or its KL from base, equals another model's."""

    edit: Edit
    target: Behaviour
    match: Literal["rewards", "kl"]

    record, portable = records.ScaleRecord, True

    @property
    def label(self) -> str:
        return f"scale at which {self.edit.label} has the {self.match} of {self.target.variant.label}"

    def at(self, scale: float) -> Behaviour:
        variant = Variant(self.edit.checkpoint.base, (replace(self.edit, scale=scale),))
        return replace(self.target, variant=variant, kl=self.match == "kl")

    def needs(self) -> tuple[Stage, ...]:
        return (*self.edit.needs(), self.target)

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return self.target.conditions(shop)

    def compute(self, shop: Workshop) -> records.ScaleRecord:
        return match_scale(self, shop)


@dataclass(frozen=True)
class Examples(Recorded[records.ExamplesRecord]):
    """A few completions to read. Exports carry them, so the trial's prompts must be free to publish."""

    variant: Variant
    trial: Trial
    count: int = 4

    record, portable = records.ExamplesRecord, True

    @property
    def label(self) -> str:
        return f"examples from {self.variant.label}"

    def needs(self) -> tuple[Stage, ...]:
        return self.variant.needs()

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return _sampling_conditions(self.variant.base, shop)

    def compute(self, shop: Workshop) -> records.ExamplesRecord:
        return write_examples(self, shop)
