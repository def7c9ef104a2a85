"""One training step at the paper's batch, beside TRL's."""

import pytest

from deltaproof.study.costs import step_flops
from stepper import trainer
from workloads import GPT2, SMOLLM, recipe, shapes

SETTINGS = {"GPT-2": (GPT2, 8), "GPT-2, 32-token prompts": (GPT2, 32), "SmolLM2-135M": (SMOLLM, 8)}
CASES = [(setting, contender) for setting in SETTINGS for contender in ("deltaproof", "TRL, tuned")]


@pytest.mark.parametrize(("setting", "contender"), [("GPT-2", "TRL, defaults"), *CASES])
@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])
def test_step(timed, store, method, setting, contender):
    model, prompt_tokens = SETTINGS[setting]
    warmup, rounds = (3, 5) if contender == "deltaproof" else (2, 3)  # about the same wall time
    run = recipe(model, method, warmup + rounds, prompt_tokens)
    store.gather(run.needs())
    flops = step_flops(run, shapes(store))
    with trainer(contender, run, store) as its:
        timed(f"{method.upper()} step, {setting}", contender, its.step, rounds, warmup, flops, lambda: its.peak)
    assert its.peak > 0
