"""`deltaproof train`."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from deltaproof.cli import main
from deltaproof.lm.loading import load_network
from deltaproof.lm.policy import Policy
from deltaproof.lm.scoring import Group, score
from deltaproof.train.methods import METHODS
from outputs import ROOT

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def train(prompts, reward, tmp_path):
    def run(model, method, *words, out="out"):
        sampled = ["--prompts", prompts.texts.name, "--reward", f"{reward.model.name}:positive"]
        given = {"--pairs", "--examples", "--verifier"} & set(words) or (method in METHODS and METHODS[method].task)
        common = ["--model", model.name, "--method", method, "--steps=2", "--completion-tokens=4", "--device=cpu"]
        return main(["train", *common, *([] if given else sampled), *map(str, words), "-o", str(tmp_path / out)])

    return run


@pytest.mark.parametrize("engine", ["fast", "trl"])
@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])
def test_the_output_loads_with_from_pretrained(train, model, method, engine, tmp_path):
    assert train(model, method, "--engine", engine, "--micro-batch", 2) == 0
    rounded = "gpt2" not in Path(model.name).name and torch.cpu._is_avx512_bf16_supported()
    assert (AutoModelForCausalLM.from_pretrained(tmp_path / "out").dtype == torch.bfloat16) == rounded
    tuned = AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype=torch.float32)
    before, after = (torch.nn.utils.parameters_to_vector(its.parameters()) for its in (load_network(model.name), tuned))
    assert 0 < (after - before).abs().max() < 1e-4
    assert (
        tuned.generate(
            **AutoTokenizer.from_pretrained(tmp_path / "out")("I was", return_tensors="pt"), max_new_tokens=2
        ).shape[1]
        > 2
    )
    assert len(json.loads(tmp_path.joinpath("out", "training.json").read_text())["steps"]) == 2


def test_dpo_learns_the_pairs_of_a_file(train, gpt2, tmp_path):
    tmp_path.joinpath("pairs.jsonl").write_text('{"prompt": "I was", "chosen": " in it", "rejected": " a film"}\n')
    assert train(gpt2, "dpo", "--pairs", tmp_path / "pairs.jsonl", "--learning-rate", 1e-3) == 0
    first, second = json.loads(tmp_path.joinpath("out", "training.json").read_text())["steps"]
    assert first["margin"] == pytest.approx(0, abs=0.005)
    assert second["margin"] > 0.01


def test_one_seed_gives_one_result(train, gpt2, tmp_path, monkeypatch):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        monkeypatch.setenv("DELTAPROOF_CACHE", str(tmp_path / f"cache-{out}"))
        train(gpt2, "rloo", "--seed", seed, out=out)
    a, b, c = (tmp_path.joinpath(out, "model.safetensors").read_bytes() for out in "abc")
    assert a == b != c


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--steps", 0], "steps must be above zero"),
        (["--micro-batch", 3], "must divide"),
        (["--completion-tokens", 999], "at most 160 tokens"),
    ],
)
def test_bad_settings_leave_nothing_behind(train, gpt2, tmp_path, capsys, words, cause):
    assert train(gpt2, "grpo", *words) == 4
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.glob("*out*"))


def test_a_folder_in_use_is_left_as_it_is(train, gpt2, tmp_path):
    tmp_path.joinpath("out").mkdir()
    tmp_path.joinpath("out", "mine").write_text("kept")
    assert train(gpt2, "grpo") == 4
    assert [file.read_text() for file in tmp_path.glob("out/*")] == ["kept"]


@pytest.mark.parametrize("method", [*METHODS, "stack"])
def test_every_method_trains(train, solver, method, tmp_path):
    assert train(solver, method) == 0
    assert len(json.loads(tmp_path.joinpath("out", "training.json").read_text())["steps"]) == 2
    inner = sorted(file.parent.name for file in tmp_path.glob("out/*/model.safetensors"))
    assert inner == ["stage-1-sft", "stage-2-dpo"] * (method == "stack")


@pytest.mark.parametrize(("method", "signs"), [("kto", [1, -1]), ("sft", [1])])
def test_labelled_examples_move_the_right_way(train, gpt2, exact, tmp_path, method, signs):
    tmp_path.joinpath("a.csv").write_text("prompt,completion,label\nI was, in it,true\nThe film, of a,false\n")
    assert train(gpt2, method, "--examples", tmp_path / "a.csv", "--learning-rate", 1e-3) == 0
    before, after = (Policy.load(Path(its), exact) for its in (gpt2.name, tmp_path / "out"))
    rows = before.tokenizer(["I was in it", "The film of a"])["input_ids"]
    groups = [Group(ids[:2], [ids[2:]]) for ids in rows]
    change = (torch.tensor(score(after, groups)) - torch.tensor(score(before, groups))).sum(1)
    assert change.sign().tolist()[: len(signs)] == signs
    assert change[0] > change[1]


def test_a_reward_model_serves_as_a_reward(train, gpt2, prompts, tmp_path):
    assert train(gpt2, "reward_model", out="judge") == 0
    assert train(gpt2, "ppo", "--reward", f"{tmp_path / 'judge'}:reward") == 0


def test_the_example_of_a_users_method(train, gpt2, tmp_path):
    assert train(gpt2, f"{ROOT}/examples/my_method.py:hinge", "--learning-rate", 1e-3) == 0
    first, second = json.loads(tmp_path.joinpath("out", "training.json").read_text())["steps"]
    assert second["loss"] < first["loss"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("method", "words", "cause"),
    [
        ("dop", [], "--method takes dpo, grpo"),
        ("nowhere.py:mine", [], "no file nowhere.py"),
        ("ppo", ["--engine", "trl"], "TRL has no PPO"),
        ("sft", ["--beta", 0.1], "SFT has no beta"),
        ("rlvr", ["--reward", "a:b"], "RLVR needs a verifier"),
        ("process", ["--verifier", "format"], "Only --verifier steps"),
        ("grpo", ["--pairs", "a.csv"], "GRPO samples its own data"),
        ("dpo", ["--examples", "a.csv"], "needs a chosen and a rejected"),
        ("kto", ["--examples", "a.csv"], "some with a false one"),
        ("dpo", ["--pairs", "a.csv", "--verifier", "steps"], "drop all but one"),
    ],
)
def test_a_method_refuses_what_it_cannot_use(train, gpt2, tmp_path, monkeypatch, capsys, method, words, cause):
    monkeypatch.chdir(tmp_path)
    tmp_path.joinpath("a.csv").write_text("prompt,completion\nI was, in it\n")
    assert train(gpt2, method, *words) == 4
    assert cause in capsys.readouterr().err
