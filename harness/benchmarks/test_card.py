"""One training step on a GPU, beside TRL's, on random weights in the shapes of the paper's models."""

import gc
import time
from functools import cache

import pytest
import torch

import standins
from deltaproof.hardware import detect
from deltaproof.inputs import Model
from deltaproof.lm.rewards import load_classifier
from deltaproof.study.costs import step_flops
from stepper import fit, median_step
from workloads import recipe, shapes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
WARMUP, TIMED = 2, 5


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    @cache
    def folder(name):
        settings = standins.POLICIES.get(name, standins.CLASSIFIER)
        return standins.save(settings, tmp_path_factory.mktemp(name), detect().device)

    return folder


@pytest.mark.parametrize("contender", ["deltaproof", "TRL, tuned", "TRL, defaults"])
@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])
@pytest.mark.parametrize("shape", standins.POLICIES)
def test_step(tally, store, standin, shape, method, contender, capsys):
    run = recipe(Model(str(standin(shape))), method, WARMUP + TIMED, reward=f"{standin('classifier')}:POSITIVE")
    store.gather(run.needs())
    load_classifier.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    ends = []

    def after_step(_):
        torch.cuda.synchronize()
        ends.append(time.perf_counter())

    fit(contender, run, store, detect(), after_step)
    seconds = median_step(ends[WARMUP - 1 :])
    peak = torch.cuda.max_memory_allocated()
    with capsys.disabled():
        print(f"\n{run.kind} on {shape}, {contender}: {seconds:.3f} s, {peak / 1e9:.1f} GB")
    tally(f"{run.kind} step, {shape}", contender, seconds, step_flops(run, shapes(store)), peak)
    assert len(ends) == run.steps
