"""Specs of the measurements of activations and of SAE features."""

from dataclasses import dataclass, replace
from pathlib import Path

from deltaproof.cache.stage import Recorded, Stage, Workshop
from deltaproof.errors import require_positive
from deltaproof.inputs import Model, PretrainedSAEs, Prompts, Texts
from deltaproof.measure import records
from deltaproof.measure.specs import Variant, arithmetic
lazy from deltaproof.measure.activations import pool
lazy from deltaproof.measure.features import activity, compare, fit
lazy from deltaproof.measure.sae_training import train_saes


@dataclass(frozen=True)
class Corpus:
    """The texts whose activations are read: a fixed random choice, each cut to its first tokens."""

    texts: Texts
    count: int = 500
    tokens: int = 64
    chat: Model | None = None

    def __post_init__(self) -> None:
        require_positive(self, "count", "tokens")


@dataclass(frozen=True)
class TrainedSAEs(Stage):
    """A top-k SAE for the stream entering each block, trained on the base model's own samples."""

    base: Model
    prompts: Prompts
    tokens: int = 250_000
    """Distinct tokens to train on."""
    epochs: int = 2
    sequence_tokens: int = 64
    expansion: int = 4
    k: int = 96
    batch: int = 256
    learning_rate: float = 2e-3
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "tokens", "epochs", "sequence_tokens", "expansion", "k", "batch", "learning_rate")

    @property
    def label(self) -> str:
        return f"SAEs for {self.base.label}"

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop)

    @property
    def memory_advice(self) -> str:
        return "lower --set sae_tokens, or pass trained ones to --sae"

    def build(self, shop: Workshop, out: Path) -> None:
        train_saes(self, shop, out)


SAEs = TrainedSAEs | PretrainedSAEs


def _stages(saes: SAEs) -> tuple[Stage, ...]:
    return (saes,) if isinstance(saes, Stage) else ()


@dataclass(frozen=True)
class Streams(Recorded[records.StreamsRecord]):
    """The residual stream entering each block, mean-pooled over each text."""

    variant: Variant
    corpus: Corpus

    record = records.StreamsRecord

    @property
    def label(self) -> str:
        return f"activations of {self.variant.label}"

    def needs(self) -> tuple[Stage, ...]:
        return self.variant.needs()

    def compute(self, shop: Workshop) -> records.StreamsRecord:
        return pool(self, shop)


@dataclass(frozen=True)
class Cosine(Recorded[records.CosineRecord]):
    """Between a model's pooled streams and its base's, averaged over texts."""

    variant: Variant
    corpus: Corpus

    record, portable = records.CosineRecord, True

    @property
    def label(self) -> str:
        return f"activation cosine of {self.variant.label}"

    def streams(self) -> tuple[Streams, Streams]:
        return Streams(Variant(self.variant.base), self.corpus), Streams(self.variant, self.corpus)

    def needs(self) -> tuple[Stage, ...]:
        return (*self.variant.needs(), *self.streams())

    def compute(self, shop: Workshop) -> records.CosineRecord:
        return records.cosine(*(shop.read(streams).pooled for streams in self.streams()))


@dataclass(frozen=True)
class Activity(Recorded[records.ActivityRecord]):
    variant: Variant
    corpus: Corpus
    saes: SAEs
    per_token: bool = False
    """Encode each token and pool the features, in place of encoding the pooled stream."""
    top: int = 100

    record = records.ActivityRecord

    @property
    def label(self) -> str:
        return f"{'per-token ' * self.per_token}features of {self.variant.label}"

    def needs(self) -> tuple[Stage, ...]:
        pooled = () if self.per_token else (Streams(self.variant, self.corpus),)
        return (*self.variant.needs(), *_stages(self.saes), *pooled)

    def compute(self, shop: Workshop) -> records.ActivityRecord:
        return activity(self, shop)


@dataclass(frozen=True)
class Features(Recorded[records.FeaturesRecord]):
    tuned: Activity
    threshold: float = 0.05
    """A feature has changed if the share of texts on which it fires moves by more than this."""

    record, portable = records.FeaturesRecord, True

    @property
    def label(self) -> str:
        return f"changes in the {self.tuned.label}"

    @property
    def base(self) -> Activity:
        return replace(self.tuned, variant=Variant(self.tuned.variant.base))

    def needs(self) -> tuple[Stage, ...]:
        return (*self.tuned.variant.needs(), *_stages(self.tuned.saes), self.base, self.tuned)

    def compute(self, shop: Workshop) -> records.FeaturesRecord:
        return compare(shop.read(self.base), shop.read(self.tuned), self.threshold)


@dataclass(frozen=True)
class Fit(Recorded[records.FitRecord]):
    variant: Variant
    corpus: Corpus
    saes: SAEs

    record, portable = records.FitRecord, True

    @property
    def label(self) -> str:
        return f"fit of the SAEs to {self.variant.label}"

    def needs(self) -> tuple[Stage, ...]:
        return (*self.variant.needs(), *_stages(self.saes))

    def compute(self, shop: Workshop) -> records.FitRecord:
        return fit(self, shop)
