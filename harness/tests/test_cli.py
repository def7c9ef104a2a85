"""`deltaproof train` and `deltaproof cache`."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from deltaproof.cli import main
from deltaproof.lm.loading import load_network

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def train(prompts, reward, tmp_path):
    def run(model, method, *words, out="out"):
        data = (
            [] if "--pairs" in words else ["--prompts", prompts.texts.name, "--reward", f"{reward.model.name}:positive"]
        )
        common = [
            "--model",
            model.name,
            "--method",
            method,
            "--steps",
            "2",
            "--completion-tokens",
            "4",
            "--device",
            "cpu",
        ]
        return main(["train", *common, *data, *map(str, words), "-o", str(tmp_path / out)])

    return run


@pytest.mark.parametrize("engine", ["fast", "trl"])
@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])
def test_the_output_loads_with_from_pretrained(train, model, method, engine, tmp_path):
    assert train(model, method, "--engine", engine, "--micro-batch", 2) == 0
    tuned = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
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


def test_prune_removes_checkpoints_only_when_told(train, gpt2, tmp_path):
    train(gpt2, "dpo")
    main(["cache", "prune"])
    assert list(tmp_path.glob("cache/recipe/*"))
    main(["cache", "prune", "--yes"])
    assert not list(tmp_path.glob("cache/recipe/*"))
    assert list(tmp_path.glob("cache/pairs/*"))
