"""Rival explanations of the survey's short runs. Each changes one setting, and is judged by a rule of the claims."""

from dataclasses import replace

import pytest


def changed(runs, control, **changes):
    recipes = tuple(replace(recipe, **changes) for recipe in runs.recipes)
    return replace(runs, cell=runs.cell.model_copy(update={"control": control}), recipes=recipes)


@pytest.mark.parametrize("method", ["dpo", "sft", "orpo"])
def test_closing_token(survey, claim, method):
    """Closing each cut draft with the end-of-text token lowers the rank."""
    usual = survey.runs(method, budget="short")
    closed, left_open = changed(usual, "closed", open_ended=None), changed(usual, "open", open_ended=True)
    assert claim(closed.rank().mean() / left_open.rank().mean()).at_most(0.8)


@pytest.mark.parametrize("method", ["kto", "simpo"])
def test_equal_rate(survey, claim, method):
    """At DPO's learning rate, its variants do almost as well as DPO."""
    usual, dpo = (survey.runs(its, budget="short") for its in (method, "dpo"))
    runs = changed(usual, "equal_rate", learning_rate=dpo.recipes[0].learning_rate)
    assert claim(runs.share_of_gain(dpo)).at_least(0.8)


@pytest.mark.parametrize("control", [None, "shuffled"], ids=["real", "shuffled"])
def test_narrow_task(survey, claim, control):
    """GRPO's rank is lower on sums than on reviews, on one model and even when the sums' rewards are shuffled."""
    sums = survey.runs("rlvr", budget="short", control=control)
    reviews = survey.runs("grpo", budget="short", model=survey.profile.solver)
    assert claim(sums.rank().mean() / reviews.rank().mean()).at_most(0.8)
