"""What measurements return. Each checks on construction what must hold for any model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
OVERFLOWED = float(np.finfo(np.float32).max)
"""What a training log has for a number too large for float32."""


def _check(name: str, values: Array, low: float = -np.inf, high: float = np.inf) -> None:
    if not (np.isfinite(values).all() and (values >= low).all() and (values <= high).all()):
        raise FloatingPointError(f"A measured {name} is not a number from {low} to {high}.")


@dataclass(frozen=True)
class SpectraRecord:
    """One entry for each matrix inside a block. The ranks of an unchanged matrix are NaN."""

    names: list[str]
    roles: list[str]
    layers: Array
    frobenius: Array
    effective_rank: Array
    """exp of the entropy of σ²/Σσ²."""
    roy_vetterli_rank: Array
    """exp of the entropy of σ/Σσ."""
    leading: Array
    """The largest singular values, padded with zeros."""
    unmoved: float
    """The share of these matrices' entries that training left as they were."""

    def __post_init__(self) -> None:
        _check("norm", self.frobenius, 0)
        _check("effective rank", self.effective_rank[self.frobenius > 0], 1 - 1e-6)

    def energy(self, k: int) -> Array:
        """The share of each matrix's squared norm in its top k directions."""
        with np.errstate(invalid="ignore"):
            return (self.leading[:, :k].astype(float) ** 2).sum(1) / self.frobenius**2

    def of_role(self, values: Array, role: str) -> Array:
        """The values of one role's matrices, by layer."""
        return values[np.array(self.roles) == role]

    def layer_norms(self) -> Array:
        return np.sqrt(np.bincount(self.layers, self.frobenius**2))


@dataclass(frozen=True)
class FactorsRecord:
    """The top singular triplets of every matrix's delta, taken as [out, in] and stacked in the order of `names`."""

    names: list[str]
    roles: list[str]
    shapes: list[list[int]]
    left: Array
    """[Σ out, k], scaled by the singular values."""
    right: Array
    """[Σ in, k], orthonormal."""

    def factors(self) -> dict[str, tuple[Array, Array]]:
        rows, columns = np.cumsum(self.shapes, axis=0)[:-1].T
        return dict(
            zip(self.names, zip(np.split(self.left, rows), np.split(self.right, columns), strict=True), strict=True)
        )


@dataclass(frozen=True)
class DirectionsRecord:
    """Top directions on the residual-stream side, as [layers, k, width] in float16."""

    attn: Array
    mlp: Array


@dataclass(frozen=True)
class TrainingRecord:
    steps: list[dict[str, float]]
    offloaded: bool
    """Whether the optimizer's state was kept in host memory."""

    @property
    def dropped(self) -> int:
        """How many steps' gradients overflowed."""
        return sum(step.get("grad_norm") == OVERFLOWED for step in self.steps)


@dataclass(frozen=True)
class BehaviourRecord:
    rewards: Array
    """Empty if there is no reward."""
    kl: Array
    """log π/π₀ summed over each completion; empty unless it was asked for."""
    prompts: int
    """How many distinct prompts the trial goes round."""

    def __post_init__(self) -> None:
        _check("reward", self.rewards, 0, 1)
        _check("KL", self.kl)


@dataclass(frozen=True)
class ScaleRecord:
    scale: float
    target: float
    matched: bool
    """False if no scale in the searched range gives the target."""


@dataclass(frozen=True)
class ExamplesRecord:
    prompts: list[str]
    completions: list[str]


@dataclass(frozen=True)
class StreamsRecord:
    pooled: Array
    """[layers, texts, width]."""


@dataclass(frozen=True)
class CosineRecord:
    by_layer: Array

    def __post_init__(self) -> None:
        _check("cosine", self.by_layer, -1 - 1e-9, 1 + 1e-9)


@dataclass(frozen=True)
class ActivityRecord:
    """How one model's texts use each layer's SAE features."""

    top: Array
    """[layers, n]: the features of highest mean activation, padded with -1."""
    fires: Array
    """[layers, texts, features / 8]: packed bits."""


@dataclass(frozen=True)
class FeaturesRecord:
    """A tuned model's features beside its base's, by layer."""

    top: Array
    base_top: Array
    changed: Array
    changed_resampled: Array
    """The last layer's count on each bootstrap resample of the texts."""

    @property
    def jaccard(self) -> Array:
        return jaccard(self.top, self.base_top)


@dataclass(frozen=True)
class FitRecord:
    """How well each layer's SAE fits a model's held-out tokens."""

    explained: Array
    l0: Array
    dead: Array
    """The share of features that fire on none of them."""
    expansion: Array

    def __post_init__(self) -> None:
        _check("explained variance", self.explained, high=1)


def by_prompt(values: Array, prompts: int) -> Array:
    """The mean for each prompt of a trial's first values. Completions of one prompt are not independent."""
    which = np.arange(len(values)) % prompts
    return np.bincount(which, values) / np.bincount(which)


def jaccard(first: Array, second: Array) -> Array:
    """The overlap of two sets of features in each layer. Two empty sets are the same set."""
    sets = ((set(a[a >= 0]), set(b[b >= 0])) for a, b in zip(first, second, strict=True))
    return np.array([len(a & b) / len(a | b) if a | b else 1.0 for a, b in sets])


def alignment(first: Array, second: Array) -> Array:
    """By layer, the mean over one run's directions of the best |cosine| with the other's, taken both ways round."""
    cosines = np.abs(first.astype(float) @ second.astype(float).transpose(0, 2, 1))
    return (cosines.max(2).mean(1) + cosines.max(1).mean(1)) / 2


def cosine(first: Array, second: Array) -> CosineRecord:
    """Of two models' pooled streams, text by text."""
    a, b = first.astype(float), second.astype(float)
    return CosineRecord(((a * b).sum(2) / np.sqrt((a * a).sum(2) * (b * b).sum(2))).mean(1))
