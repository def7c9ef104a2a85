"""A run that stops goes on from its last saved state, to the same bytes."""

import json

import pytest

from deltaproof.cache.saves import Saves
from deltaproof.cache.store import Store
from deltaproof.train import optimizer
from deltaproof.train.state import State
from test_engines import make_recipe

CASES = [(method, engine, {}) for method in ("dpo", "grpo", "rloo", "kto") for engine in ("fast", "trl")]
CASES += [(method, "fast", {}) for method in ("ppo", "iterative_dpo", "offline_pg", "nash_md", "reward_model")]
CASES += [("grpo", engine, {"shuffled": True, "master_weights": "bf16"}) for engine in ("fast", "trl")]
CASES += [("rejection", "fast", {"shuffled": True, "dropout": True})]


@pytest.fixture
def stop_and_go(store, tmp_path, monkeypatch):
    """Returns a clean run's folder, a resumed one's, and the steps after which the second leg saved."""
    monkeypatch.setenv("DELTAPROOF_SAVE_SECONDS", "0")

    def run(recipe, meanwhile=lambda cache: None):
        clean, save, steps = store.path(recipe), State.save_if_due, []

        def save_then_stop(state):
            save(state)
            steps.append(state.done)
            if len(steps) == 3:
                raise KeyboardInterrupt

        monkeypatch.setattr(State, "save_if_due", save_then_stop)
        with pytest.raises(KeyboardInterrupt):
            Store(tmp_path / "other", "test", store.device).path(recipe)
        meanwhile(tmp_path / "other")
        return clean, Store(tmp_path / "other", "test", store.device).path(recipe), steps[3:]

    return run


def same(first, second):
    logs = (json.loads(its.joinpath("training.json").read_bytes()) for its in (first, second))
    weights = (its.joinpath("model.safetensors").read_bytes() for its in (first, second))
    return next(logs) == next(logs) and next(weights) == next(weights)


@pytest.mark.parametrize(("method", "engine", "changes"), CASES)
def test_a_resumed_run_is_the_same_run(stop_and_go, gpt2, prompts, reward, tmp_path, method, engine, changes):
    recipe = make_recipe(gpt2, method, prompts, reward, steps=6, engine=engine, learning_rate=1e-3, **changes)
    clean, resumed, steps = stop_and_go(recipe)
    assert steps == [4, 5]
    assert same(clean, resumed)
    assert not list(tmp_path.glob("other/saved/*"))


def test_an_offloaded_optimizer_resumes(stop_and_go, gpt2, prompts, reward, monkeypatch):
    monkeypatch.setattr(optimizer, "must_offload", lambda *_: True)
    clean, resumed, _ = stop_and_go(make_recipe(gpt2, "dpo", prompts, reward, steps=6))
    assert same(clean, resumed)
    assert json.loads(resumed.joinpath("training.json").read_bytes())["offloaded"]


def test_a_damaged_state_is_not_used(stop_and_go, gpt2, prompts, reward, capsys):
    def damage(cache):
        (file,) = cache.glob("saved/*/*/state.safetensors")
        file.write_bytes(file.read_bytes()[:-4] + b"oops")

    clean, again, steps = stop_and_go(make_recipe(gpt2, "dpo", prompts, reward, steps=6), damage)
    assert steps == [1, 2, 3, 4, 5]
    assert same(clean, again)
    assert "saved state is damaged" in capsys.readouterr().err


def test_time_spent_before_a_stop_is_counted(tmp_path):
    saves = Saves(tmp_path)
    saves._start -= 100
    assert not saves.due()
    with saves.new():
        pass
    assert Saves(tmp_path).seconds >= 100
