"""One training run, from its recipe to a folder that `from_pretrained` loads."""

import gc
import json
import math
from collections.abc import Callable
from pathlib import Path

import torch

from deltaproof import progress
from deltaproof.cache.stage import Workshop
from deltaproof.lm.hardware import Hardware, detect
from deltaproof.lm.loading import Network, load_network, load_tokenizer
from deltaproof.lm.policy import Policy
from deltaproof.measure.behaviour import divergence, draw
from deltaproof.measure.specs import TRAINING_LOG, Behaviour
from deltaproof.train import loop
from deltaproof.train.optimizer import must_offload
from deltaproof.train.recipes import Recipe

KL_CHECKS = 40
"""How many times in a full run the KL from base is looked at, when it is to end the run."""
KL_SAMPLES = 64


def train(recipe: Recipe, shop: Workshop, out: Path) -> None:
    _train(recipe, shop, out)
    if recipe.engine == "trl":
        gc.collect()  # a trainer and its model refer to each other, and would hold the card into the next stage


def _train(recipe: Recipe, shop: Workshop, out: Path) -> None:
    hardware, folder = detect(shop.device), shop.folder(recipe.base)
    network = load_network(folder)
    config, generation = network.config.to_dict(), network.generation_config.to_dict()
    ticks = iter(progress.track(range(recipe.steps), recipe.label))
    reached = _kl_probe(recipe.stop_at, network, shop, hardware) if recipe.stop_at else None
    log: list[loop.Stats] = []

    def after_step(stats: loop.Stats) -> bool:
        if not all(map(math.isfinite, stats.values())):
            raise FloatingPointError(f"{recipe.label} diverged at step {len(log) + 1}: {stats}.")
        log.append(stats)
        next(ticks)
        if recipe.master_weights == "bf16":
            _round_to_bf16(network)
        return reached is not None and len(log) % max(1, recipe.steps // KL_CHECKS) == 0 and reached()

    if recipe.master_weights == "bf16":
        _round_to_bf16(network)
    if recipe.engine == "trl":
        from deltaproof.train import trl_engine

        trl_engine.fit(recipe, network, shop, hardware, after_step)
    else:
        loop.fit(recipe, network, shop, hardware, after_step)

    # Trainers edit both configs for their own use; the checkpoint should generate as its base model does.
    network.config = type(network.config).from_dict(config)
    network.generation_config = type(network.generation_config).from_dict(generation)
    network.save_pretrained(out)
    load_tokenizer(folder).save_pretrained(out)
    offloaded = must_offload(network.num_parameters(), hardware)
    out.joinpath(TRAINING_LOG).write_text(json.dumps({"offloaded": offloaded, "steps": log}))


@torch.no_grad()
def _round_to_bf16(network: Network) -> None:
    """Keep the weights on bf16's grid, as storing them in bf16 would, without needing bf16 arithmetic."""
    for weight in network.parameters():
        weight.copy_(weight.bfloat16())


def _kl_probe(target: Behaviour, network: Network, shop: Workshop, hardware: Hardware) -> Callable[[], bool]:
    """Whether the network, with dropout off, is as far from base as the target is."""
    goal = shop.read(target).kl.mean()
    base = Policy.load(shop.folder(target.variant.base), hardware)

    def reached() -> bool:
        training = network.training
        policy = Policy(network.eval(), base.tokenizer, hardware)
        prompts, samples = draw(policy, target.trial, 0, min(KL_SAMPLES, target.stop), shop)
        network.train(training)
        return bool(divergence(base, prompts, samples).mean() >= goal)

    return reached
