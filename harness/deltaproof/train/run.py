"""One training run, from its recipe to a folder that `from_pretrained` loads."""

import gc
import json
import math
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import torch

from deltaproof import progress
from deltaproof.cache.saves import Saves
from deltaproof.cache.stage import Workshop
from deltaproof.hardware import Hardware, detect, return_freed_memory
from deltaproof.lm.loading import Network, load_network, load_scorer, load_tokenizer
from deltaproof.lm.policy import Policy
from deltaproof.measure.behaviour import divergence, draw
from deltaproof.measure.records import OVERFLOWED
from deltaproof.measure.specs import TRAINING_LOG, Behaviour
from deltaproof.train import loop
from deltaproof.train.recipes import Recipe
from deltaproof.train.state import State, Stats
lazy from deltaproof.train import trl_engine

KL_CHECKS = 40
"""How many times in a full run the KL from base is looked at, when it is to end the run."""
KL_SAMPLES = 64
TRIM_STEPS = 20
"""How often freed memory is returned. The step after must fault it in again."""


def train(recipe: Recipe, shop: Workshop, out: Path, saves: Saves | None = None) -> None:
    _train(recipe, shop, out, State(saves))
    if recipe.engine == "trl":
        gc.collect()  # a trainer and its model refer to each other, and would hold the card into the next stage


def load_start(recipe: Recipe, shop: Workshop) -> Network:
    return (load_scorer if recipe.kind.scorer else load_network)(shop.folder(recipe.base))


def engine(recipe: Recipe) -> Callable[..., None]:
    return trl_engine.fit if recipe.engine == "trl" else loop.fit


def _train(recipe: Recipe, shop: Workshop, out: Path, state: State) -> None:
    hardware, network = detect(shop.device), load_start(recipe, shop)
    configs = deepcopy((network.config, getattr(network, "generation_config", None)))
    reached = _kl_probe(recipe.stop_at, network, shop, hardware) if recipe.stop_at else None
    ticks = None

    def after_step(stats: Stats) -> bool:
        nonlocal ticks
        if _overflowed(recipe, stats):
            stats |= {"loss": min(stats["loss"], OVERFLOWED), "grad_norm": OVERFLOWED}
        if not all(map(math.isfinite, stats.values())):
            raise FloatingPointError(f"{recipe.label} diverged at step {state.done + 1}; lower its learning rate.")
        ticks = ticks or iter(progress.track(range(state.done, recipe.steps), recipe.label))
        next(ticks)
        if state.done % TRIM_STEPS == 0:
            return_freed_memory()
        state.log.append(stats)
        if recipe.master_weights == "bf16":
            _round_to_bf16(network)
        if state.done == recipe.steps or (
            reached and state.done % max(1, recipe.steps // KL_CHECKS) == 0 and reached()
        ):
            return True
        state.save_if_due()
        return False

    if recipe.master_weights == "bf16":
        _round_to_bf16(network)
    if state.saves and state.saves.latest:
        progress.say(f"{recipe.label} goes on from its last saved step.")
    engine(recipe)(recipe, network, shop, hardware, after_step, state)
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise FloatingPointError(f"{recipe.label} diverged at its last step; lower its learning rate.")

    network.config, network.generation_config = configs  # trainers edit both for their own use
    network.save_pretrained(out)
    load_tokenizer(shop.folder(recipe.base)).save_pretrained(out)
    out.joinpath(TRAINING_LOG).write_text(json.dumps({"offloaded": state.offloaded, "steps": state.log}))


def _overflowed(recipe: Recipe, stats: Stats) -> bool:
    """Whether the step's gradient was dropped for its size, which leaves the weights unharmed.

    With dropout, the two passes in RLOO's ratio can differ by more nats than float32 can exponentiate. Its gradient is
    then NaN, though the model is sound. In any other method a NaN is a fault.
    """
    ratio_of_passes = recipe.kind.loss == "rloo" and recipe.dropout
    return stats["grad_norm"] == math.inf or (ratio_of_passes and math.isnan(stats["grad_norm"]))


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
