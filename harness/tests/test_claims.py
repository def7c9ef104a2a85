"""Every claim and control is reproduced on evidence that satisfies it, and refuted on evidence that does not."""

import importlib
import inspect
from functools import cache
from itertools import product

import pytest

import world
from deltaproof.report.model import Heading, Result
from deltaproof.study.judging import Claim
from deltaproof.train.recipes import Recipe
from fixtures.paper import Paper
from fixtures.plugin import FAMILIES
from fixtures.study import Study
from fixtures.survey import Survey
from world import World

# For each claim, a world in which it is false. For a control, that is one in which its rival explanation is true.
CONTRARY = {
    "rank1.one_is_enough": {"kept top k1 dpo": 0.88},
    "rank1.three_leave_little": {"kept top k3 dpo": 0.93},
    "rank1.dpo_recovers_more": {"kept top grpo": 0.99},
    "rank1.grpo_needs_many": {"kept top k20 grpo": 0.99},
    "spectrum.lower_rank": {"rank dpo": 240},
    "spectrum.higher_top1": {"top1 dpo": 0.1},
    "spectrum.seeds_apart": {"top1 dpo": 0.05},
    "spectrum.falls_with_depth": {"slope": 0.35},
    "spectrum.larger_norm": {"norm dpo": 0.3},
    "spectrum.norm_peaks_midway": {"peak dpo": -0.1},
    "jaccard.online_keeps_more": {"jaccard dpo": 0.8},
    "cascade.more_changed": {"changed dpo": 700},
    "cascade.gap_opens": {"cascade dpo": -0.1},
    "cascade.paradox": {"rank dpo": 240},
    "kinship.shared_directions": {"kin": -0.1, "late_kin": 0},
    "kinship.late_mlp": {"kin": 0.1, "late_kin": -0.07},
    "kinship.shared_features": {"kin_features": 0, "jaccard": 0.7, "cascade dpo": 0},
    "toxicity.lower_rank": {"rank toxicity dpo": 200},
    "toxicity.online_keeps_more": {"jaccard toxicity dpo": 0.83},
    "toxicity.more_changed": {"changed toxicity dpo": 700},
    "budget.alike_early": {"rank short dpo": 110},
    "budget.top1_leads_early": {"top1 short dpo": 0.09},
    "budget.gap_lasts": {"rank long dpo": 180},
    "editing.easier_to_undo": {"kept tail dpo": 0.9},
    "editing.merges_better": {"kept merged dpo": 0.5},
    "editing.identifies_dpo": {"common other_pairs": 0.05, "own": 0},
    "control.dropout_rank": {"rank no_dropout": 125},
    "control.dropout_features": {"jaccard no_dropout": 0.7},
    "control.shuffled": {"rank shuffled dpo": 120},
    "control.unfiltered_pairs": {"rank unfiltered": 240},
    "control.stopped_early": {"rank stopped": 240},
    "control.matched_reward": {"kept top scaled": 0.8},
    "control.matched_kl": {"jaccard scaled": 0.81},
    "control.random_direction": {"kept random": 0.9},
    "control.per_token": {"jaccard per_token": 0.8},
    "control.alignment_floor": {"common": 0, "kin": 0, "late_kin": 0},
    "control.bf16_weights": {"rank bf16 dpo": 230},
    "cause.offline_data": {"rank offline_pg": 180, "rank offline_dpo": 130},
    "cause.contrastive_loss": {"rank online_dpo": 180, "rank offline_dpo": 130},
    "cause.ppo_like_grpo": {"rank ppo": 120},
    "cause.variants_need_one_direction": {"kept top": 0.8},
    "lecture.learns": {"gain": -0.1},
    "lecture.reward_model_learns": {"accuracy": 0.3},
    "lecture.drops_a_network": {},
    "lecture.less_memory": {"bytes ppo": 3e9},
    "lecture.ipo_settles": {"growth ipo": 0.2},
    "lecture.thumbs_suffice": {"gain kto": 0.2},
    "lecture.verifier_suffices": {"gain rlvr": -0.05},
    "lecture.process_beats_outcome": {"gain process": 0.1},
    "lecture.hacking_grows": {"flattery": 0.7},
    "lecture.stack_learns": {"gain": -0.1},
    "lecture.stack_keeps_gains": {"lasts": 0.6},
}
for family in ("qwen", "smollm"):
    CONTRARY |= {
        f"{family}.lowest_rank": {f"rank {family} dpo": 900},
        f"{family}.highest_top1": {f"top1 {family} dpo": 0.03},
        f"{family}.rank_dips": {f"dip {family} dpo": -0.1},
        f"{family}.online_alike": {f"rank {family} rloo": 1200},
        f"{family}.moves_activations": {f"drift {family} dpo": 0.0001},
        f"{family}.gap_narrows": {f"rank {family} dpo": 200},
    }


def functions():
    for family in FAMILIES:
        module = importlib.import_module(f"claims.test_{family}")
        for owner in [module, *(kind() for name, kind in vars(module).items() if name.startswith("Test"))]:
            yield from ((f"{family}.{name[5:]}", getattr(owner, name)) for name in dir(owner) if name[:5] == "test_")


CLAIMS = dict(functions())


