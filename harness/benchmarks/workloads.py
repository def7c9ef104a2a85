"""The models, prompts and recipes that the benchmarks share."""

from dataclasses import replace

from deltaproof.inputs import Model, Prompts, Reward
from deltaproof.study.costs import Shape
from deltaproof.train.data import Drafts, Pairs, Rollouts
from deltaproof.train.methods import METHODS
from deltaproof.train.recipes import Lesson, Recipe
from fixtures.profiles import EMBEDDED_EVAL, SST2

GPT2, SMOLLM = Model("openai-community/gpt2"), Model("HuggingFaceTB/SmolLM2-135M-Instruct")


def recipe(model, method, steps, prompt_tokens=8, reward=SST2):
    """The paper's batch."""
    if task := METHODS[method].task:
        return Lesson.verified(task).recipe(model, method, steps)
    prompts, reward = Prompts(EMBEDDED_EVAL, prompt_tokens), Reward.parse(reward)
    stored = METHODS[method].source == "stored"
    data = Pairs(Drafts(model, prompts, 80), reward, 80) if stored else Rollouts(prompts, reward)
    return replace(Recipe.standard(model, method, data), steps=steps)


def shapes(store):
    return lambda model: Shape.read(store.folder(model) / "config.json")
