"""The arithmetic and the disk that each stage takes, from the models' configs alone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from deltaproof.cache.stage import Stage
from deltaproof.inputs import Reward, Weights
from deltaproof.measure.feature_specs import Activity, Fit, SAEs, Streams, TrainedSAEs
from deltaproof.measure.specs import MAX_RANK, Behaviour, Examples, Factors, Scale, Spectra
from deltaproof.train.data import Drafts, Pairs, Rollouts, Solutions
from deltaproof.train.probes import Footprint
from deltaproof.train.recipes import Recipe
from deltaproof.verifiers import Verifier
from deltaproof.weights.given import Given


class Shape(NamedTuple):
    layers: int
    width: int
    body: int
    """Weights in the blocks' matrices."""
    head: int

    @classmethod
    def read(cls, file: Path) -> Self:
        config = json.loads(file.read_text(encoding="utf-8"))

        def first(*names: str, default: int = 0) -> int:
            return next((config[name] for name in names if config.get(name)), default)

        layers, width = first("num_hidden_layers", "n_layer", "n_layers"), first("hidden_size", "n_embd", "dim")
        heads = first("num_attention_heads", "n_head", "n_heads", default=1)
        attention = (
            2 * first("head_dim", default=width // heads) * (heads + first("num_key_value_heads", default=heads))
        )
        gated = config.get("hidden_act") == "silu"
        mlp = (2 + gated) * first("intermediate_size", "n_inner", "hidden_dim", default=4 * width)
        return cls(layers, width, layers * width * (attention + mlp), width * first("vocab_size"))

    def forward(self, prompt: int, completion: int) -> int:
        """Floating-point operations to score or sample one completion."""
        return 2 * (self.body * (prompt + completion - 1) + self.head * completion)


class Cost(NamedTuple):
    flops: float = 0
    """In the hardware's fastest arithmetic."""
    exact_flops: float = 0
    """In float32."""
    block_calls: float = 0
    """Passes through one block, each of which costs a little however small it is."""
    disk: float = 2e4


Shapes = Callable[[Weights], Shape]


def step_flops(recipe: Recipe, shape: Shapes) -> int:
    """The matrix products of one step, with each completion read after its own copy of the prompt."""
    model, data, kind = shape(recipe.base), recipe.data, recipe.kind
    group = data.samples if isinstance(data, Rollouts) else 2
    trained = {"groups": group, "duels": group // 2, "pairs": 2}.get(kind.takes, 1)
    if isinstance(data, Rollouts):
        lengths = data.prompts.tokens, data.completion_tokens
    elif isinstance(data, Pairs):
        lengths = data.drafts.prompts.tokens, data.drafts.completion_tokens + 1
    elif isinstance(data, Solutions):
        lengths = data.prompts.tokens, data.prompts.task.completion_tokens
    else:
        lengths = 0, data.max_tokens
    whole, headless = model.forward(*lengths), model._replace(head=0).forward(*lengths)
    learning = 3 * kind.epochs + kind.needs_old_pass(recipe.dropout)
    each = learning * (headless if kind.scorer else whole + headless * kind.critic)
    each += whole * (kind.reference_passes + kind.mismatched)
    if not isinstance(data, Rollouts):
        return recipe.batch * trained * each
    sampling = (group + trained * (kind.takes == "duels")) * whole
    return recipe.batch * (trained * each + sampling + group * _reward_flops(data.reward, sum(lengths) + 2, shape))


def _reward_flops(reward: Reward | Verifier | None, tokens: int, shape: Shapes) -> int:
    return 2 * shape(reward.model).body * tokens if isinstance(reward, Reward) else 0


def saved_state(stage: Stage, shape: Shapes) -> float:
    """The disk that a run holds until it ends: weights and two moments, twice while one save replaces another."""
    return 6 * cost(stage, shape).disk * (1 + stage.kind.critic) if isinstance(stage, Recipe) else 0


def cost(stage: Stage, shape: Shapes) -> Cost:
    match stage:
        case Recipe(base=base, data=data, steps=steps):
            model, slowdown = shape(base), 2 if stage.engine == "trl" else 1.1
            one_by_one = isinstance(data, Rollouts) and stage.kind.source == "online" and data.completion_tokens
            calls = steps * model.layers * (6 + one_by_one)
            return Cost(slowdown * steps * step_flops(stage, shape), 0, slowdown * calls, 4 * (model.body + model.head))
        case Footprint(recipe=recipe):
            return Cost(2 * step_flops(recipe, shape))
        case Given(base=base):
            return Cost(disk=4 * (shape(base).body + shape(base).head))
        case Drafts(base=base, count=count, samples=samples, completion_tokens=tokens):
            return Cost(count * samples * shape(base).forward(1, tokens), disk=30 * count * samples * tokens)
        case Pairs(drafts=drafts, reward=reward, among=among):
            tokens = drafts.prompts.tokens + drafts.completion_tokens
            return Cost(_reward_flops(reward, tokens, shape) * among * drafts.count, disk=60 * stage.count * tokens)
        case Behaviour(variant=variant, trial=trial, reward=reward):
            model, lengths = shape(variant.base), (trial.prompts.tokens, trial.completion_tokens)
            each = (1 + stage.kl) * model.forward(*lengths) + _reward_flops(reward, sum(lengths), shape)
            return Cost((stage.stop - stage.start) * each, 0, model.layers * trial.completion_tokens)
        case Examples(variant=variant, trial=trial):
            return Cost(16 * shape(variant.base).forward(1, trial.completion_tokens))
        case Scale():
            return Cost(*(6 * amount for amount in cost(stage.at(1), shape)))
        case Spectra(checkpoint=checkpoint) | Factors(checkpoint=checkpoint):
            model = shape(checkpoint.base)
            factors = 8 * MAX_RANK * model.body / model.width if isinstance(stage, Factors) else 2e4
            return Cost(0, 6 * model.body * model.width, 0, factors)
        case TrainedSAEs(base=base, tokens=tokens):
            model = shape(base)
            weights = 2 * model.layers * stage.expansion * model.width**2
            return Cost(tokens * (4 * model.body + 2 * model.head + 9 * stage.epochs * weights), disk=4 * weights)
        case Streams(variant=variant, corpus=corpus):
            model = shape(variant.base)
            return Cost(
                0, 2 * model.body * corpus.count * corpus.tokens, 0, 4 * model.layers * corpus.count * model.width
            )
        case Fit(variant=variant, corpus=corpus) | Activity(variant=variant, corpus=corpus, per_token=True):
            model = shape(variant.base)
            encoding = 4 * model.layers * _expansion(stage.saes) * model.width**2
            return Cost(0, (2 * model.body + encoding) * corpus.count * corpus.tokens)
    return Cost()


def _expansion(saes: SAEs) -> int:
    return saes.expansion if isinstance(saes, TrainedSAEs) else 32
