"""The methods that TRL lacks, each against its own oracle, and users' own methods."""

import platform
from dataclasses import replace

import psutil
import pytest
import torch

import deltaproof
from deltaproof.errors import InputError
from deltaproof.hardware import detect
from deltaproof.inputs import Reward
from deltaproof.lm import loading
from deltaproof.lm.loading import load_network, load_tokenizer
from deltaproof.lm.rewards import load_classifier
from deltaproof.lm.scoring import Group
from deltaproof.measure.ablation import load_variant
from deltaproof.measure.deltas import block_matrices
from deltaproof.measure.specs import Edit, Spectra, Variant
from deltaproof.train import batches, feed, loop, objectives
from deltaproof.train.data import Drafts, Pairs, Rollouts
from deltaproof.train.methods import METHODS
from deltaproof.train.objectives import Batch
from deltaproof.train.probes import Accuracy, Footprint
from deltaproof.train.recipes import Lesson, Recipe, chain, stack_lessons
from deltaproof.train.run import load_start
from deltaproof.train.state import State
from deltaproof.verifiers import TASKS
from test_engines import distance, make_recipe, train

pytestmark = pytest.mark.usefixtures("no_bf16")


@pytest.fixture
def first_step(store, gpt2, prompts, reward):
    def gradient(method, state=None):
        recipe = make_recipe(gpt2, method, prompts, reward, steps=8, batch=4, dropout=False, max_grad_norm=1e9)

        def fit(recipe, network, store, hardware, record):
            loop.fit(recipe, network, store, hardware, lambda stats: record(stats) or True, state)

        return train(fit, recipe, load_network(store.folder(gpt2)), store, detect(store.device))[1][0]

    return gradient


def test_the_offline_policy_gradient_is_grpo_at_step_one(first_step):
    assert distance(first_step("offline_pg"), first_step("grpo")) < 1e-4


@pytest.mark.parametrize(
    ("method", "oracle"),
    [("online_dpo", "dpo"), ("iterative_dpo", "dpo"), ("offline_dpo", "dpo"), ("rejection", "sft")],
)
def test_step_one_is_a_stored_methods_on_the_known_best_and_worst(first_step, monkeypatch, method, oracle):
    state = State()
    ours = first_step(method, state)
    ranked = [item.only(*torch.tensor(item.rewards).argsort(descending=True).tolist()) for item in state.round]
    known = [item.only(0) if oracle == "sft" else item.only(0, 3) for item in ranked]
    monkeypatch.setattr(feed, "stored_schedule", lambda *_: known)
    assert distance(ours, first_step(oracle)) < 1e-4


def test_ppos_worked_example():
    """Two completions, of two tokens and of one, with β = 0.5 and λ = 0.95."""
    mask, old = torch.tensor([[[1.0, 1], [1, 0]]]), torch.tensor([[[-1.0, -2], [-1, 0]]])
    reference, values = torch.tensor([[[-1.2, -2], [-0.6, 0]]]), torch.tensor([[[0.3, 0.6], [0.5, 0]]])
    batch = Batch(mask, reference, torch.tensor([[1.0, 0]]), old, old_values=values)
    batch = objectives.estimate_advantages(batch, 0.5)
    # The surprises are -0.1 + 0.6 - 0.3 = 0.2, then 1 - 0.6 = 0.4; and 0.2 + 0 - 0.5 = -0.3.
    raw = torch.tensor([0.2 + 0.95 * 0.4, 0.4, -0.3])
    white = (raw - raw.mean()) / raw.std()
    torch.testing.assert_close(batch.returns, torch.tensor([[[0.88, 1.0], [0.2, 0]]]))
    torch.testing.assert_close(batch.advantages[mask.bool()], white)
    # The first ratio is clipped to 1.2. The third is worse unclipped, and stays. The second value is held to 0.8.
    now, values = old + torch.tensor([[[1.5, 0.9], [1.5, 1]]]).log(), torch.tensor([[[0.4, 1.0], [0.5, 7]]])
    loss = objectives.ppo(now, batch._replace(values=values), 0.5)
    expected = -(torch.tensor([1.2, 0.9, 1.5]) * white).mean() + 0.1 * (0.48**2 + 0.2**2 + 0.3**2) / 6
    torch.testing.assert_close(loss.value, expected)


@pytest.mark.parametrize("method", ["ppo", "rebel", "nash_md", "online_dpo", "offline_pg", "rejection"])
def test_micro_batches_give_the_whole_batchs_gradient(store, gpt2, prompts, reward, method):
    def run(size):
        recipe = make_recipe(gpt2, method, prompts, reward, steps=2, micro_batch=size, max_grad_norm=1e9)
        return train(loop.fit, recipe, load_network(store.folder(gpt2)), store, detect(store.device))[1]

    assert max(map(distance, run(1), run(None), strict=True)) < 1e-3


def test_credit_falls_on_the_planted_wrong_step(store, solver):
    words = load_tokenizer(store.folder(solver))
    right, slip = "1 + 2 = 3 , 3 + 1 = 4 , 4 + 2 = 6 . Add", "1 + 2 = 3 , 3 + 1 = 5 , 5 + 2 = 7 . Add"
    prompt, *completions = words([TASKS["steps"].pose(1, 2, 1, 2), right, slip, right, right])["input_ids"]
    credit = torch.tensor(batches.step_advantages(Group(prompt, completions), words))
    assert credit[1].sign().tolist() == [0] * 6 + [-1] * 6 + [0] * 7
    assert credit[0].sign().tolist() == [0] * 6 + [1] * 6 + [0] * 7


