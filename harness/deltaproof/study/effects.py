"""How much of a run's effect on the reward an edited model keeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from deltaproof.judge.estimates import Estimate
from deltaproof.measure.records import Array, by_prompt
from deltaproof.measure.specs import Behaviour, Checkpoint, Edit, Examples, Trial, Variant
from deltaproof.study.evaluation import rewards
from deltaproof.study.exhibits import Example, Exhibit
from deltaproof.study.group import Group, paired
from deltaproof.study.quantity import Context, Evidence, Quantity
from deltaproof.train.data import Rollouts
from deltaproof.train.recipes import Recipe

Stretches = tuple[Behaviour, ...]
"""One model's completions."""


class Comparison(NamedTuple):
    """Three models on the same prompts and random numbers."""

    edited: Stretches
    full: Stretches
    """The blocks' matrices at full rank, with embeddings, biases and norms returned to base."""
    base: Stretches

    @classmethod
    def of(cls, group: Group, recipe: Checkpoint, edited: Variant, count: int) -> Comparison:
        variants = edited, group.variant(recipe, "matrices"), Variant(recipe.base)
        return cls(*(group.evaluation.behaviours(variant, recipe.seed, count) for variant in variants))


def recovery(edited: Any, full: Any, base: Any) -> Any:
    """From three mean rewards."""
    return (edited - base) / (full - base)


def share_kept(
    groups: Sequence[Group], measure: str, seeds: list[list[Comparison]], log_odds: bool = False, lost: bool = False
) -> Quantity:
    """The recovery, averaged over each seed's comparisons, one for each group."""

    def share(*means: Any) -> Any:
        edited, full, base = (np.array(means[place::3]) for place in range(3))
        if log_odds:
            edited, full, base = logit(edited), logit(full), logit(base)
        kept = recovery(edited, full, base).mean(0)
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


def gain_kept(group: Group, other: Group) -> Quantity:
    """One group's models on another's task, with the other's own base and checkpoints as 0 and 1."""
    evaluation, ours = other.evaluation, {recipe.seed: recipe for recipe in group.recipes}
    count, seeds = evaluation.gain_completions, []
    for theirs in other.beside(group).recipes:
        edited = evaluation.behaviours(group.variant(ours[theirs.seed]), theirs.seed, count, kl=True)
        seeds.append([Comparison(edited, other.tuned(theirs), other.untuned(theirs, count))])
    share = share_kept([other.beside(group)], f"share of {other.name}'s gain", seeds)
    return replace(share, subject=group.name, context=share.context + group.context())


def hacking(groups: Sequence[Group]) -> Quantity:
    """The slope of proxy - gold on √KL, over the base model and runs of several lengths.

    The proxy is the reward that the runs trained on, and gold is their evaluation's. Each is in standard deviations
    of the base model's reward, from its mean.
    """
    gold, seeds = groups[0].evaluation, []
    for runs in zip(*(group.recipes for group in groups), strict=True):
        first = runs[0]
        assert isinstance(first, Recipe)
        assert isinstance(first.data, Rollouts)
        variants = [Variant(first.base), *(Variant(run.base, (Edit(run),)) for run in runs)]
        count, proxy = gold.gain_completions, replace(gold, reward=first.data.reward)
        proxies = [proxy.behaviours(variant, first.seed, count) for variant in variants]
        golds = [gold.behaviours(its, first.seed, count, kl=bool(its.edits)) for its in variants]
        seeds.append((proxies, golds))

    def arrays(proxies: list[Stretches], golds: list[Stretches], evidence: Evidence) -> list[Array]:
        """By prompt: each model's proxy - gold, then each run's KL."""
        scores = [np.array([rewards(model, evidence) for model in models]) for models in (proxies, golds)]
        kls = (by_prompt(record.kl, record.prompts) for record in (evidence.read(its[0]) for its in golds[1:]))
        return [*(scores[0] / scores[0][0].std() - scores[1] / scores[1][0].std()), *kls]

    def slope(*means: Any) -> Any:
        gaps, kls = np.array(means[: len(groups) + 1]), np.array([0 * means[0], *means[len(groups) + 1 :]])
        distances = np.sqrt(kls.clip(0)) - np.sqrt(kls.clip(0)).mean(0)
        return (distances * gaps).sum(0) / (distances**2).sum(0)

    def compute(evidence: Evidence) -> Estimate:
        return paired(slope, [arrays(*seed, evidence) for seed in seeds])

    needs = tuple(stretch for seed in seeds for models in seed for model in models for stretch in model)
    context = sum((group.context() for group in groups), Context(needs))
    return Quantity(groups[0].name, "slope of proxy − gold reward on √KL", compute, context)


def rank1_point(group: Group) -> Context:
    """Each run's recovery at k=1 on the ablation curve's completions, where its gain is clear enough to divide by."""
    count = group.evaluation.curve_completions
    points = {run: Comparison.of(group, run, group.variant(run, "top", 1), count) for run in group.recipes}

    def show(evidence: Evidence) -> Iterator[Exhibit]:
        for run, point in points.items():
            top, full, base = (rewards(model, evidence) for model in point)
            clear = group.evaluation.gates.gained(paired(np.subtract, [[full, base]]))
            kept = recovery(top.mean(), full.mean(), base.mean()) if clear else np.nan
            yield group.series("rank1_recovery", run.seed, [kept], [1])

    return Context(tuple(stretch for point in points.values() for model in point for stretch in model), shows=(show,))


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
