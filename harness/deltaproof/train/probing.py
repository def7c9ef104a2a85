"""Measuring a run's memory and a reward model's accuracy."""

import gc
import os
from itertools import accumulate
from unittest.mock import patch

import torch

from deltaproof.cache.stage import Workshop
from deltaproof.hardware import detect
from deltaproof.inputs import SCORE_LABEL, Reward
from deltaproof.lm.loading import load_tokenizer
from deltaproof.lm.rewards import load_classifier, load_reward
from deltaproof.measure.records import Array
from deltaproof.train.probes import Accuracy
from deltaproof.train.recipes import Recipe
from deltaproof.train.run import engine, load_start


def peak_bytes(recipe: Recipe, shop: Workshop) -> int:
    """From the allocator's own events, so that whatever else the process holds is left out."""
    hardware, steps = detect(shop.device), iter([False, True])
    load_classifier.cache_clear()
    gc.collect()
    quiet = patch.dict(os.environ, KINETO_LOG_LEVEL="6")  # or the profiler announces itself
    with quiet, torch.autograd.profiler.profile(profile_memory=True) as profile:
        engine(recipe)(recipe, load_start(recipe, shop), shop, hardware, lambda _: next(steps))
    assert profile.kineto_results is not None
    events = (its for its in profile.kineto_results.events() if its.name() == "[memory]")
    here = sorted(
        (its.start_ns(), its.nbytes()) for its in events if its.device_type().name == hardware.device.type.upper()
    )
    return max(accumulate(size for _, size in here))


def agreement(spec: Accuracy, shop: Workshop) -> Array:
    pairs, tokenizer = shop.read(spec.pairs), load_tokenizer(shop.folder(spec.pairs.drafts.base))
    reward = load_reward(Reward(spec.model, SCORE_LABEL), tokenizer, shop, detect(shop.device))
    chosen, rejected = (reward(pairs.prompts, pairs.tokens[side::2]) for side in range(2))
    return ((chosen - rejected).sign().numpy() + 1) / 2