@pytest.mark.parametrize(
    ("method", "closed"),
    [("sft", False), ("orpo", False), (deltaproof.method(version=1, takes="best")(lambda *_: 0), False), ("dpo", True)],
    ids=["sft", "orpo", "own", "dpo"],
)
def test_no_method_imitates_a_stop_that_the_model_never_wrote(store, gpt2, prompts, reward, method, closed):
    recipe = Lesson(prompts, reward, 6).recipe(gpt2, method, 2)
    items = feed.stored_schedule(recipe, recipe.data, store)
    for rows in ([row for its in items for row in getattr(its, name)] for name in ("completions", "logprobs")):
        assert max(map(len, rows)) == 6 + closed


def test_a_trained_reward_model_is_accurate_and_rewards_another_run(store, gpt2, prompts, reward):
    model = Lesson(prompts, reward, 6).recipe(gpt2, "reward_model", 30, learning_rate=2e-3)
    unseen = Pairs(Drafts(gpt2, prompts, 200, 2, 6, seed=9), reward, 200, 2, widest=False)
    assert store.read(Accuracy(model, unseen)).right.mean() > 0.65
    tuned = Recipe.standard(gpt2, "grpo", Rollouts(prompts, Reward(model, "reward"), 4, 6), steps=2)
    assert store.read(Spectra(tuned)).frobenius.min() > 0


def test_each_stage_of_the_stack_has_its_own_delta(store, solver, prompts, reward):
    stages = chain(solver, stack_lessons(Lesson(prompts, reward, 4), 8), 2, learning_rate=1e-3)
    name = "model.layers.0.self_attn.q_proj.weight"
    weights = [load_network(store.folder(its)).get_parameter(name) for its in (solver, *stages)]
    for stage, before, after in zip(stages, weights, weights[1:], strict=False):
        spectra = store.read(Spectra(stage))
        assert spectra.frobenius[spectra.names.index(name)] == pytest.approx((after - before).norm().item(), rel=1e-4)
        assert 0 < (after - before).abs().max() < 1.6e-3  # two of Adam's steps, from the stage before


@pytest.mark.parametrize("method", [name for name, its in METHODS.items() if its.source == "online"])
def test_a_run_loads_the_networks_that_it_is_said_to_need(store, solver, prompts, reward, method, monkeypatch):
    task = METHODS[method].task
    recipe = (Lesson.verified(task, 8) if task else Lesson(prompts, reward, 2)).recipe(solver, method, 1)
    loaded, load = [], loading._load
    monkeypatch.setattr(loading, "_load", lambda *words, **config: loaded.append(words) or load(*words, **config))
    load_classifier.cache_clear()
    loop.fit(recipe, load_start(recipe, store), store, detect(store.device), lambda _: False)
    assert len(loaded) == len(recipe.networks)


@pytest.mark.parametrize("arithmetic", ["bf16", "float32"])
def test_a_checkpoint_is_evaluated_as_it_ran_in_training(store, model, prompts, reward, exact, arithmetic):
    recipe = Lesson(prompts, reward, 2).recipe(model, "grpo", 1)
    saved = load_network(store.path(recipe))
    store.pin(recipe).conditions["arithmetic"] = arithmetic
    loaded = load_variant(Variant(model, (Edit(recipe),)), store, exact).network
    rounded = arithmetic == "bf16" and saved.config.model_type != "gpt2"
    for ours, theirs in zip(block_matrices(loaded), block_matrices(saved), strict=True):
        assert torch.equal(ours.values.cpu(), theirs.values.bfloat16().float() if rounded else theirs.values)


def test_memory_is_at_least_the_trained_networks_and_their_state(store, gpt2, prompts, reward):
    weights = load_network(store.folder(gpt2)).num_parameters()
    runs = (Recipe.standard(gpt2, its, Rollouts(prompts, reward, 2, 1), batch=1) for its in ("rloo", "ppo"))
    one, two = (store.read(Footprint(run)).peak_bytes for run in runs)
    assert one > 16 * weights
    assert two > max(one + 12 * weights, 32 * weights)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep freed memory")
def test_a_run_returns_the_holes_in_the_heap(store, gpt2, prompts, reward):
    first, second = (Lesson(prompts, reward, 2).recipe(gpt2, "grpo", 1, seed=seed) for seed in (1, 2))
    store.path(first)
    blocks = [torch.ones(2**20) for _ in range(100)]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    store.path(second)
    assert psutil.Process().memory_info().rss < before - 100e6


def test_a_users_method_trains_and_its_key_follows_its_version(store, gpt2, prompts, reward):
    def declared(version, scale):
        @deltaproof.method(version=version)
        def mine(logprobs, batch, beta):
            return scale * objectives.dpo(logprobs, batch, beta).value

        return replace(make_recipe(gpt2, "dpo", prompts, reward, steps=2), method=mine)

    ours, theirs = (store.read(Spectra(replace(declared(1, 1), method=its))) for its in (declared(1, 1).method, "dpo"))
    assert ours.frobenius.tolist() == theirs.frobenius.tolist()
    assert store.intent(declared(1, 1)) == store.intent(declared(1, 2)) != store.intent(declared(2, 2))


def test_a_users_method_that_returns_no_loss_is_told_so(store, gpt2, prompts, reward):
    mine = deltaproof.method(version=1, source="online", takes="groups")(lambda logprobs, batch, beta: logprobs)
    with pytest.raises(InputError, match="must return one number"):
        store.path(Lesson(prompts, reward, 2).recipe(gpt2, mine, 1))
