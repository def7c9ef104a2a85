"""The fast engine's sources of batches: stored pairs, or samples from the policy as it stands."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from deltaproof.cache.stage import Workshop
from deltaproof.lm.kernels import fix, frozen, has_dropout
from deltaproof.lm.policy import Policy
from deltaproof.lm.sampling import Stream, sample
from deltaproof.lm.scoring import Group, logprobs
from deltaproof.train import feed
from deltaproof.train.objectives import OBJECTIVES, Batch
from deltaproof.train.recipes import Recipe, Rollouts


class MicroBatch(NamedTuple):
    groups: list[Group]
    batch: Batch


def batches(recipe: Recipe, policy: Policy, shop: Workshop) -> Iterator[list[MicroBatch]]:
    """The micro-batches of each step."""
    size = recipe.micro_batch or recipe.batch
    cuts = [slice(start, start + size) for start in range(0, recipe.batch, size)]
    if isinstance(recipe.data, Rollouts):
        return _online(recipe, recipe.data, policy, shop, cuts)
    schedule = feed.pair_schedule(recipe, shop.read(recipe.data))
    steps = (schedule[start : start + recipe.batch] for start in range(0, len(schedule), recipe.batch))
    return ([_stored(pairs[cut], policy) for cut in cuts] for pairs in steps)


def micro_batch(groups: list[Group], reference: Tensor, rewards: Tensor | None, old: Tensor | None) -> MicroBatch:
    """Shape rows of completions into groups."""
    shape = len(groups), -1, reference.shape[1]
    lengths = torch.tensor([[len(tokens) for tokens in group.completions] for group in groups])
    mask = (torch.arange(shape[2]) < lengths[:, :, None]).to(reference)
    rewards = None if rewards is None else rewards.to(reference)
    return MicroBatch(groups, Batch(mask, reference.view(shape), rewards, None if old is None else old.view(shape)))


def _stored(pairs: list[feed.Pair], policy: Policy) -> MicroBatch:
    reference = pad_sequence([torch.tensor(row) for pair in pairs for row in pair.reference], batch_first=True)
    return micro_batch([pair.group for pair in pairs], reference.to(policy.hardware.device), None, None)


def _online(
    recipe: Recipe, data: Rollouts, policy: Policy, shop: Workshop, cuts: list[slice]
) -> Iterator[list[MicroBatch]]:
    reference = Policy.load(shop.folder(recipe.base), policy.hardware)
    reward = feed.rewarder(recipe, data, shop, policy.hardware)
    schedule = feed.prompt_schedule(recipe, data, shop)
    second_pass = OBJECTIVES[recipe.method].needs_old and has_dropout(policy.network)
    head = reference.head_matrix()
    fix(reference.body, policy.hardware.dtype)
    for start in range(0, len(schedule), recipe.batch):
        prompts = [prompt for prompt in schedule[start : start + recipe.batch] for _ in range(data.samples)]
        stream = Stream("training", recipe.seed, start * data.samples)
        with torch.no_grad(), frozen(policy.body, policy.hardware.dtype):
            tokens = [one.tokens for one in sample(policy, prompts, data.completion_tokens, stream)]
            starts = range(0, len(tokens), data.samples)
            groups = [Group(prompts[row], tokens[row : row + data.samples]) for row in starts]
            olds = [logprobs(policy, groups[cut]) if second_pass else None for cut in cuts]
            references = [logprobs(reference, groups[cut], head) for cut in cuts]
        rewards = reward([prompt + ids for prompt, ids in zip(prompts, tokens, strict=True)]).view(len(groups), -1)
        yield [
            micro_batch(groups[cut], its, rewards[cut], old)
            for cut, its, old in zip(cuts, references, olds, strict=True)
        ]
