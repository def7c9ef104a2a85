"""Where a step's time goes, for the steps that miss a target."""

import time
from collections import Counter

import pytest
import torch

from deltaproof.hardware import detect
from deltaproof.train import loop
from deltaproof.train.run import load_start
from stepper import median_step
from workloads import GPT2, SMOLLM, recipe

PRODUCTS = ("aten::mm", "aten::addmm", "mkldnn::_linear_pointwise")
WARMUP, TIMED = 3, 3


@pytest.mark.parametrize(("model", "method"), [(GPT2, "grpo"), (GPT2, "rloo"), (SMOLLM, "dpo")])
def test_profile(store, model, method, capsys):
    """The profiler slows Python and the steps after it, so the last step is profiled and those before are timed."""
    run, ends, profile = recipe(model, method, WARMUP + TIMED + 1), [], torch.profiler.profile()

    def after_step(_):
        ends.append(time.perf_counter())
        if len(ends) == WARMUP + TIMED:
            profile.start()

    store.gather(run.needs())
    loop.fit(run, load_start(run, store), store, detect(), after_step)
    profile.stop()
    step, seconds = median_step(ends[WARMUP - 1 : -1]), Counter()
    for event in profile.key_averages():
        seconds["matrix products" if event.key in PRODUCTS else event.key] += event.self_cpu_time_total / 1e6
    seconds["Python, outside torch"] = max(0, step - seconds.total())
    with capsys.disabled():
        print(f"\n{run.label}: {step:.2f} s")
        for name, spent in seconds.most_common(10):
            print(f"  {spent / seconds.total():6.1%}  {name}")
    assert seconds["matrix products"] > 0
