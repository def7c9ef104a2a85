"""§4.5: the same findings when the reward is for avoiding toxicity."""

import pytest

from fixtures.paper import ONLINE

pytestmark = pytest.mark.parametrize("online", ONLINE)


def test_lower_rank(study, paper, claim, online):
    """DPO's rank is lower on a second task (§4.5)."""
    dpo, other = (study.runs(method, task="toxicity").rank().mean() for method in ("dpo", online))
    assert claim(dpo / other, paper=paper.toxicity_rank.ratio(online)).at_most(0.80)


def test_online_keeps_more(study, paper, claim, online):
    """Online RL keeps more of the top SAE features on a second task (Table 2)."""
    dpo, other = (study.runs(method, task="toxicity").jaccard().mean() for method in ("dpo", online))
    assert claim(other - dpo, paper=paper.jaccard["toxicity"].gap(online)).at_least(0.05)


def test_more_changed(study, paper, claim, online):
    """DPO changes more features in the last layer on a second task (Table 2)."""
    dpo, other = (study.runs(method, task="toxicity").changed() for method in ("dpo", online))
    assert claim(dpo / other, paper=paper.changed["toxicity"].ratio(online)).at_least(1.5)
