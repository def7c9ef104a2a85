"""§5: what the paper conjectures would follow from a rank-1 update. It gives no numbers for these."""

import pytest

from fixtures.paper import ONLINE


def test_easier_to_undo(study, claim):
    """Removing one direction undoes more of DPO than of GRPO (§5)."""
    assert claim(study.runs("dpo").loss_without(1) - study.runs("grpo").loss_without(1)).above(0)


def test_merges_better(study, claim):
    """Two tasks' top directions, added together, keep more of both effects for DPO than for GRPO (§5)."""
    dpo, grpo = (study.runs(method).merged_with(study.runs(method, task="toxicity"), 1) for method in ("dpo", "grpo"))
    assert claim(dpo - grpo).above(0)


@pytest.mark.parametrize("online", ONLINE)
def test_identifies_dpo(study, claim, online):
    """A DPO run's top direction is closer to that of a DPO run on other pairs than to an online run's (§5)."""
    dpo = study.runs("dpo")
    alike = dpo.alignment(study.runs("dpo", control="other_pairs"), k=1).mean()
    assert claim(alike - dpo.alignment(study.runs(online), k=1).mean()).above(0)
