"""§4.2: cut every weight delta to its top k directions, and see how much of the reward gain is left."""

import pytest

RANKS = (1, 3, 5, 10, 20, 50)


@pytest.mark.headline
def test_one_is_enough(study, paper, claim):
    """One direction in each weight matrix carries DPO's behaviour (§4.2)."""
    dpo = study.runs("dpo")
    assert claim(dpo.recovery(1), paper=paper.recovery["dpo", 1], beside=[dpo.ablation(RANKS)]).at_least(0.90)


def test_three_leave_little(study, paper, claim):
    """Three directions carry nearly all of it (§4.2)."""
    assert claim(study.runs("dpo").recovery(3), paper=paper.recovery["dpo", 3]).at_least(0.95)


def test_dpo_recovers_more(study, paper, claim):
    """One direction recovers more of DPO's behaviour than of GRPO's (§4.2)."""
    lead = study.runs("dpo").recovery(1) - study.runs("grpo").recovery(1)
    assert claim(lead, paper=paper.recovery["dpo", 1] - paper.recovery["grpo", 1]).above(0)


def test_grpo_needs_many(study, claim):
    """GRPO needs 50 directions: twenty are not enough (§4.2)."""
    grpo = study.runs("grpo")
    assert claim(grpo.recovery(20), beside=[grpo.ablation(RANKS)]).below(0.95)
