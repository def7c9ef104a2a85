"""The fast engine's batches: each step's completions, with what the method's loss needs beside them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from deltaproof.cache.stage import Workshop
from deltaproof.lm.kernels import fix, frozen, has_dropout
from deltaproof.lm.loading import Tokenizer
from deltaproof.lm.policy import Policy, Reader
from deltaproof.lm.scoring import Group, logprobs, values
from deltaproof.train import feed
from deltaproof.train.data import Rollouts
from deltaproof.train.feed import Item
from deltaproof.train.objectives import Batch, estimate_advantages, standardised
from deltaproof.train.recipes import Recipe
from deltaproof.train.rollouts import duel, rollouts
from deltaproof.train.state import State, Stats
from deltaproof.verifiers import STEP_END, check_steps


class Step(NamedTuple):
    groups: list[Group]
    batch: Batch
    stats: Stats

    def cut(self, size: int) -> Iterator[tuple[list[Group], Batch]]:
        """Micro-batches of `size` groups, each only as wide as its longest completion."""
        for start in range(0, len(self.groups), size):
            groups = self.groups[start : start + size]
            width = max(len(tokens) for group in groups for tokens in group.completions)
            rows = (tensor[start : start + size] for tensor in self.batch)
            yield groups, Batch(*(tensor[:, :, :width] if tensor.dim() == 3 else tensor for tensor in rows))


class Batches:
    def __init__(self, recipe: Recipe, model: Reader, critic: Reader | None, shop: Workshop, state: State) -> None:
        self.recipe, self.model, self.critic, self.shop, self.state = recipe, model, critic, shop, state
        self.size, self.reference = recipe.micro_batch or recipe.batch, None
        if recipe.kind.reference_passes:
            self.reference = Policy.load(shop.folder(recipe.base), model.hardware)
            self.head = self.reference.head_matrix()
            fix(self.reference.body, model.hardware.dtype)

    @property
    def policy(self) -> Policy:
        assert isinstance(self.model, Policy), "a reward model writes nothing"
        return self.model

    def __iter__(self) -> Iterator[Step]:
        recipe, data = self.recipe, self.recipe.data
        if not isinstance(data, Rollouts):
            schedule = feed.stored_schedule(recipe, data, self.shop)
            for step in range(self.state.done, recipe.steps):
                with torch.no_grad():
                    ready = self._step(schedule[step * recipe.batch :][: recipe.batch], {})
                yield ready
            return
        drawn = rollouts(recipe, data, self.policy, self.reference, self.shop, self.state)
        for _ in range(self.state.done, recipe.steps):
            with torch.no_grad(), ExitStack() as stack:
                if recipe.kind.source == "online":  # the weights are packed once for sampling and scoring both
                    stack.enter_context(frozen(self.policy.body, self.policy.hardware.dtype))
                items = next(drawn)
                stats = {"reward": fmean(reward for item in items for reward in item.rewards)}
                takes = recipe.kind.takes
                ready = self._step([duel(item) if takes == "duels" else item.select(takes) for item in items], stats)
            yield ready

    def _step(self, items: list[Item], stats: Stats) -> Step:
        kind, groups = self.recipe.kind, [item.group for item in items]
        rewards = torch.tensor([item.rewards for item in items], device=self.model.hardware.device)
        batch = Batch(self._table([[1.0] * len(ids) for item in items for ids in item.completions]), rewards=rewards)
        if kind.needs_old_pass(has_dropout(self.model.network)):
            batch = batch._replace(old=self._in_pieces(lambda some: logprobs(self.policy, some), groups))
        if kind.source == "online":
            batch = batch._replace(reference=self._in_pieces(self._reference, groups))
        elif kind.reference:
            batch = batch._replace(reference=self._table([row for item in items for row in item.logprobs]))
        if critic := self.critic:
            batch = batch._replace(old_values=self._in_pieces(lambda some: values(critic, some), groups))
            batch = estimate_advantages(batch, self.recipe.beta)
        if kind.mismatched:
            batch = batch._replace(baseline=self._in_pieces(self._mismatched, groups).sum(2))
        match kind.loss:
            case "process":
                credit = [row for group in groups for row in step_advantages(group, self.policy.tokenizer)]
                batch = batch._replace(advantages=self._table(credit))
            case "orpo":
                prompts = [[1.0] * (len(prompt) - 1) + [0.0] * len(ids) for prompt, its in groups for ids in its]
                groups = [Group(prompt[:1], [prompt[1:] + ids for ids in its]) for prompt, its in groups]
                answers = [[1 - flag for flag in row] for row in prompts]
                batch = batch._replace(prompt=self._table(prompts), mask=self._table(answers))
        return Step(groups, batch, stats)

    def _reference(self, groups: Sequence[Group]) -> Tensor:
        assert self.reference is not None
        return logprobs(self.reference, groups, self.head)

    def _mismatched(self, groups: Sequence[Group]) -> Tensor:
        swapped = [Group(group.prompt, groups[place - 1].completions) for place, group in enumerate(groups)]
        return logprobs(self.policy, swapped) - self._reference(swapped)

    def _in_pieces(self, read: Callable[[Sequence[Group]], Tensor], groups: list[Group]) -> Tensor:
        pieces = (read(groups[start : start + self.size]) for start in range(0, len(groups), self.size))
        return self._table([row for piece in pieces for row in piece])

    def _table(self, rows: Sequence[Sequence[float] | Tensor]) -> Tensor:
        """From a row for each completion to [groups, completions, tokens]."""
        table = pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)
        return table.view(self.recipe.batch, -1, table.shape[1]).to(self.model.hardware.device)


def step_advantages(group: Group, tokenizer: Tokenizer) -> list[list[float]]:
    """For each token, the advantage of the step that it is part of. What follows the last step has none."""
    prompt, *texts = tokenizer.batch_decode([group.prompt, *group.completions], skip_special_tokens=True)
    grades = torch.tensor([check_steps(prompt, text) for text in texts]).float()
    rows = []
    for ids, advantages in zip(group.completions, standardised(grades[None])[0].tolist(), strict=True):
        pieces = tokenizer.batch_decode([[token] for token in ids[:-1]]) if ids[1:] else []
        ends = (len(advantages) if "\n" in piece or "." in piece else piece.count(STEP_END) for piece in pieces)
        rows.append([[*advantages, 0.0][min(step, len(advantages))] for step in accumulate(ends, initial=0)])
    return rows
