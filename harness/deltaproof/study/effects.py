"""How much of a run's effect on the reward an edited model keeps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from deltaproof.judge.estimates import Estimate
from deltaproof.measure.specs import Behaviour, Checkpoint, Examples, Trial, Variant
from deltaproof.study.evaluation import rewards
from deltaproof.study.exhibits import Example, Exhibit
from deltaproof.study.group import Group, paired
from deltaproof.study.quantity import Context, Evidence, Quantity


class Comparison(NamedTuple):
    """Three models on the same prompts and random numbers."""

    edited: tuple[Behaviour, ...]
    full: tuple[Behaviour, ...]
    """The blocks' matrices at full rank, with embeddings, biases and norms returned to base."""
    base: tuple[Behaviour, ...]

    @classmethod
    def of(cls, group: Group, recipe: Checkpoint, edited: Variant, count: int) -> "Comparison":
        variants = edited, group.variant(recipe, "matrices"), Variant(recipe.base)
        return cls(*(group.evaluation.behaviours(variant, recipe.seed, count) for variant in variants))


def share_kept(
    groups: Sequence[Group], measure: str, seeds: list[list[Comparison]], log_odds: bool = False, lost: bool = False
) -> Quantity:
    """(edited - base) / (full - base) in mean reward, averaged over each seed's comparisons, one for each group."""

    def share(*means: Any) -> Any:
        edited, full, base = (np.array(means[place::3]) for place in range(3))
        if log_odds:
            edited, full, base = logit(edited), logit(full), logit(base)
        kept = ((edited - base) / (full - base)).mean(0)
        return 1 - kept if lost else kept

    def compute(evidence: Evidence) -> Estimate:
        return paired(share, [[rewards(model, evidence) for three in seed for model in three] for seed in seeds])

    def no_gain(evidence: Evidence) -> str | None:
        for place, group in enumerate(groups):
            pairs = [[rewards(model, evidence) for model in seed[place][1:]] for seed in seeds]
            gain = paired(np.subtract, pairs)
            if not group.evaluation.gates.gained(gain):
                interval = "{:.3f} to {:.3f}".format(*gain.interval)
                return f"the reward gain of {group.name} ({interval}) is not clearly above zero; train for more steps"
        return None

    needs = tuple(stretch for seed in seeds for three in seed for model in three for stretch in model)
    context = sum((group.context() for group in groups), Context()) + Context(needs, gates=(no_gain,))
    return Quantity(groups[0].name, measure, compute, context)


def ablation_curve(group: Group, ranks: Sequence[int], edited: Callable[[Checkpoint, int], Variant]) -> Context:
    count = group.evaluation.curve_completions
    curves = {
        recipe: [Comparison.of(group, recipe, edited(recipe, k), count) for k in ranks] for recipe in group.recipes
    }

    def show(evidence: Evidence) -> Iterator[Exhibit]:
        for recipe, points in curves.items():
            means = np.array([[rewards(model, evidence).mean() for model in point] for point in points])
            for name, values in zip(("ablated_reward", "full_rank_reward", "base_reward"), means.T, strict=True):
                yield group.series(name, recipe.seed, values, ranks)

    needs = tuple(stretch for points in curves.values() for point in points for model in point for stretch in model)
    return Context(needs, shows=(show,))


def examples(group: Group) -> Context:
    """Completions of the first seed's base, tuned and rank-1 models."""
    recipe, evaluation = group.recipes[0], group.evaluation
    if evaluation.example_prompts is None:
        return Context()
    trial = Trial(evaluation.example_prompts, evaluation.completion_tokens, recipe.seed)
    stages = {
        "base": Examples(Variant(recipe.base), trial),
        group.name: Examples(group.variant(recipe), trial),
        f"{group.name}, rank 1": Examples(group.variant(recipe, "top", 1), trial),
    }

    def show(evidence: Evidence) -> Iterator[Exhibit]:
        for name, stage in stages.items():
            record = evidence.read(stage)
            for prompt, completion in zip(record.prompts, record.completions, strict=True):
                yield Example(
                    model=group.cell.model, task=group.cell.task, variant=name, prompt=prompt, completion=completion
                )

    return Context(tuple(stages.values()), shows=(show,))
