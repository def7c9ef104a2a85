"""`deltaproof train`: one run, into a folder that `from_pretrained` loads."""

import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import get_args

from deltaproof.cache import entries
from deltaproof.cache.stage import closure
from deltaproof.cache.store import one_off
from deltaproof.errors import require
from deltaproof.inputs import Model, PairFile, Prompts, Reward, Texts
from deltaproof.train.recipes import (
    Engine,
    GivenPairs,
    Method,
    Pairs,
    Recipe,
    Rollouts,
    sampled_data,
)


def declare(add_command: Callable[..., ArgumentParser]) -> None:
    parser = add_command("train", help="train one model, by the paper's recipe unless told otherwise")
    add = parser.add_argument
    add("--model", required=True, help="a hub name or a folder")
    add("--method", required=True, choices=get_args(Method))
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--steps", type=int, default=Recipe.steps)
    add("--seed", type=int, default=Recipe.seed)
    add("--prompts", metavar="FILE", help="texts whose openings are the prompts (default: IMDB's training split)")
    add("--pairs", metavar="FILE", help="for DPO: a table of prompt, chosen and rejected (default: sampled)")
    add("--reward", metavar="MODEL:LABEL", help="default: lvwerra/distilbert-imdb:POSITIVE")
    add("--engine", choices=get_args(Engine), default=Recipe.engine)
    add("--device", default="auto", help="cpu, cuda or cuda:N")
    add("--learning-rate", type=float)
    add("--beta", type=float)
    add("--micro-batch", type=int, metavar="PROMPTS", help="prompts in one forward pass")
    add("--prompt-tokens", type=int, default=Prompts.tokens, metavar="N", help="how much of each text is its prompt")
    add("--completion-tokens", type=int, default=Rollouts.completion_tokens, metavar="N")
    add("--max-tokens", type=int, default=GivenPairs.max_tokens, metavar="N", help="the length of a pair from --pairs")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    recipe, store = _recipe(arguments), one_off("train", arguments.device)
    store.intent(recipe)

    from deltaproof.lm.hardware import detect

    detect(store.device)

    from deltaproof.study import preflight

    with entries.new_folder(arguments.output) as partial:
        if missing := [stage for stage in closure([recipe], stop=store.has) if not store.has(stage)]:
            preflight.check(missing, store)
        shutil.copytree(
            store.path(recipe), partial, dirs_exist_ok=True, ignore=shutil.ignore_patterns(entries.MANIFEST)
        )
    print(f"Saved to {arguments.output}")
    return 0


def _recipe(arguments: Namespace) -> Recipe:
    base, tokens = Model(arguments.model), arguments.completion_tokens
    texts = Texts(arguments.prompts) if arguments.prompts else Texts("stanfordnlp/imdb", split="train")
    prompts = Prompts(texts, arguments.prompt_tokens)
    reward = Reward.parse(arguments.reward or "lvwerra/distilbert-imdb:POSITIVE")
    data: Pairs | GivenPairs | Rollouts = sampled_data(base, arguments.method, prompts, reward, arguments.steps, tokens)
    if arguments.pairs:
        require(not (arguments.prompts or arguments.reward), "--pairs needs no --prompts or --reward; drop one side.")
        data = GivenPairs(base, PairFile(arguments.pairs), arguments.max_tokens)
    recipe = Recipe.standard(base, arguments.method, data)
    given = {
        name: getattr(arguments, name) for name in ("steps", "seed", "engine", "learning_rate", "beta", "micro_batch")
    }
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})
