"""One training step at the paper's batch, beside TRL's."""

import pytest
import torch

from deltaproof.study.costs import step_flops
from deltaproof.train.methods import IN_TRL
from stepper import trainer
from workloads import GPT2, SMOLLM, recipe, shapes

SETTINGS = {"GPT-2": (GPT2, 8), "GPT-2, 32-token prompts": (GPT2, 32), "SmolLM2-135M": (SMOLLM, 8)}
PAPERS = ("dpo", "grpo", "rloo")
CASES = [
    (method, setting, contender)
    for method in IN_TRL
    for setting in (SETTINGS if method in PAPERS else ["GPT-2"])
    for contender in ("deltaproof", "TRL, tuned", *["TRL, defaults"] * (setting == "GPT-2"))
]


@pytest.mark.skipif(torch.cuda.is_available(), reason="test_card.py times a GPU")
@pytest.mark.parametrize(("method", "setting", "contender"), CASES)
def test_step(timed, store, method, setting, contender):
    model, prompt_tokens = SETTINGS[setting]
    warmup, rounds = (3, 5) if contender == "deltaproof" else (2, 3)  # about the same wall time
    run = recipe(model, method, warmup + rounds, prompt_tokens)
    store.gather(run.needs())
    flops = step_flops(run, shapes(store))
    with trainer(contender, run, store) as its:
        timed(f"{run.kind} step, {setting}", contender, its.step, rounds, warmup, flops, lambda: its.peak)
    assert its.peak > 0
