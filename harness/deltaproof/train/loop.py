"""The fast engine: one loop for every method."""

from collections import defaultdict
from collections.abc import Callable

import torch

from deltaproof.cache.stage import Workshop
from deltaproof.lm.hardware import Hardware
from deltaproof.lm.kernels import streamline
from deltaproof.lm.loading import Network, load_tokenizer
from deltaproof.lm.policy import Policy
from deltaproof.lm.scoring import logprobs
from deltaproof.train.batches import MicroBatch, batches
from deltaproof.train.objectives import OBJECTIVES
from deltaproof.train.optimizer import make_optimizer
from deltaproof.train.recipes import Recipe

Stats = dict[str, float]
AfterStep = Callable[[Stats], bool]
"""Called with each step's statistics. Training ends when it returns True."""


def fit(recipe: Recipe, network: Network, shop: Workshop, hardware: Hardware, after_step: AfterStep) -> None:
    streamline(network)
    policy = Policy(network.train(recipe.dropout), load_tokenizer(shop.folder(recipe.base)), hardware)
    # A tied embedding adds its few rows to the head's gradient, and needs no dense one of its own.
    embedding = network.get_input_embeddings()
    embedding.sparse = embedding.weight is policy.head.weight
    optimizer = make_optimizer(network.parameters(), recipe.learning_rate, hardware)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / recipe.steps)
    torch.manual_seed(recipe.seed)
    for step in batches(recipe, policy, shop):
        stats = backpropagate(recipe, policy, step)
        stats["grad_norm"] = torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.max_grad_norm).item()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if after_step(stats):
            return


def backpropagate(recipe: Recipe, policy: Policy, step: list[MicroBatch]) -> Stats:
    """Accumulate the gradient of the whole batch's loss."""
    objective = OBJECTIVES[recipe.method]
    sizes = [batch.mask.sum().item() if objective.per_token else len(groups) for groups, batch in step]
    stats: Stats = defaultdict(float)
    for (groups, batch), size in zip(step, sizes, strict=True):
        loss = objective.loss(logprobs(policy, groups).view_as(batch.mask), batch, recipe.beta)
        share = size / sum(sizes)
        (loss.value * share).backward()
        for name, value in ({"loss": loss.value} | loss.stats).items():
            stats[name] += value.item() * share
        if batch.rewards is not None:
            stats["reward"] += batch.rewards.mean().item() / len(step)
    return dict(stats)
