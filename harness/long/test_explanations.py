"""Rival explanations of the survey's short runs. Each changes one setting, and is judged by a rule of the claims."""

from dataclasses import dataclass, replace

import pytest

from deltaproof.train.data import Pairs


@dataclass(frozen=True)
class OpenPairs(Pairs):
    """Without the end-of-text token that closes a draft which had not stopped."""

    @property
    def label(self):
        return f"open {super().label}"

    def compute(self, shop):
        closed, length = super().compute(shop), self.drafts.completion_tokens
        tokens, logprobs = ([row[:length] for row in rows] for rows in (closed.tokens, closed.logprobs))
        return replace(closed, tokens=tokens, logprobs=logprobs)


def changed(runs, control, **changes):
    recipes = tuple(replace(recipe, **changes) for recipe in runs.recipes)
    return replace(runs, cell=runs.cell.model_copy(update={"control": control}), recipes=recipes)


@pytest.mark.parametrize("method", ["sft", "orpo"])
def test_closing_token(survey, claim, method):
    """Without the closing token, a likelihood loss gives no lower a rank than DPO's."""
    closed, dpo = (survey.runs(its, budget="short") for its in (method, "dpo"))
    runs = changed(closed, "open_completions", data=OpenPairs(**vars(closed.recipes[0].data)))
    assert claim(runs.rank().mean() / dpo.rank().mean(), beside=[closed.rank().mean()]).above(0.8)


@pytest.mark.parametrize("method", ["kto", "simpo"])
def test_equal_rate(survey, claim, method):
    """At DPO's learning rate, its variants do almost as well as DPO."""
    usual, dpo = (survey.runs(its, budget="short") for its in (method, "dpo"))
    runs = changed(usual, "equal_rate", learning_rate=dpo.recipes[0].learning_rate)
    assert claim(runs.share_of_gain(dpo)).at_least(0.8)
