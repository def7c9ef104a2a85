"""The fast engine: one loop for every method."""

import math
from collections import defaultdict
from collections.abc import Callable

import torch

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.hardware import Hardware
from deltaproof.lm.kernels import streamline
from deltaproof.lm.loading import Network, load_scorer, load_tokenizer
from deltaproof.lm.policy import Policy, Reader
from deltaproof.lm.scoring import logprobs, values
from deltaproof.train import objectives
from deltaproof.train.batches import Batches, Step
from deltaproof.train.optimizer import drop_overflow, linear_decay, make_optimizer
from deltaproof.train.recipes import Recipe
from deltaproof.train.state import State, Stats

AfterStep = Callable[[Stats], bool]
"""Called with each step's statistics. Training ends when it returns True."""


def fit(
    recipe: Recipe,
    network: Network,
    shop: Workshop,
    hardware: Hardware,
    after_step: AfterStep,
    state: State | None = None,
) -> None:
    state, folder, model = state or State(), shop.folder(recipe.base), Reader(network, hardware)
    if network.can_generate():
        model = Policy(network, load_tokenizer(folder), hardware)
        # A tied embedding adds its few rows to the head's gradient, and needs no dense one of its own.
        embedding = network.get_input_embeddings()
        embedding.sparse = embedding.weight is model.head.weight
    critic = Reader(load_scorer(folder), hardware) if recipe.kind.critic else None
    trained = torch.nn.ModuleList([its.network for its in (model, critic) if its]).train(recipe.dropout)
    for its in trained:
        streamline(its)
    optimizer = make_optimizer(trained.parameters(), recipe.learning_rate, hardware)
    state.attach(optimizer)
    schedule, batches = linear_decay(optimizer, recipe.steps, state.done), Batches(recipe, model, critic, shop, state)
    torch.manual_seed(recipe.seed)
    state.restore_randomness()
    for step in batches:
        epochs = []
        for _ in range(recipe.kind.epochs):
            epochs.append(backpropagate(recipe, model, critic, step))
            epochs[-1]["grad_norm"] = torch.nn.utils.clip_grad_norm_(trained.parameters(), recipe.max_grad_norm).item()
            if not math.isfinite(epochs[-1]["grad_norm"]):
                drop_overflow(optimizer)
            optimizer.step()
            optimizer.zero_grad()
        schedule.step()
        if after_step({name: sum(its[name] for its in epochs) / len(epochs) for name in epochs[0]} | step.stats):
            return


def backpropagate(recipe: Recipe, model: Reader, critic: Reader | None, step: Step) -> Stats:
    """Accumulate the gradient of the whole batch's loss."""
    kind = recipe.kind
    objective = getattr(objectives, kind.loss) if isinstance(kind.loss, str) else kind.loss
    pieces = list(step.cut(recipe.micro_batch or recipe.batch))
    sizes = [batch.mask.sum().item() if kind.per_token else len(groups) for groups, batch in pieces]
    stats: Stats = defaultdict(float)
    for (groups, batch), size in zip(pieces, sizes, strict=True):
        outputs = (logprobs(model, groups) if isinstance(model, Policy) else values(model, groups)).view_as(batch.mask)
        if critic:
            batch = batch._replace(values=values(critic, groups).view_as(batch.mask))
        loss = objective(outputs, batch if batch.old.numel() else batch._replace(old=outputs.detach()), recipe.beta)
        value, logged = loss if isinstance(loss, tuple) else (loss, {})
        usable = isinstance(value, torch.Tensor) and value.numel() == 1 and value.requires_grad
        require(usable, f"The method {kind.name} must return one number that it computes from its log-probabilities.")
        share = size / sum(sizes)
        (value * share).backward()
        for name, number in ({"loss": value} | logged).items():
            stats[name] += number.item() * share
    return dict(stats)
