"""Controls that the paper did not run. Each is reproduced if a finding survives its rival explanation."""

import pytest

from fixtures.paper import METHODS, ONLINE, ROLES

rival = pytest.mark.rival
online_methods = pytest.mark.parametrize("online", ONLINE)
roles = pytest.mark.parametrize("role", ROLES)

DROPOUT = "only the online runs had dropout"
FEATURES = ("jaccard", "cascade")


def rank_ratio(dpo, online, role):
    return dpo.rank(role).mean() / online.rank(role).mean()


@rival(DROPOUT, of=["spectrum"], setting="dropout off for every method")
@online_methods
@roles
def test_dropout_rank(study, claim, role, online):
    """DPO's rank is still the lower when the online methods train without dropout."""
    assert claim(rank_ratio(study.runs("dpo"), study.runs(online, control="no_dropout"), role)).at_most(0.80)


@rival(DROPOUT, of=["jaccard"], setting="dropout off for every method")
@online_methods
def test_dropout_features(study, claim, online):
    """Online RL still keeps more features when it trains without dropout."""
    dpo, other = study.runs("dpo"), study.runs(online, control="no_dropout")
    assert claim(other.jaccard().mean() - dpo.jaccard().mean(), beside=[dpo.changed() / other.changed()]).at_least(0.05)


@rival("the pipelines differ in rank whatever they learn", of=["spectrum"])
@roles
def test_shuffled(study, claim, role):
    """The gap in rank is wider on real labels and rewards than on shuffled ones."""
    real = rank_ratio(study.runs("dpo"), study.runs("grpo"), role)
    noise = rank_ratio(study.runs("dpo", control="shuffled"), study.runs("grpo", control="shuffled"), role)
    assert claim((real / noise).named(f"{real.label}, real over shuffled"), beside=[real, noise]).below(1)


@rival("DPO was given a cleaner signal", of=["spectrum"], setting="unfiltered pairs")
@online_methods
@roles
def test_unfiltered_pairs(study, claim, role, online):
    """DPO's rank is still the lower on pairs of two samples a prompt, with none left out."""
    assert claim(rank_ratio(study.runs("dpo", control="unfiltered"), study.runs(online), role)).at_most(0.80)


@rival("rank just follows the distance moved", of=["spectrum"])
@roles
def test_stopped_early(study, claim, role):
    """DPO's rank is still the lower when it stops at GRPO's KL from base."""
    assert claim(rank_ratio(study.runs("dpo", control="stopped_early"), study.runs("grpo"), role)).at_most(0.80)


@rival("DPO is at the reward's ceiling, so any part of it looks like all of it", of=["rank1"])
def test_matched_reward(study, claim):
    """One direction is still enough when DPO's delta is scaled to GRPO's reward."""
    matched, grpo = study.runs("dpo", control="matched_reward").recovery(1), study.runs("grpo").recovery(1)
    log_odds = [study.runs(method).recovery(1, log_odds=True) for method in ("dpo", "grpo")]
    assert claim(matched, beside=log_odds).at_least(0.90) & claim(matched - grpo).above(0)


@rival("feature change just follows the distance moved", of=FEATURES)
def test_matched_kl(study, claim):
    """GRPO still keeps more features when DPO's delta is scaled to GRPO's KL from base."""
    dpo, grpo = study.runs("dpo", control="matched_kl"), study.runs("grpo")
    assert claim(grpo.jaccard().mean() - dpo.jaccard().mean(), beside=[dpo.changed() / grpo.changed()]).at_least(0.05)


@rival("any direction would do", of=["rank1"])
def test_random_direction(study, claim):
    """A random rank-1 delta of the same norm recovers little."""
    dpo = study.runs("dpo")
    assert claim(dpo.random_recovery(1), beside=[dpo.recovery_by_others()]).at_most(0.25)


@rival(
    "the SAEs never saw pooled inputs, or fit the tuned model badly",
    of=["jaccard"],
    setting="tokens encoded one by one",
)
@online_methods
def test_per_token(study, claim, online):
    """Online RL still keeps more features when each token is encoded before pooling."""
    dpo, other = study.runs("dpo"), study.runs(online)
    gap = other.jaccard(per_token=True).mean() - dpo.jaccard(per_token=True).mean()
    assert claim(gap, beside=[dpo.unexplained(), other.unexplained()]).at_least(0.05)


@rival("any two runs share directions", of=["kinship"])
def test_alignment_floor(study, claim):
    """RLOO and GRPO align more than random directions do. Two seeds of one method show the ceiling."""
    rloo = study.runs("rloo")
    ceilings = [study.runs(method).alignment_between_seeds() for method in METHODS]
    floor = rloo.chance_alignment()
    assert claim(rloo.alignment(study.runs("grpo")).mean() - floor, beside=[floor, *ceilings]).above(0)


@rival("bf16 weights round most updates away", of=["spectrum"])
@roles
def test_bf16_weights(study, claim, role):
    """The ratio of ranks is much the same when the weights themselves are held in bf16."""
    exact = rank_ratio(study.runs("dpo"), study.runs("grpo"), role)
    dpo, grpo = (study.runs(method, control="bf16_weights") for method in ("dpo", "grpo"))
    change = (rank_ratio(dpo, grpo, role) / exact).named(f"{exact.label}, bf16 over float32 weights")
    assert claim(change, beside=[dpo.unmoved(), grpo.unmoved()]).between(0.85, 1.15)
