"""§4.4: the two online methods resemble each other more than either resembles DPO."""

import pytest

from fixtures.paper import ONLINE

pytestmark = pytest.mark.parametrize("online", ONLINE)


def test_shared_directions(study, paper, claim, online):
    """RLOO and GRPO share more of their top directions than either shares with DPO (§4.4)."""
    kin = study.runs("rloo").alignment(study.runs("grpo"))
    strangers = study.runs(online).alignment(study.runs("dpo"))
    assert claim(kin.mean() - strangers.mean(), paper=paper.alignment_gap).above(0)


def test_late_mlp(study, claim, online):
    """That gap is wider in the later MLP layers (§4.4)."""
    kin = study.runs("rloo").alignment(study.runs("grpo"), "mlp")
    strangers = study.runs(online).alignment(study.runs("dpo"), "mlp")
    assert claim(kin.rise("second half", "first half") - strangers.rise("second half", "first half")).above(0)


@pytest.mark.parametrize("length", ["standard", "long"])
def test_shared_features(study, claim, length, online):
    """They share more of their top SAE features too, at 200 and at 500 steps (§4.4)."""
    runs = {method: study.runs(method, budget=length) for method in ("rloo", "grpo", "dpo")}
    kin, strangers = runs["rloo"].overlap(runs["grpo"]), runs[online].overlap(runs["dpo"])
    assert claim(kin.mean() - strangers.mean(), beside=[kin.layers_above(strangers)]).above(0)
