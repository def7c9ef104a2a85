"""A trainer in a process of its own, advanced one step at a time, so that its time and its memory are its alone."""

import multiprocessing
import re
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch

from deltaproof import hardware
from deltaproof.cache.store import Store
from deltaproof.train import loop
from deltaproof.train.run import load_start
lazy from deltaproof.train import trl_engine


class Stepper:
    def __init__(self, pipe):
        self.pipe, self.peak = pipe, None

    def step(self):
        self.pipe.send("go")
        self.peak = self.pipe.recv()


@contextmanager
def trainer(contender, recipe, store, **overrides):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    arguments = theirs, contender, recipe, store.root, hardware.detect("cpu").dtype, overrides
    process = context.Process(target=_train, args=arguments)
    process.start()
    theirs.close()
    try:
        yield Stepper(ours)
    finally:
        process.kill()
        process.join()


def _train(pipe, contender, recipe, root, dtype, overrides):
    store, machine = Store(root, "benchmarks"), hardware.Hardware(torch.device("cpu"), dtype)
    if contender != "TRL, defaults":
        machine = hardware.detect("cpu")  # also tunes the allocator, which stock TRL does without

    def after_step(stats):
        pipe.send(_peak_memory())
        return not pipe.recv()

    pipe.recv()
    fit(contender, recipe, store, machine, after_step, **overrides)


def fit(contender, recipe, store, machine, after_step, **overrides):
    network = load_start(recipe, store)
    if contender == "deltaproof":
        return loop.fit(recipe, network, store, machine, after_step)
    if contender == "TRL, tuned":
        overrides = _tune(recipe, network, machine) | overrides
    return trl_engine.fit(recipe, network, store, machine, after_step, **overrides)


def median_step(ends):
    """From the times at which successive steps ended."""
    return median(end - start for start, end in pairwise(ends))


def _tune(recipe, network, machine):
    """The fastest settings found that train the same weights in the same arithmetic."""
    if network.config.model_type == "gpt2":
        for block in network.transformer.h:
            block.mlp.act = torch.nn.GELU(approximate="tanh")
    network.set_attn_implementation("eager" if (machine.device.type, machine.arithmetic) == ("cpu", "bf16") else "sdpa")
    reference = {"dtype": machine.dtype, "device_map": None, "attn_implementation": network.config._attn_implementation}
    settings = {"gradient_checkpointing": False} | ({"model_init_kwargs": reference} if recipe.kind.reference else {})
    return settings | ({"precompute_ref_log_probs": True} if recipe.method in ("dpo", "ipo") else {})


def _peak_memory():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
