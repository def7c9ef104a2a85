"""Groups of runs for your own claims: `trained` has deltaproof train them, and `checkpoints` takes yours."""

from collections.abc import Sequence
from dataclasses import replace
from os import fspath
from typing import Any

from deltaproof.errors import require
from deltaproof.inputs import Model, PretrainedSAEs, Prompts, Reward, Texts
from deltaproof.measure.feature_specs import Corpus, TrainedSAEs
from deltaproof.scanning.scan import Name
from deltaproof.scanning.specs import Given
from deltaproof.study.evaluation import Evaluation
from deltaproof.study.exhibits import Cell
from deltaproof.study.runs import Runs
from deltaproof.train.recipes import Method, Recipe, sampled_data


def trained(
    model: Name,
    method: Method,
    *,
    prompts: Name,
    eval_prompts: Name,
    reward: str,
    seeds: Sequence[int] = (42, 123, 456),
    steps: int = 200,
    completion_tokens: int = 48,
    completions: int = 400,
    sae: Name | None = None,
    **changes: Any,
) -> Runs:
    """One run for each seed. `changes` are fields of the recipe, such as `learning_rate`, `beta` or `dropout`."""
    require(seeds and len(set(seeds)) == len(seeds), "seeds= takes one or more different seeds.")
    base = Model(fspath(model), "model=")
    setup = _evaluation(base, Texts(fspath(eval_prompts), "eval_prompts="), reward, completion_tokens, completions, sae)
    openings = Prompts(Texts(fspath(prompts), "prompts="), excluding=setup.prompts.texts)
    data = sampled_data(base, method, openings, setup.reward, steps, completion_tokens)
    recipe = replace(Recipe.standard(base, method, data), steps=steps, **changes)
    control = ", ".join(f"{name}={value}" for name, value in changes.items()) or None
    cell = Cell(
        model=base.label, task=str(setup.reward), method=method, steps=steps, dropout=recipe.dropout, control=control
    )
    return Runs(cell, tuple(replace(recipe, seed=seed) for seed in seeds), setup)


def checkpoints(
    base: Name,
    *tuned: Name,
    name: str | None = None,
    prompts: Name | None = None,
    reward: str | None = None,
    completion_tokens: int = 48,
    completions: int = 400,
    sae: Name | None = None,
) -> Runs:
    """Fine-tunes or adapters that repeat one recipe, each standing for a seed.

    Measures of the weights need nothing more. The others run the models, and need `prompts` and `reward`.
    """
    require(tuned and len(set(tuned)) == len(tuned), "checkpoints() takes one or more different models.")
    require(bool(prompts) == bool(reward), "Give checkpoints() both prompts= and reward=, or neither.")
    origin, setup = Model(fspath(base), "checkpoints()"), None
    if prompts and reward:
        setup = _evaluation(origin, Texts(fspath(prompts), "prompts="), reward, completion_tokens, completions, sae)
    given = tuple(Given(origin, Model(fspath(its), "checkpoints()"), seed=seed) for seed, its in enumerate(tuned))
    task = str(setup.reward) if setup else ""
    return Runs(
        Cell(model=origin.label, task=task, method=name or given[0].label, steps=0, dropout=False), given, setup
    )


def _evaluation(base: Model, texts: Texts, reward: str, tokens: int, count: int, sae: Name | None) -> Evaluation:
    prompts = Prompts(texts)
    saes = PretrainedSAEs(fspath(sae), "sae=") if sae else TrainedSAEs(base, prompts)
    return Evaluation(Reward.parse(reward), prompts, Corpus(texts), saes, None, tokens, count, count, count)