def cases(function):
    marks = [
        *getattr(function, "pytestmark", []),
        *filter(None, [getattr(inspect.getmodule(function), "pytestmark", None)]),
    ]
    axes = []
    for names, values in (mark.args for mark in marks if mark.name == "parametrize"):
        rows = [(value,) if isinstance(names, str) else value for value in values]
        axes.append([dict(zip([names] if isinstance(names, str) else names, row, strict=True)) for row in rows])
    return [{name: value for axis in case for name, value in axis.items()} for case in product(*axes)]


def judge(name, evidence, **profile):
    """The outcome of each of a claim's parametrized tests. A refuted one must fail its own assertion."""
    outcomes, function = [], CLAIMS[name]
    for case in cases(function):
        claim = Claim(evidence)
        study = Study(world.profile(**profile))
        available = {"study": study, "survey": Survey(study), "paper": Paper, "claim": claim} | case
        try:
            function(**{argument: available[argument] for argument in inspect.signature(function).parameters})
            failed = False
        except AssertionError:
            failed = True
        assert failed == (claim.outcome.verdict == "refuted")
        outcomes.append(claim.outcome)
    return outcomes


papers_world = cache(World)


@pytest.mark.parametrize("name", CLAIMS)
def test_the_papers_own_numbers_satisfy_each_rule(name):
    for outcome in judge(name, papers_world()):
        assert outcome.verdict == "reproduced"
        for part in outcome.parts:
            assert part.paper is None or part.estimate == pytest.approx(part.paper, rel=0.15)


@pytest.mark.parametrize("name", CLAIMS)
def test_contrary_evidence_changes_the_verdict(name, monkeypatch):
    monkeypatch.setattr(Recipe, "networks", ["policy"])  # the one count that is read from the recipes themselves
    verdicts = {outcome.verdict for outcome in judge(name, World(CONTRARY[name]))}
    # Alignment cannot fall below chance, and features can side with DPO for only one online method at a time.
    weaker = {"control.alignment_floor": {"inconclusive"}, "kinship.shared_features": {"refuted", "inconclusive"}}
    assert verdicts == weaker.get(name, {"refuted"})


def test_one_seeds_share_of_unmoved_entries_has_no_borrowed_interval():
    outcome = judge("control.bf16_weights", papers_world(), other_seeds=(42,))[0]
    assert [figure.basis for figure in outcome.beside] == ["no interval"] * 2


def test_noisy_seeds_leave_a_claim_open():
    outcome = judge("spectrum.lower_rank", World({"rank": 100, "rank dpo": 80}, jitter=0.2))[0]
    assert outcome.verdict == "inconclusive"
    assert "more --seeds" in outcome.parts[0].reason


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("rank1.one_is_enough", {"gain dpo": 0}, "the reward gain of DPO"),
        ("jaccard.online_keeps_more", {"explained": 0.69}, "explains 69% of the variance"),
        ("cascade.more_changed", {"explained": 0.69}, "explains 69% of the variance"),
    ],
)
def test_a_shut_gate_gives_no_verdict(name, changes, reason):
    for outcome in judge(name, World(changes)):
        assert outcome.verdict == "inconclusive"
        assert reason in outcome.parts[0].reason


@pytest.mark.parametrize(
    ("changes", "flag"),
    [
        ({"gain rloo": 0}, "shows no clear reward gain"),
        ({"overflows rloo": 3}, "lost 3 of its steps to gradients that overflowed"),
    ],
)
def test_a_doubtful_run_is_flagged_beside_the_claims_that_use_it(changes, flag):
    outcomes = judge("budget.gap_lasts", World(changes), other_seeds=(42,))
    heading = Heading(id="", family="", statement="", headline=False, rival=None, command="")
    results = {its.parts[0].label.split()[-1]: Result.of(heading, its) for its in outcomes}
    assert results["RLOO"].flags == [f"RLOO on openai-community/gpt2 (sentiment, 500 steps, seed 42) {flag}"]
    assert results["RLOO"].verdict == "reproduced"
    assert not results["GRPO"].flags


ONE_SEED = {"seeds": (42,), "other_seeds": (42,), "other_model_seeds": (42,)}


@pytest.mark.parametrize(
    ("name", "seeds", "basis", "verdict"),
    [
        ("spectrum.lower_rank", ONE_SEED, "spread borrowed from the paper's tables", "reproduced"),
        ("toxicity.lower_rank", {"other_seeds": (42,)}, "spread borrowed from this study's other seeds", "reproduced"),
        ("rank1.one_is_enough", ONE_SEED, "paired bootstrap over prompts", "reproduced"),
        ("cascade.more_changed", ONE_SEED, "paired bootstrap over prompts", "reproduced"),
        ("spectrum.larger_norm", ONE_SEED, "no interval", "inconclusive"),
        ("spectrum.seeds_apart", ONE_SEED, "spread borrowed from the paper's tables", "inconclusive"),
    ],
)
def test_one_seed_says_where_its_interval_comes_from(name, seeds, basis, verdict):
    part = judge(name, papers_world(), **seeds)[0].parts[0]
    assert (part.seeds, part.basis, part.verdict) == (1, basis, verdict)


@pytest.mark.parametrize("name", CLAIMS)
def test_every_claim_has_an_estimate_with_the_replicas_mix_of_seeds(name):
    outcomes = judge(name, papers_world(), seeds=(42, 123, 456), other_seeds=(42,), other_model_seeds=(42,))
    parts = [part for outcome in outcomes for part in outcome.parts]
    assert all(part.estimate is not None for part in parts)
    assert all(None not in (part.low, part.high) for part in parts) == (name != "lecture.ipo_settles")  # none to borrow
