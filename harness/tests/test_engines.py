"""The fast engine against TRL, which is its oracle."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torch.optim.optimizer import register_optimizer_step_pre_hook

from deltaproof.hardware import detect
from deltaproof.lm.loading import load_network, load_scorer
from deltaproof.lm.sampling import Sample
from deltaproof.train import loop, rollouts, trl_data, trl_engine
from deltaproof.train.data import Drafts, Pairs, Rollouts
from deltaproof.train.methods import METHODS
from deltaproof.train.optimizer import OffloadedAdamW, make_optimizer
from deltaproof.train.recipes import Lesson, Recipe

methods = pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])


def make_recipe(model, method, prompts, reward, **changes):
    data = Rollouts(prompts, reward, completion_tokens=10)
    if METHODS[method].source == "stored":
        data = Pairs(Drafts(model, prompts, 32, completion_tokens=10), reward, 32)
    return replace(Recipe.standard(model, method, data), **changes)


def moved(store, model, size=0.01, load=load_network):
    """A policy some way from its reference, so that the KL terms have a gradient."""
    network = load(store.folder(model))
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data += size * torch.randn_like(weight)
    return network


def train(fit, recipe, network, store, hardware):
    """Each step's statistics and its gradient before clipping."""
    log, gradients = [], []

    def record(*_):
        gradients.append(torch.cat([weight.grad.flatten() for weight in network.parameters()]))

    with register_optimizer_step_pre_hook(record):
        fit(recipe, network, store, hardware, lambda stats: log.append(stats))
    return log, gradients


@pytest.fixture
def same_samples(monkeypatch):
    """Makes the fast engine replay the completions that TRL sampled before it."""
    sampled = []
    online_data = trl_data.online

    def recording(*arguments):
        data = online_data(*arguments)
        score = data["reward_funcs"]

        def reward(completion_ids, **rest):
            sampled.append([Sample(tokens, []) for tokens in completion_ids])
            return score(completion_ids=completion_ids, **rest)

        return data | {"reward_funcs": reward}

    monkeypatch.setattr(trl_data, "online", recording)
    monkeypatch.setattr(rollouts, "sample", lambda *_, **__: sampled.pop(0))
    return sampled


def distance(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo", "sft", "reward_model", "ipo", "orpo", "simpo", "kto"])
@pytest.mark.parametrize("micro_batch", [None, 2])
@pytest.mark.usefixtures("no_bf16", "same_samples")
def test_loss_and_gradients_equal_trls(store, model, prompts, reward, method, micro_batch):
    changes = {"steps": 3, "dropout": False, "max_grad_norm": 1e9, "micro_batch": micro_batch}
    recipe = make_recipe(model, method, prompts, reward, **changes)
    load = load_scorer if method == "reward_model" else load_network
    theirs, ours = (
        train(fit, recipe, moved(store, model, load=load), store, detect(store.device))
        for fit in (trl_engine.fit, loop.fit)
    )
    assert len(ours[1]) == len(theirs[1]) == 3
    assert [step["loss"] for step in ours[0]] == pytest.approx([step["loss"] for step in theirs[0]], abs=1e-4)
    assert max(map(distance, ours[1], theirs[1], strict=True)) < 1e-4


@methods
@pytest.mark.usefixtures("no_bf16", "same_samples")
def test_whole_runs_end_at_the_same_weights(store, gpt2, prompts, reward, method):
    """Covers what one gradient cannot: clipping, the schedule and the optimizer."""
    recipe = make_recipe(gpt2, method, prompts, reward, steps=6, dropout=False, learning_rate=1e-3, max_grad_norm=0.05)
    deltas = []
    for fit in (trl_engine.fit, loop.fit):
        network = load_network(store.folder(gpt2))
        weight = network.transformer.h[1].mlp.c_fc.weight
        before = weight.detach().clone()
        train(fit, recipe, network, store, detect(store.device))
        deltas.append(weight.detach().cpu() - before)
    assert distance(*deltas) < 1e-3


@pytest.mark.parametrize(("method", "names"), [("grpo", ["kl"]), ("rloo", ["kl", "clipped"])])
@pytest.mark.usefixtures("no_bf16")
def test_dropout_gives_trls_statistics_in_distribution(store, gpt2, prompts, reward, method, names):
    recipe = make_recipe(gpt2, method, prompts, reward, steps=60, learning_rate=1e-12)
    logs = [
        train(fit, recipe, moved(store, gpt2, 0), store, detect(store.device))[0] for fit in (trl_engine.fit, loop.fit)
    ]
    for name in names:
        theirs, ours = (np.array([step[name] for step in log]) for log in logs)
        assert theirs.std() > 0
        assert ks_2samp(ours, theirs).pvalue > 0.002
        assert abs(ours.mean() - theirs.mean()) < 4 * theirs.std() * (2 / len(theirs)) ** 0.5


@methods
def test_bf16_error_is_no_larger_than_trls(store, gpt2, prompts, reward, method, same_samples, monkeypatch):
    """On a model whose logits share a large offset, as GPT-2's do."""
    if detect(store.device).arithmetic != "bf16":
        pytest.skip("the hardware has no bf16")
    network = load_network(store.folder(gpt2))
    network.transformer.wte.weight.data[:, -1] += 1
    network.transformer.ln_f.bias.data[-1] = -100
    folder = store.root / "offset"
    network.save_pretrained(folder)
    trl_engine.load_tokenizer(store.folder(gpt2)).save_pretrained(folder)
    model = replace(gpt2, name=str(folder))
    recipe = make_recipe(model, method, prompts, reward, steps=1, dropout=False, max_grad_norm=1e9)

    def gradient(fit, dtype):
        return train(fit, recipe, moved(store, model, 0.002), store, replace(detect(store.device), dtype=dtype))[1][0]

    theirs = gradient(trl_engine.fit, torch.bfloat16)
    same_samples.extend(same_samples[:1])
    ours, truth = gradient(loop.fit, torch.bfloat16), gradient(loop.fit, torch.float32)
    assert distance(ours, truth) <= distance(theirs, truth)


@pytest.mark.usefixtures("no_bf16", "same_samples")
@pytest.mark.parametrize("method", ["rlvr", "outcome"])
def test_a_verifier_gives_trls_gradients(store, solver, method):
    recipe = Lesson.verified(METHODS[method].task, 8).recipe(solver, method, 2, max_grad_norm=1e9)
    theirs, ours = (
        train(fit, recipe, moved(store, solver), store, detect(store.device)) for fit in (trl_engine.fit, loop.fit)
    )
    assert 0 < ours[0][0]["reward"] == theirs[0][0]["reward"] < 1
    assert max(map(distance, ours[1], theirs[1], strict=True)) < 1e-4


def test_offloaded_optimizer_takes_adamws_steps(exact):
    torch.manual_seed(0)
    plain = [torch.randn(shape, device=exact.device, requires_grad=True) for shape in [(5, 3), (4,)]]
    offloaded = [weight.detach().clone().requires_grad_() for weight in plain]
    optimizers = make_optimizer(plain, 0.1, exact), OffloadedAdamW(offloaded, 0.1)
    for _ in range(5):
        for first, second in zip(plain, offloaded, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(offloaded, plain)
