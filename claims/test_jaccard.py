"""§4.3: the overlap between a tuned model's top SAE features and its base's."""

import pytest

from fixtures.paper import ONLINE


@pytest.mark.headline
@pytest.mark.parametrize("online", ONLINE)
def test_online_keeps_more(study, paper, claim, online):
    """Online RL keeps more of the base model's top SAE features than DPO does (§4.3)."""
    gap = study.runs(online).jaccard().mean() - study.runs("dpo").jaccard().mean()
    assert claim(gap, paper=paper.jaccard["sentiment"].gap(online)).at_least(0.05)
