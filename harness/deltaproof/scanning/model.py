"""A scan as data. Its JSON file is `Scan`."""

from typing import Literal

from deltaproof.study.exhibits import Frozen


class Matrix(Frozen):
    """One matrix's delta. An unchanged one has no ranks and no energy."""

    name: str
    layer: int | None
    role: str
    shape: list[int]
    frobenius: float
    relative: float | None
    """Its norm over the base matrix's."""
    effective_rank: float | None
    roy_vetterli_rank: float | None
    top1_energy: float | None
    singular_values: list[float]
    """The ten largest."""
    noise_frobenius: float
    """The norm that storing the tuned weights in 16 bits adds; 0 if they have more."""
    noise_singular_value: float
    noise_rank: float | None
    """The effective rank of that noise alone."""
    above_noise: bool
    """Whether more than half of the delta's energy is not rounding."""


class Skipped(Frozen):
    name: str
    reason: str


class Interval(Frozen):
    """With its 95% interval from a bootstrap over prompts."""

    estimate: float | None
    low: float | None
    high: float | None


class Cut(Frozen):
    k: int
    reward: float
    recovery: Interval | None
    """None unless the full-rank delta clearly moves the reward."""


class Ablation(Frozen):
    base_reward: float
    tuned_reward: float
    full_rank_reward: float
    """With embeddings, biases and norms returned to base, as in every cut."""
    cuts: list[Cut]


class Scanned(Frozen):
    name: str
    revision: str
    matrices: list[Matrix]
    skipped: list[Skipped]
    notes: list[str] = []
    activation_cosine: list[float] | None = None
    kl: Interval | None = None
    ablation: Ablation | None = None
    jaccard: list[float] | None = None
    changed_features: list[int] | None = None


class Alignment(Frozen):
    """Of two models' top five directions, in each layer that both changed."""

    models: tuple[str, str]
    role: str
    layers: list[int]
    values: list[float]


class Scan(Frozen):
    format: Literal[1] = 1
    base: str
    revision: str
    models: list[Scanned]
    alignments: list[Alignment]
