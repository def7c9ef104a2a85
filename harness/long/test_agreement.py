"""The two engines at full size, on the profile's short runs: `pytest harness/long/test_agreement.py -m replica`."""

from dataclasses import replace

import pytest
import torch
from scipy.stats import ttest_ind

from deltaproof.measure.deltas import weight_pairs
from fixtures.study import Study


def short_runs(study, method, engine, seeds):
    """With no lender, whose full-length runs would be trained for a spread that is not needed."""
    runs = Study(replace(study.profile, engine=engine, other_seeds=seeds)).runs(method, budget="short")
    return replace(runs, lender=None)


def measured(runs, measure, evidence):
    quantity = getattr(runs, measure)()
    return (quantity if measure == "gain" else quantity.mean()).compute(evidence).value


def test_dpos_deltas_point_the_same_way(study, evidence):
    recipes = (short_runs(study, "dpo", engine, study.profile.seeds).recipes[0] for engine in ("fast", "trl"))
    ours, theirs = (
        torch.cat([(tuned.values - base).flatten() for tuned, base in weight_pairs(recipe, evidence)]).double()
        for recipe in recipes
    )
    cosine = ours @ theirs / ours.norm() / theirs.norm()
    print(f"cosine {cosine:.3f}")
    assert cosine >= 0.95


@pytest.mark.parametrize("measure", ["gain", "norm", "rank"])
@pytest.mark.parametrize("method", ["grpo", "rloo"])
def test_online_runs_differ_as_seeds_do(study, evidence, method, measure):
    """The engines draw different samples, so TRL's run should look like one more seed of the fast engine's."""
    seeds = study.profile.seeds
    ours = [measured(short_runs(study, method, "fast", (seed,)), measure, evidence) for seed in seeds]
    theirs = measured(short_runs(study, method, "trl", seeds[:1]), measure, evidence)
    low, high = ttest_ind(ours, [theirs]).confidence_interval()
    shown = ", ".join(f"{value:.3f}" for value in ours)
    print(f"{method} {measure}: fast {shown}; trl {theirs:.3f}; difference in [{low:.3f}, {high:.3f}]")
    assert low <= 0 <= high
