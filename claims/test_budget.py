"""§4.5: how the difference in rank depends on the length of training."""

import pytest

from fixtures.paper import ONLINE

pytestmark = pytest.mark.parametrize("online", ONLINE)


def test_alike_early(study, paper, claim, online):
    """After 50 steps the methods' ranks are alike (§4.5)."""
    dpo, other = (study.runs(method, budget="short").rank().mean() for method in ("dpo", online))
    assert claim(dpo / other, paper=paper.rank_by_budget["short"].ratio(online)).between(0.85, 1.15)


def test_top1_leads_early(study, paper, claim, online):
    """After 50 steps DPO's top-1 energy already leads (§4.5)."""
    dpo, other = (study.runs(method, budget="short").top1().mean() for method in ("dpo", online))
    assert claim(dpo / other, paper=paper.short_top1.ratio(online)).at_least(1.3)


@pytest.mark.parametrize("length", ["long"])
def test_gap_lasts(study, paper, claim, length, online):
    """The gap in rank lasts to 500 steps (§4.5)."""
    dpo, other = (study.runs(method, budget=length).rank().mean() for method in ("dpo", online))
    assert claim(dpo / other, paper=paper.rank_by_budget[length].ratio(online)).at_most(0.80)
