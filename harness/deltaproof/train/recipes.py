"""The spec of a training run, and each method's usual one."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, get_args

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require, require_positive
from deltaproof.inputs import Prompts, Reward, Weights
from deltaproof.measure.specs import Behaviour, Checkpoint, arithmetic
from deltaproof.train.data import Data, Drafts, GivenExamples, Pairs, Rollouts, Solutions, goal
from deltaproof.train.methods import IN_TRL, Method, lookup
from deltaproof.verifiers import Problems, Verifier
lazy from deltaproof.train.run import train

Engine = Literal["fast", "trl"]


@dataclass(frozen=True)
class Recipe(Checkpoint):
    """One training run: AdamW with linear decay, no warm-up and no weight decay."""

    method: str | Method
    """A name in `METHODS`, or a user's own."""
    data: Data
    learning_rate: float
    beta: float
    dropout: bool
    """Whether the model's own dropout is on, in online sampling too."""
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
    open_ended: Literal[True] | None = None
    """Leave out the end-of-text token that closes a draft cut at its length. Imitating it teaches a model to stop."""

    def __post_init__(self) -> None:
        kind, data = self.kind, self.data
        require(self.engine in get_args(Engine), f"--engine takes fast or trl, not {self.engine!r}.")
        require(self.engine == "fast" or self.method in IN_TRL, f"TRL has no {kind}; pass --engine fast.")
        require_positive(self, "steps", "batch", "learning_rate", "max_grad_norm", *["beta"] * bool(kind.beta))
        require(kind.beta or not self.beta, f"{kind} has no beta; drop --beta.")
        require(0 <= self.seed < 2**32, f"A seed is from 0 to 2^32 - 1, not {self.seed}.")
        if isinstance(data, Rollouts):
            require(kind.source != "stored", f"{kind} trains on stored data, and samples none.")
            verified = isinstance(data.reward, Verifier)
            require(verified or not kind.task, f"{kind} needs a verifier, and no reward model.")
            require(kind.loss != "process" or goal(data) == kind.task, f"Only --verifier {kind.task} grades each step.")
        else:
            require(kind.source == "stored", f"{kind} samples its own data; drop --pairs and --examples.")
            paired = not isinstance(data, GivenExamples | Solutions)
            require(paired or kind.takes != "pairs", f"{kind} needs a chosen and a rejected completion; pass --pairs.")
        require(isinstance(data, Pairs) or not self.open_ended, "open_ended= is for pairs that are sampled beforehand.")
        if self.micro_batch is not None:
            divides = self.micro_batch > 0 and self.batch % self.micro_batch == 0
            require(divides, f"--micro-batch must divide {kind}'s batch of {self.batch} prompts.")
            require(self.micro_batch > 1 or not kind.mismatched, f"{kind} needs a --micro-batch of at least 2.")

    @classmethod
    def standard(cls, base: Weights, method: str | Method, data: Data, **changes: Any) -> Recipe:
        """A method's usual settings, but for `changes`."""
        kind = lookup(method)
        usual = cls(base, method, data, kind.learning_rate, kind.beta, kind.dropout, kind.batch)
        if kind.imitates and isinstance(data, Pairs):
            usual = replace(usual, open_ended=True)
        return replace(usual, **changes)

    @property
    def kind(self) -> Method:
        return lookup(self.method)

    @property
    def networks(self) -> list[str]:
        """Those that the method cannot do without. Stored pairs need no reward model, wherever they came from."""
        rewarded = isinstance(self.data, Rollouts) and isinstance(self.data.reward, Reward)
        needed = {"reference": self.kind.reference, "reward": rewarded, "value": self.kind.critic}
        return ["policy", *(name for name, its in needed.items() if its)]

    @property
    def label(self) -> str:
        marks = {
            "no dropout": self.kind.dropout and not self.dropout,
            "shuffled": self.shuffled,
            "bf16 weights": self.master_weights == "bf16",
            "stopped early": self.stop_at is not None,
            "unfiltered pairs": isinstance(self.data, Pairs) and not self.data.widest,
            "other pairs": isinstance(self.data, Pairs) and self.data.drafts.seed != 0,
        }
        details = [goal(self.data), f"{self.steps} steps", f"seed {self.seed}", *filter(marks.get, marks)]
        return f"{self.kind} on {self.base.label} ({', '.join(details)})"

    @property
    def memory_advice(self) -> str:
        now = self.micro_batch or self.batch
        lower = f"lower the micro-batch from {now} (--micro-batch in `train`, --set micro_batch= in a study)"
        return lower if now > 1 else super().memory_advice

    def conditions(self, shop: Workshop) -> dict[str, str]:
        return arithmetic(shop) | ({"trl": version("trl")} if self.engine == "trl" else {})

    def build(self, shop: Workshop, out: Path) -> None:
        train(self, shop, out, shop.saves(self))


@dataclass(frozen=True)
class Lesson:
    """What to train for: prompts, and a reward for their completions."""

    prompts: Prompts | Problems
    reward: Reward | Verifier
    completion_tokens: int = Rollouts.completion_tokens

    @classmethod
    def verified(cls, task: str, largest_sum: int | None = None) -> Lesson:
        problems = Problems(Verifier(task), largest_sum=largest_sum)
        return cls(problems, problems.verifier, problems.task.completion_tokens)

    def recipe(self, base: Weights, method: str | Method, steps: int, **changes: Any) -> Recipe:
        """A method on its usual data. A short run samples only the pairs that it will read."""
        kind, tokens = lookup(method), self.completion_tokens
        data: Data = Rollouts(self.prompts, self.reward, completion_tokens=tokens)
        if kind.source == "stored":
            count = min(Pairs.count, max(1, steps) * lookup("dpo").batch)
            drafts = Drafts(base, self.prompts, round(count * Drafts.count / Pairs.count), completion_tokens=tokens)
            data = Pairs(drafts, self.reward, count)
            if kind.takes == "best" and isinstance(self.prompts, Problems):
                data = Solutions(base, self.prompts, count)
        return Recipe.standard(base, method, data, steps=steps, **changes)


def stack_lessons(preference: Lesson, largest_sum: int | None = None) -> dict[str | Method, Lesson]:
    """The stages of the stack: SFT on worked sums, DPO on a preference, and GRPO with a verifier."""
    return {
        "sft": Lesson.verified("steps", largest_sum),
        "dpo": preference,
        "rlvr": Lesson.verified("arithmetic", largest_sum),
    }


def chain(base: Weights, lessons: dict[str | Method, Lesson], steps: int, **changes: Any) -> list[Recipe]:
    """Each stage starts from the last one's checkpoint, which is also its reference and the base of its delta."""
    stages: list[Recipe] = []
    for method, lesson in lessons.items():
        stages.append(lesson.recipe(stages[-1] if stages else base, method, steps, **changes))
    return stages
