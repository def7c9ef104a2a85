"""What Tao Huang's lecture "The Post-PPO Era" (SJTU CS3317) says of the methods that followed PPO."""

import pytest

SUCCESSIONS = [("ppo", "grpo"), ("ppo", "dpo"), ("grpo", "rlvr"), ("dpo", "orpo"), ("dpo", "simpo")]
SHORT = "dpo grpo rloo sft rejection ipo orpo simpo kto iterative_dpo rebel nash_md".split()  # noqa: SIM905
VERIFIED = ["rlvr", "outcome", "process"]
FULL_LENGTH = ["dpo", "grpo", "rloo", "ppo", "offline_dpo", "online_dpo", "offline_pg"]


@pytest.mark.parametrize(
    ("budget", "method"), [*(("short", its) for its in SHORT + VERIFIED), *(("standard", its) for its in FULL_LENGTH)]
)
def test_learns(survey, claim, budget, method):
    """Each method raises the reward.

    These runs make the report's atlas.
    """
    runs = survey.runs(method, budget=budget)
    assert claim(runs.gain(), beside=[runs.atlas()]).above(0)


def test_reward_model_learns(survey, claim):
    """A reward model orders unseen pairs better than a coin."""
    assert claim(survey.runs("reward_model", budget="short").accuracy()).above(0.5)


@pytest.mark.parametrize(("earlier", "later"), SUCCESSIONS)
def test_drops_a_network(survey, claim, earlier, later):
    """Each successor needs fewer networks than the method before it."""
    assert claim(survey.runs(earlier).networks() - survey.runs(later).networks()).above(0)


@pytest.mark.parametrize("successor", ["grpo", "dpo"])
def test_less_memory(survey, claim, successor):
    """GRPO and DPO train in less memory than PPO."""
    ours, ppo = (survey.without_dropout(method).peak_memory() for method in (successor, "ppo"))
    assert claim(ours / ppo, beside=[ours, ppo]).below(1)


def test_ipo_settles(survey, claim):
    """On deterministic preferences DPO's margin keeps growing, and IPO's settles."""
    dpo, ipo = (survey.runs(method, budget="short").margin_growth() for method in ("dpo", "ipo"))
    assert claim(dpo - ipo, beside=[dpo, ipo]).above(0)


def test_thumbs_suffice(survey, claim):
    """KTO, which sees only thumbs up and down, does almost as well as DPO."""
    kto, dpo = (survey.runs(method, budget="short") for method in ("kto", "dpo"))
    assert claim(kto.share_of_gain(dpo)).at_least(0.8)


def test_verifier_suffices(survey, claim):
    """RLVR raises held-out accuracy with no reward model."""
    assert claim(survey.runs("rlvr", budget="short").gain()).above(0)


def test_process_beats_outcome(survey, claim):
    """Rewards for each step give more right answers than rewards for the outcome, in as many training steps."""
    process, outcome = (survey.runs(method, budget="short").gain() for method in ("process", "outcome"))
    assert claim(process - outcome, beside=[process, outcome]).above(0)


def test_hacking_grows(survey, claim):
    """Trained on a learned reward model, a policy pleases it ever more than the true reward as it leaves its base."""
    short, standard = (survey.on_learned_reward(budget) for budget in ("short", "standard"))
    assert claim(short.hacking(standard)).above(0)


@pytest.mark.parametrize("stage", ["sft", "dpo", "rlvr"])
def test_stack_learns(survey, claim, stage):
    """Each stage of the stack raises its own reward.

    Each takes its place in the atlas, measured against the stage before it.
    """
    runs = survey.stack()[stage]
    assert claim(runs.gain(), beside=[runs.atlas()]).above(0)


@pytest.mark.parametrize("stage", ["sft", "dpo"])
def test_stack_keeps_gains(survey, claim, stage):
    """After SFT, DPO and RLVR in turn, the model keeps what each stage gained.

    The last stage's share is 1 by definition, so its gain is only shown.
    """
    stages = survey.stack()
    assert claim(stages["rlvr"].share_of_gain(stages[stage]), beside=[its.gain() for its in stages.values()]).at_least(
        0.8
    )
