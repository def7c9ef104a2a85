"""Specs of what a run trains on."""

from dataclasses import dataclass

from deltaproof.cache.stage import Recorded, Workshop
from deltaproof.errors import require, require_positive
from deltaproof.inputs import ExampleFile, PairFile, Prompts, Reward, Weights
from deltaproof.measure.specs import arithmetic
from deltaproof.verifiers import Problems, Verifier
lazy from deltaproof.train.stored import draft, given_examples, given_pairs, select, solutions


@dataclass(frozen=True)
class Completions:
    """Groups of completions of the same size, in order, with their log-probabilities under the base model."""

    prompts: list[list[int]]
    tokens: list[list[int]]
    logprobs: list[list[float]]
    labels: list[bool] | None = None
    """Whether each is wanted, for completions that stand alone."""


@dataclass(frozen=True)
class Stored(Recorded[Completions]):
    record = Completions

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop)


@dataclass(frozen=True)
class Drafts(Stored):
    """Samples from the base model, drawn once for every reward and every way of pairing them."""

    base: Weights
    prompts: Prompts | Problems
    count: int = 2000
    """How many prompts."""
    samples: int = 4
    """Completions of each."""
    completion_tokens: int = 48
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "count", "samples", "completion_tokens")

    @property
    def label(self) -> str:
        return f"samples for pairs from {self.base.label}" + f", draw {self.seed}" * bool(self.seed)

    def compute(self, shop: Workshop) -> Completions:
        return draft(self, shop)


@dataclass(frozen=True)
class Pairs(Stored):
    """The best of each prompt's drafts, then the worst."""

    drafts: Drafts
    reward: Reward | Verifier
    count: int = 1626
    among: int = 4
    """How many of a prompt's drafts compete."""
    widest: bool = True
    """Keep the pairs with the widest reward gap, or else simply the first."""

    def __post_init__(self) -> None:
        require(
            2 <= self.among <= self.drafts.samples, f"A pair needs 2 to {self.drafts.samples} drafts to choose among."
        )
        require(0 < self.count <= self.drafts.count, f"pairs must be from 1 to pair_prompts, {self.drafts.count}.")

    @property
    def label(self) -> str:
        return f"{'pairs' if self.widest else 'unfiltered pairs'} by {self.reward} of {self.drafts.label}"

    def compute(self, shop: Workshop) -> Completions:
        return select(self, shop)


@dataclass(frozen=True)
class GivenPairs(Stored):
    """Pairs from a file."""

    base: Weights
    file: PairFile
    max_tokens: int = 128
    """Prompt and completion are cut to this length together."""

    @property
    def label(self) -> str:
        return f"pairs from {self.file.label}"

    def compute(self, shop: Workshop) -> Completions:
        return given_pairs(self, shop)


@dataclass(frozen=True)
class GivenExamples(Stored):
    """Single completions from a file, each wanted or not."""

    base: Weights
    file: ExampleFile
    max_tokens: int = 128

    @property
    def label(self) -> str:
        return f"examples from {self.file.label}"

    def compute(self, shop: Workshop) -> Completions:
        return given_examples(self, shop)


@dataclass(frozen=True)
class Solutions(Stored):
    """Generated problems, each with its right answer."""

    base: Weights
    prompts: Problems
    count: int

    @property
    def label(self) -> str:
        return f"solutions of {self.prompts.verifier} problems"

    def compute(self, shop: Workshop) -> Completions:
        return solutions(self, shop)


@dataclass(frozen=True)
class Rollouts:
    """Samples that the run draws itself, as often as its method asks."""

    prompts: Prompts | Problems
    reward: Reward | Verifier
    samples: int = 4
    """Completions of each prompt."""
    completion_tokens: int = 48

    def __post_init__(self) -> None:
        require_positive(self, "completion_tokens")
        require(self.samples > 1, "A group needs at least two samples.")


Data = Pairs | GivenPairs | GivenExamples | Solutions | Rollouts


def goal(data: Data) -> str:
    """A word for what the data teaches."""
    if isinstance(data, GivenPairs | GivenExamples):
        return data.file.label
    return data.prompts.verifier.label if isinstance(data, Solutions) else data.reward.label
