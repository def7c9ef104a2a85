"""`deltaproof train`: one run, into a folder that `from_pretrained` loads."""

import json
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from deltaproof.cache import entries
from deltaproof.cache.store import one_off
from deltaproof.errors import require
from deltaproof.inputs import ExampleFile, Model, PairFile, Prompts, Reward, Texts
from deltaproof.train.data import GivenExamples, GivenPairs, Rollouts
from deltaproof.train.methods import METHODS, STACK, from_file, lookup
from deltaproof.train.recipes import Engine, Lesson, Recipe, chain, stack_lessons
from deltaproof.verifiers import TASKS
lazy from deltaproof.hardware import detect
lazy from deltaproof.measure.deltas import ran_rounded
lazy from deltaproof.study import preflight

CHANGES = ("seed", "engine", "learning_rate", "beta", "micro_batch")


def declare(add_command: Callable[..., ArgumentParser]) -> None:
    parser = add_command("train", help="train one model, by the paper's recipe unless told otherwise")
    add = parser.add_argument
    add("--model", required=True, help="a hub name or a folder")
    add("--method", required=True, help=f"{', '.join([*METHODS, STACK])}, or FILE.py:NAME for your own")
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add("--steps", type=int, default=Recipe.steps)
    add("--seed", type=int, default=Recipe.seed)
    add("--prompts", metavar="FILE", help="texts whose openings are the prompts (default: IMDB's training split)")
    add("--reward", metavar="MODEL:LABEL", help="default: lvwerra/distilbert-imdb:POSITIVE")
    add("--verifier", choices=TASKS, help="generated problems and their check, in place of prompts and a reward")
    add("--pairs", metavar="FILE", help="for a method of stored data: a table of prompt, chosen and rejected")
    add("--examples", metavar="FILE", help="for SFT and KTO: a table of prompt, completion and, for KTO, label")
    add("--engine", choices=get_args(Engine), default=Recipe.engine)
    add("--device", default="auto", help="cpu, cuda or cuda:N")
    add("--learning-rate", type=float)
    add("--beta", type=float)
    add("--micro-batch", type=int, metavar="PROMPTS", help="prompts in one forward pass")
    add("--prompt-tokens", type=int, default=Prompts.tokens, metavar="N", help="how much of each text is its prompt")
    add("--completion-tokens", type=int, default=Rollouts.completion_tokens, metavar="N")
    add("--max-tokens", type=int, default=GivenPairs.max_tokens, metavar="N", help="the length of a row from a table")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    """The stack's earlier stages go into folders of their own inside the output."""
    recipes, store = _recipes(arguments), one_off("train", arguments.device)
    store.intent(recipes[-1])

    detect(store.device)

    with entries.new_folder(arguments.output) as partial:
        if missing := store.missing(recipes):
            preflight.check(missing, store)
        for number, recipe in enumerate(recipes, 1):
            folder = partial if recipe is recipes[-1] else partial / f"stage-{number}-{recipe.method}"
            shutil.copytree(
                store.path(recipe), folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(entries.MANIFEST)
            )
            if ran_rounded(recipe, store):  # so that it loads as the model that was trained
                config = folder / "config.json"
                config.write_text(json.dumps(json.loads(config.read_bytes()) | {"dtype": "bfloat16"}, indent=2))
    print(f"Saved to {arguments.output}")
    return 0


def _recipes(arguments: Namespace) -> list[Recipe]:
    base, name = Model(arguments.model), arguments.method
    changes = {field: value for field in CHANGES if (value := getattr(arguments, field)) is not None}
    sampled = "--prompts" if arguments.prompts else "--reward" if arguments.reward else None
    sources = [
        *filter(None, [sampled]),
        *(f"--{its}" for its in ("verifier", "pairs", "examples") if vars(arguments)[its]),
    ]
    require(len(sources) < 2, f"{' and '.join(sources)} each give a run its data; drop all but one.")
    texts = Texts(arguments.prompts) if arguments.prompts else Texts("stanfordnlp/imdb", split="train")
    reward = Reward.parse(arguments.reward or "lvwerra/distilbert-imdb:POSITIVE")
    lesson = Lesson(Prompts(texts, arguments.prompt_tokens), reward, arguments.completion_tokens)
    if name == STACK:
        require(sampled or not sources, "The stack takes --prompts and --reward, for its DPO stage, and no other data.")
        require(not arguments.beta, "The stack's stages each have their own beta; drop --beta.")
        return chain(base, stack_lessons(lesson), arguments.steps, **changes)
    method = from_file(name) if ":" in name else name
    if arguments.pairs:
        pairs = GivenPairs(base, PairFile(arguments.pairs), arguments.max_tokens)
        return [Recipe.standard(base, method, pairs, steps=arguments.steps, **changes)]
    if arguments.examples:
        examples = GivenExamples(base, ExampleFile(arguments.examples), arguments.max_tokens)
        return [Recipe.standard(base, method, examples, steps=arguments.steps, **changes)]
    if not sampled and (task := arguments.verifier or lookup(method).task):
        lesson = Lesson.verified(task)
    return [lesson.recipe(base, method, arguments.steps, **changes)]
