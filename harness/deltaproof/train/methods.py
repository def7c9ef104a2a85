"""The table of methods: where each gets its completions, which of them it reads, and its usual settings."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

from deltaproof.errors import InputError, require

Source = Literal["stored", "offline", "rounds", "online"]
Takes = Literal["best", "pairs", "thumbs", "groups", "duels"]

PAPERS_RATE = 1.41e-5
ROUNDS = {"offline": 1, "rounds": 4}
STACK = "stack"


@dataclass(frozen=True)
class Method:
    """Only the fields that are compared are in a key. The name and the version stand for the loss and its needs."""

    name: str
    loss: str | Callable[..., Any] = field(compare=False)
    """A function, or its name in `objectives`."""
    source: Source
    """Data that is stored beforehand; or groups that are sampled once, in each of four rounds, or at every step."""
    takes: Takes
    """Of a group: its best completion; its best and its worst; each alone, with a label; all of them; or half of
    them, each with its chance of beating the other half, which a rival writes."""
    beta: float = field(compare=False)
    """Zero if the loss has none."""
    learning_rate: float = field(default=PAPERS_RATE, compare=False)
    dropout: bool = field(default=False, compare=False)
    title: str = field(default="", compare=False)
    version: int = 1
    reference: bool = True
    per_token: bool = False
    """Whether the loss is a mean over tokens, or else over groups."""
    epochs: int = 1
    """Updates on each batch."""
    task: str | None = field(default=None, compare=False)
    """For a method that needs a verifier, its usual one."""
    scorer: bool = field(default=False, compare=False)
    """Whether it trains a reward model, and no policy."""
    critic: bool = field(default=False, compare=False)
    """Whether it trains a value network beside the policy."""
    mismatched: bool = field(default=False, compare=False)
    """Whether the policy and its reference also read each completion after another's prompt."""
    rescores: bool = field(default=False, compare=False)
    """Whether π_old comes from a pass of its own even at one epoch, which matters only with dropout."""
    imitates: bool = field(default=False, compare=False)
    """Whether its loss raises a completion's likelihood for its own sake, and not only against another's."""

    def __str__(self) -> str:
        return self.title or self.name.upper()

    @property
    def batch(self) -> int:
        """Prompts a step: 16 stored pairs or as many completions, or 4 prompts to sample for."""
        return 4 if self.source != "stored" else 32 if self.takes == "thumbs" else 16

    @property
    def reference_passes(self) -> int:
        """At each step. Stored data and rounds bring their reference's log-probabilities with them."""
        return (self.source == "online") + self.mismatched

    def needs_old_pass(self, dropout: bool) -> bool:
        return self.epochs > 1 or (self.rescores and dropout)


_DPO, _GRPO = (
    Method("dpo", "dpo", "stored", "pairs", 0.1),
    Method("grpo", "grpo", "online", "groups", 0.04, per_token=True),
)
_SFT = Method("sft", "sft", "stored", "best", 0, 2e-5, reference=False, per_token=True, imitates=True)
_SCORER = Method("reward_model", "bradley_terry", "stored", "pairs", 0.01, 1e-4, reference=False, scorer=True)

METHODS = {
    its.name: its
    for its in (
        _DPO,
        replace(_GRPO, dropout=True),
        Method("rloo", "rloo", "online", "groups", 0.05, 1e-5, dropout=True, rescores=True),
        _SFT,
        replace(_SFT, name="rejection", source="rounds", title="rejection sampling"),
        replace(_SCORER, title="reward model"),
        Method("ppo", "ppo", "online", "groups", 0.05, per_token=True, epochs=4, critic=True),
        Method("ipo", "ipo", "stored", "pairs", 0.1),
        Method("orpo", "orpo", "stored", "pairs", 0.1, 8e-6, reference=False, imitates=True),
        Method("simpo", "simpo", "stored", "pairs", 2.0, 1e-6, reference=False, title="SimPO"),
        Method("kto", "kto", "stored", "thumbs", 0.1, 5e-6, mismatched=True),
        replace(_GRPO, name="offline_pg", source="offline", title="offline policy gradient"),
        replace(_DPO, name="offline_dpo", source="offline", title="offline DPO"),
        replace(_DPO, name="online_dpo", source="online", title="online DPO"),
        replace(_DPO, name="iterative_dpo", source="rounds", title="iterative DPO"),
        Method("rebel", "rebel", "online", "groups", 0.05, 3e-6, epochs=4),
        Method("nash_md", "nash_md", "online", "duels", 0.1, title="Nash-MD"),
        replace(_GRPO, name="rlvr", task="arithmetic"),
        replace(_GRPO, name="outcome", task="steps", title="outcome rewards"),
        replace(_GRPO, name="process", loss="process", task="steps", title="process rewards"),
    )
}
IN_TRL = ("dpo", "grpo", "rloo", "sft", "reward_model", "ipo", "orpo", "simpo", "kto", "rlvr", "outcome")


def lookup(name: str | Method) -> Method:
    if isinstance(name, Method):
        return name
    require(name in METHODS, f"--method takes {', '.join([*METHODS, STACK])} or FILE.py:NAME, not {name!r}.")
    return METHODS[name]


def from_file(text: str) -> Method:
    """Read `FILE.py:NAME`. This runs the file."""
    file, _, name = text.rpartition(":")
    require(Path(file).is_file(), f"There is no file {file}; --method takes FILE.py:NAME for a method of your own.")
    found = runpy.run_path(file).get(name)
    if not isinstance(found, Method):
        raise InputError(f"{file} has no function {name} under @deltaproof.method; pass one that is to --method.")
    return found


def method(
    *,
    version: int,
    source: Source = "stored",
    takes: Takes = "pairs",
    beta: float = 0.1,
    learning_rate: float = PAPERS_RATE,
    per_token: bool = False,
    epochs: int = 1,
) -> Callable[[Callable[..., Any]], Method]:
    """Make a method of `loss(logprobs, batch, beta)`. Its runs are cached by its name and `version`, not its code."""
    require(source in get_args(Source), f"source= takes one of {', '.join(get_args(Source))}, not {source!r}.")
    offered = ["best", "pairs", "thumbs" if source == "stored" else "groups", *["duels"] * (source == "online")]
    require(takes in offered, f"With source={source!r}, takes= is one of {', '.join(offered)}, not {takes!r}.")
    require(epochs > 0, "epochs= must be above zero.")

    def declare(loss: Callable[..., Any]) -> Method:
        require(loss.__name__ not in (*METHODS, STACK), f"deltaproof has a method {loss.__name__}; rename yours.")
        options: dict[str, Any] = {"version": version, "per_token": per_token, "epochs": epochs}
        return Method(loss.__name__, loss, source, takes, beta, learning_rate, imitates=takes == "best", **options)

    return declare
