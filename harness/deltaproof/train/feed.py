"""What a run is fed at each step. Both engines read it, so they see the same data in the same order."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.inputs import Prompts
from deltaproof.lm.hardware import Hardware
from deltaproof.lm.loading import load_tokenizer
from deltaproof.lm.prompts import load_prompts
from deltaproof.lm.rewards import load_classifier
from deltaproof.lm.sampling import Tokens
from deltaproof.lm.scoring import Group
from deltaproof.train.recipes import Completions, Recipe, Rollouts

T = TypeVar("T")


class Pair(NamedTuple):
    group: Group
    """The chosen completion, then the rejected one."""
    reference: list[list[float]]


def pair_schedule(recipe: Recipe, pairs: Completions) -> list[Pair]:
    """Every pair of the run in training order. A pair whose label is swapped stays swapped."""
    coin = random.Random(f"labels {recipe.seed}")
    pool = []
    for index, prompt in enumerate(pairs.prompts):
        rows = [2 * index, 2 * index + 1][:: -1 if recipe.shuffled and coin.random() < 0.5 else 1]
        pool.append(Pair(Group(prompt, [pairs.tokens[row] for row in rows]), [pairs.logprobs[row] for row in rows]))
    return _epochs(pool, recipe)


def prompt_schedule(recipe: Recipe, data: Rollouts, shop: Workshop) -> list[Tokens]:
    return _epochs(load_prompts(shop, data.prompts, load_tokenizer(shop.folder(recipe.base))), recipe)


def require_equal_lengths(prompts: list[Tokens], spec: Prompts) -> None:
    """TRL pads on the left and scores without position ids, so it would score a short prompt at other positions."""
    require(
        len(set(map(len, prompts))) == 1,
        f"The trl engine needs every text of {spec.texts.label} to have at least {spec.tokens} tokens; "
        "lengthen the short ones, or pass --engine fast.",
    )


def rewarder(recipe: Recipe, data: Rollouts, shop: Workshop, hardware: Hardware) -> Callable[[list[Tokens]], Tensor]:
    """The run's reward for whole sequences."""
    classifier = load_classifier(data.reward, shop.folder(data.reward.model), hardware)
    tokenizer = load_tokenizer(shop.folder(recipe.base))
    generator = torch.Generator().manual_seed(recipe.seed)

    def reward(sequences: list[Tokens]) -> Tensor:
        rewards = classifier(tokenizer.batch_decode(sequences, skip_special_tokens=True))
        return rewards[torch.randperm(len(rewards), generator=generator)] if recipe.shuffled else rewards

    return reward


def _epochs(pool: Sequence[T], recipe: Recipe) -> list[T]:
    shuffler, wanted = random.Random(recipe.seed), recipe.steps * recipe.batch
    order: list[T] = []
    while len(order) < wanted:
        order += shuffler.sample(pool, len(pool))
    return order[:wanted]
