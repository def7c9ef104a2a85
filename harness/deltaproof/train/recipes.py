"""Specs of training runs and of their data."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args

from deltaproof.cache.stage import Recorded, Workshop
from deltaproof.errors import require, require_positive
from deltaproof.inputs import Model, PairFile, Prompts, Reward
from deltaproof.measure.specs import Behaviour, Checkpoint, arithmetic

Method = Literal["dpo", "grpo", "rloo"]
Engine = Literal["fast", "trl"]

LEARNING_RATE = {"dpo": 1.41e-5, "grpo": 1.41e-5, "rloo": 1e-5}
BETA = {"dpo": 0.1, "grpo": 0.04, "rloo": 0.05}
OFFLINE = {"dpo"}
PAIRS_A_STEP, PROMPTS_A_STEP = 16, 4


@dataclass(frozen=True)
class Completions:
    """Groups of completions of the same size, in order, with their log-probabilities under the base model."""

    prompts: list[list[int]]
    tokens: list[list[int]]
    logprobs: list[list[float]]


@dataclass(frozen=True)
class Drafts(Recorded[Completions]):
    """Samples from the base model, drawn once for every reward and every way of pairing them."""

    base: Model
    prompts: Prompts
    count: int = 2000
    """How many prompts."""
    samples: int = 4
    """Completions of each."""
    completion_tokens: int = 48
    seed: int = 0

    record = Completions

    def __post_init__(self) -> None:
        require_positive(self, "count", "samples", "completion_tokens")

    @property
    def label(self) -> str:
        return f"samples for pairs from {self.base.label}" + f", draw {self.seed}" * bool(self.seed)

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop)

    def compute(self, shop: Workshop) -> Completions:
        from deltaproof.train.pairs import draft

        return draft(self, shop)


@dataclass(frozen=True)
class Pairs(Recorded[Completions]):
    """The best of each prompt's drafts, then the worst."""

    drafts: Drafts
    reward: Reward
    count: int = 1626
    among: int = 4
    """How many of a prompt's drafts compete."""
    widest: bool = True
    """Keep the pairs with the widest reward gap, or else simply the first."""

    record = Completions

    def __post_init__(self) -> None:
        require(
            2 <= self.among <= self.drafts.samples, f"A pair needs 2 to {self.drafts.samples} drafts to choose among."
        )
        require(0 < self.count <= self.drafts.count, f"pairs must be from 1 to pair_prompts, {self.drafts.count}.")

    @property
    def label(self) -> str:
        return f"{'pairs' if self.widest else 'unfiltered pairs'} by {self.reward} of {self.drafts.label}"

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop)

    def compute(self, shop: Workshop) -> Completions:
        from deltaproof.train.pairs import select

        return select(self, shop)


@dataclass(frozen=True)
class GivenPairs(Recorded[Completions]):
    """Pairs from a file."""

    base: Model
    file: PairFile
    max_tokens: int = 128
    """Prompt and completion are cut to this length together."""

    record = Completions

    @property
    def label(self) -> str:
        return f"pairs from {self.file.label}"

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop)

    def compute(self, shop: Workshop) -> Completions:
        from deltaproof.train.pairs import tokenize

        return tokenize(self, shop)


@dataclass(frozen=True)
class Rollouts:
    """Fresh samples from the policy at every step."""

    prompts: Prompts
    reward: Reward
    samples: int = 4
    """Completions of each prompt."""
    completion_tokens: int = 48

    def __post_init__(self) -> None:
        require_positive(self, "completion_tokens")
        require(self.samples > 1, "A group needs at least two samples.")


@dataclass(frozen=True)
class Recipe(Checkpoint):
    """One training run: AdamW with linear decay, no warm-up and no weight decay."""

    method: Method
    data: Pairs | GivenPairs | Rollouts
    learning_rate: float
    beta: float
    dropout: bool
    """Whether the model's own dropout is on, in sampling too."""
    batch: int
    """Prompts a step."""
    steps: int = 200
    engine: Engine = "fast"
    max_grad_norm: float = 0.5
    micro_batch: int | None = None
    """Prompts in one forward pass; the whole batch if None."""
    shuffled: bool = False
    """Destroy the signal: swap a random half of the pairs, or permute each step's rewards."""
    stop_at: Behaviour | None = None
    """End the run once its KL from base reaches this one's."""

    def __post_init__(self) -> None:
        require(self.method in get_args(Method), f"--method takes {', '.join(get_args(Method))}, not {self.method!r}.")
        require(self.engine in get_args(Engine), f"--engine takes fast or trl, not {self.engine!r}.")
        require_positive(self, "steps", "batch", "learning_rate", "beta", "max_grad_norm")
        require(0 <= self.seed < 2**32, f"A seed is from 0 to 2^32 - 1, not {self.seed}.")
        offline = self.method in OFFLINE
        require(offline != isinstance(self.data, Rollouts), f"{self.method} does not train on pairs; drop --pairs.")
        if self.micro_batch is not None:
            divides = self.micro_batch > 0 and self.batch % self.micro_batch == 0
            require(divides, f"--micro-batch must divide {self.method}'s batch of {self.batch} prompts.")

    @classmethod
    def standard(cls, base: Model, method: Method, data: Pairs | GivenPairs | Rollouts) -> "Recipe":
        """A method's usual settings. Dropout follows TRL: off for offline methods and on for online ones."""
        offline = method in OFFLINE
        return cls(
            base,
            method,
            data,
            LEARNING_RATE[method],
            BETA[method],
            not offline,
            PAIRS_A_STEP if offline else PROMPTS_A_STEP,
        )

    @property
    def label(self) -> str:
        marks = {
            "no dropout": not self.dropout and self.method not in OFFLINE,
            "shuffled": self.shuffled,
            "bf16 weights": self.master_weights == "bf16",
            "stopped early": self.stop_at is not None,
            "unfiltered pairs": isinstance(self.data, Pairs) and not self.data.widest,
            "other pairs": isinstance(self.data, Pairs) and self.data.drafts.seed != 0,
        }
        goal = self.data.file.label if isinstance(self.data, GivenPairs) else self.data.reward.label
        details = [goal, f"{self.steps} steps", f"seed {self.seed}", *(mark for mark, on in marks.items() if on)]
        return f"{self.method.upper()} on {self.base.label} ({', '.join(details)})"

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop) | ({"trl": version("trl")} if self.engine == "trl" else {})

    def build(self, shop: Workshop, out: Path) -> None:
        from deltaproof.train.run import train

        train(self, shop, out)


def sampled_data(
    base: Model, method: Method, prompts: Prompts, reward: Reward, steps: int, completion_tokens: int
) -> Pairs | Rollouts:
    """A method's usual data. A short run samples only the pairs that it will read, and keeps the usual share."""
    if method not in OFFLINE:
        return Rollouts(prompts, reward, completion_tokens=completion_tokens)
    pairs = min(Pairs.count, max(1, steps) * PAIRS_A_STEP)
    drafts = Drafts(base, prompts, round(pairs * Drafts.count / Pairs.count), completion_tokens=completion_tokens)
    return Pairs(drafts, reward, pairs)
