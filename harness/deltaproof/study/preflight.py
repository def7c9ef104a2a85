"""Trying every input before any training, so that a mistake costs seconds and not hours."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from deltaproof import progress
from deltaproof.cache.stage import Stage, parts
from deltaproof.cache.store import Store
from deltaproof.hardware import detect
from deltaproof.inputs import Model, PretrainedSAEs, Prompts, Reward
from deltaproof.lm.policy import Policy
from deltaproof.lm.prompts import load_prompts
from deltaproof.lm.rewards import load_classifier
from deltaproof.measure.feature_specs import Corpus
from deltaproof.measure.specs import Trial
from deltaproof.train.data import Drafts, Pairs, Rollouts, Stored
from deltaproof.train.feed import require_equal_lengths
from deltaproof.train.recipes import Recipe
from deltaproof.train.run import train
from deltaproof.verifiers import Problems
from deltaproof.weights.given import Given
lazy from deltaproof.measure.saes import load_saes


def check(stages: Sequence[Stage], store: Store, rehearsal: bool = False) -> None:
    _load_inputs(stages, store)
    if rehearsal:
        _rehearse(stages, store)
    # Under xdist this process trains nothing, and must leave its card to a worker.
    load_classifier.cache_clear()
    torch.cuda.empty_cache()


def _load_inputs(stages: Sequence[Stage], store: Store) -> None:
    hardware = detect(store.device)
    rewards = dict.fromkeys(its for stage in stages for its in parts(stage, Reward) if isinstance(its.model, Model))
    for reward in rewards:
        load_classifier(reward, store.folder(reward.model), hardware)
    # A given checkpoint is read against its base, and may be an adapter that cannot be loaded alone.
    others = {reward.model for reward in rewards} | {stage.tuned for stage in stages if isinstance(stage, Given)}
    for model in dict.fromkeys(model for stage in stages for model in parts(stage, Model) if model not in others):
        its = tuple(stage for stage in stages if model in parts(stage, Model))
        policy = Policy.load(store.folder(model), hardware)
        policy.check(max(map(_longest_sequence, its)))
        for stage in its:
            specs: list[Prompts | Problems] = [*parts(stage, Prompts), *parts(stage, Problems)]
            for spec in specs:
                prompts = load_prompts(store, spec, policy.tokenizer)
                if isinstance(stage, Recipe) and stage.engine == "trl":
                    require_equal_lengths(prompts)
        for saes in {saes for stage in its for saes in parts(stage, PretrainedSAEs)}:
            load_saes(saes, policy.network.config.num_hidden_layers, policy.network.config.hidden_size, store)


def _rehearse(stages: Sequence[Stage], store: Store) -> None:
    """Take two steps of each method on each model, and keep nothing."""
    runs = (stage for stage in reversed(stages) if isinstance(stage, Recipe))
    # One that needs another run's checkpoint cannot be tried before that is trained.
    recipes = {(run.base, run.method): run for run in runs if all(isinstance(its, Stored) for its in run.needs())}
    for recipe in recipes.values():
        progress.say(f"Trying two steps of {recipe.kind} on {recipe.base.label}.")
        data = recipe.data
        if isinstance(data, Pairs):
            data = replace(data, drafts=replace(data.drafts, count=recipe.batch), count=recipe.batch)
        with TemporaryDirectory(dir=store.root) as scratch:
            train(replace(recipe, data=data, steps=2), store, Path(scratch))


def _longest_sequence(stage: Stage) -> int:
    sampled: list[Drafts | Rollouts | Trial] = [*parts((stage,), Drafts), *parts(stage, Rollouts), *parts(stage, Trial)]
    lengths = [spec.prompts.tokens + spec.completion_tokens for spec in sampled]
    return max([1, *lengths, *(corpus.tokens + 1 for corpus in parts(stage, Corpus))])
