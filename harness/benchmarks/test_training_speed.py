"""One training step at the paper's batch, beside TRL's."""

import pytest

from deltaproof.study.costs import step_flops
from stepper import trainer
from workloads import GPT2, SMOLLM, recipe, shapes

WARMUP, ROUNDS = 2, 3
SETTINGS = {"GPT-2": (GPT2, 8), "GPT-2, 32-token prompts": (GPT2, 32), "SmolLM2-135M": (SMOLLM, 8)}
CASES = [(setting, contender) for setting in SETTINGS for contender in ("deltaproof", "TRL, tuned")]


@pytest.mark.parametrize(("setting", "contender"), [*CASES, ("GPT-2", "TRL, defaults")])
@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])
def test_step(timed, store, method, setting, contender):
    model, prompt_tokens = SETTINGS[setting]
    run = recipe(model, method, WARMUP + ROUNDS, prompt_tokens)
    store.gather(run.needs())
    flops = step_flops(run, shapes(store))
    with trainer(contender, run, store) as its:
        timed(f"{method.upper()} step, {setting}", contender, its.step, ROUNDS, WARMUP, flops, lambda: its.peak)
    assert its.peak > 0
