"""What a run is fed at each step. Both engines read it, so they see the same data in the same order."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.hardware import Hardware
from deltaproof.lm.loading import load_tokenizer
from deltaproof.lm.prompts import load_prompts
from deltaproof.lm.rewards import Rewarder, load_reward
from deltaproof.lm.sampling import Tokens
from deltaproof.lm.scoring import Group
from deltaproof.train.data import Pairs, Rollouts, Stored
from deltaproof.train.methods import Takes
from deltaproof.train.recipes import Recipe


class Item(NamedTuple):
    """One prompt's share of a step."""

    prompt: Tokens
    completions: list[Tokens]
    logprobs: list[list[float]]
    """Under the model that wrote or first read them."""
    rewards: list[float]

    @property
    def group(self) -> Group:
        return Group(self.prompt, self.completions)

    def only(self, *rows: int) -> Item:
        completions, logprobs, rewards = self[1:]
        return Item(
            self.prompt, [completions[r] for r in rows], [logprobs[r] for r in rows], [rewards[r] for r in rows]
        )

    def select(self, takes: Takes) -> Item:
        """Where all rewards are equal, a pair is one completion twice, which has no gradient."""
        best, worst = (self.rewards.index(pick(self.rewards)) for pick in (max, min))
        return self.only(best) if takes == "best" else self.only(best, worst) if takes == "pairs" else self


def stored_schedule(recipe: Recipe, data: Stored, shop: Workshop) -> list[Item]:
    """Every item of the run in training order. A pair whose label is swapped stays swapped."""
    stored = shop.read(data)
    if recipe.open_ended:
        assert isinstance(data, Pairs)
        end = data.drafts.completion_tokens
        tokens, logprobs = [row[:end] for row in stored.tokens], [row[:end] for row in stored.logprobs]
        stored = replace(stored, tokens=tokens, logprobs=logprobs)
    if recipe.kind.scorer:  # it will be given text, without special tokens, and scores before the last
        special = set(load_tokenizer(shop.folder(recipe.base)).all_special_ids)
        stored = replace(stored, tokens=[[*(its for its in ids if its not in special), 0] for ids in stored.tokens])
    coin, takes, size = random.Random(f"labels {recipe.seed}"), recipe.kind.takes, 1 if stored.labels else 2
    pool: list[Item] = []
    for index, prompt in enumerate(stored.prompts):
        rows = slice(size * index, size * (index + 1))
        rewards = [float(stored.labels[index])] if stored.labels else [1.0, 0.0]
        if recipe.shuffled and coin.random() < 0.5:
            rewards = [1 - reward for reward in rewards]
        item = Item(prompt, stored.tokens[rows], stored.logprobs[rows], rewards)
        pool += map(item.only, range(size)) if takes == "thumbs" else [item.select(takes)] * any(rewards)
    both = takes != "thumbs" or len({item.rewards[0] for item in pool}) == 2
    require(both, f"{recipe.kind} needs some completions with a true label and some with a false one in --examples.")
    require(pool, f"{recipe.kind} learns from wanted completions, and every label given to --examples is false.")
    return _epochs(pool, recipe)


def prompt_schedule(recipe: Recipe, data: Rollouts, shop: Workshop) -> list[Tokens]:
    return _epochs(load_prompts(shop, data.prompts, load_tokenizer(shop.folder(recipe.base))), recipe)


def require_equal_lengths(prompts: list[Tokens]) -> None:
    """TRL pads on the left and scores without position ids, so it would score a short prompt at other positions."""
    lengths = set(map(len, prompts))
    require(
        len(lengths) == 1,
        f"The trl engine needs every prompt to have {max(lengths)} tokens, and one has {min(lengths)}; "
        "lengthen the short ones, or pass --engine fast.",
    )


def rewarder(recipe: Recipe, data: Rollouts, shop: Workshop, hardware: Hardware, done: int) -> Rewarder:
    """The run's reward, for whole steps from `done` on."""
    plain = load_reward(data.reward, load_tokenizer(shop.folder(recipe.base)), shop, hardware)
    size, generator = recipe.batch * data.samples, torch.Generator().manual_seed(recipe.seed)
    orders = (torch.randperm(size, generator=generator) for _ in range(recipe.steps))

    def shuffled(prompts: list[Tokens], completions: list[Tokens]) -> Tensor:
        return torch.cat([step[next(orders)] for step in plain(prompts, completions).split(size)])

    for _ in range(done):
        next(orders)
    return shuffled if recipe.shuffled else plain


def _epochs[T](pool: Sequence[T], recipe: Recipe) -> list[T]:
    shuffler, wanted = random.Random(recipe.seed), recipe.steps * recipe.batch
    order: list[T] = []
    while len(order) < wanted:
        order += shuffler.sample(pool, len(pool))
    return order[:wanted]
