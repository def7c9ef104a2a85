"""The paper's profile under its real names, against a local hub cache of tiny stand-ins in the real formats."""

import json
import shutil

import pyarrow
import pyarrow.parquet
import torch
from safetensors.torch import load_file, save_file

from fixtures.profiles import EMBEDDED_EVAL, EMBEDDED_TRAIN, published
from fixtures.study import Study
from outputs import report_in

COMMIT = "a" * 40
CUTS = {"steps": 2, "short_steps": 1, "long_steps": 3, "completion_tokens": 4, "pair_prompts": 16, "pairs": 16}
CUTS |= {"completions": 16, "curve_completions": 16, "gain_completions": 16, "texts": 16, "rate_factor": 100}


def snapshot(hub, name, kind="models"):
    repository = hub / f"{kind}--{name.replace('/', '--')}"
    repository.joinpath("refs").mkdir(parents=True)
    repository.joinpath("refs", "main").write_text(COMMIT)
    return repository / "snapshots" / COMMIT


def stock_hub(hub, models, store):
    policies = {"openai-community/gpt2": "gpt2", "Qwen/Qwen3-0.6B": "qwen3-small", "Qwen/Qwen3-4B": "qwen3-large"}
    for name, tiny in policies.items():
        shutil.copytree(models / f"tiny-{tiny}", snapshot(hub, name))
    for name, tiny in {"lvwerra/distilbert-imdb": "sentiment", "s-nlp/roberta_toxicity_classifier": "toxicity"}.items():
        folder = shutil.copytree(models / f"tiny-{tiny}", snapshot(hub, name))
        torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
        folder.joinpath("model.safetensors").unlink()

    data = snapshot(hub, "stanfordnlp/imdb", "datasets") / "plain_text"
    data.mkdir(parents=True)
    for split, texts in {"train": EMBEDDED_TRAIN, "test": EMBEDDED_EVAL}.items():
        rows = [{"text": text.replace(" ", "<br /><br />", 1), "label": 0} for text in store.texts(texts)]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data / f"{split}-00000-of-00001.parquet")

    release = snapshot(hub, "jbloom/GPT2-Small-SAEs-Reformatted")
    for layer in range(3):
        folder = release / f"blocks.{layer}.hook_resid_pre"
        folder.mkdir(parents=True)
        config = {"model_name": "gpt2-small", "hook_point": folder.name, "hook_point_layer": layer, "d_in": 32}
        config |= {"d_sae": 128, "expansion_factor": 4, "context_size": 128, "dtype": "torch.float32", "device": "mps"}
        folder.joinpath("cfg.json").write_text(json.dumps(config))
        # Each axis twice in both signs, which reconstructs any input.
        axes = torch.cat([torch.eye(32), -torch.eye(32)] * 2)
        weights = {"W_enc": axes.T.contiguous(), "W_dec": axes / 2, "b_enc": torch.zeros(128), "b_dec": torch.zeros(32)}
        save_file(weights, folder / "sae_weights.safetensors")
        save_file({"sparsity": torch.full((128,), -2.0)}, folder / "sparsity.safetensors")


def test_gpt2s_saes_read_no_other_model():
    study = Study(published())
    assert study.runs("dpo").evaluation.saes.label == "gpt2-small-res-jb"
    assert study.runs("rlvr", budget="short").evaluation.saes.label == "SAEs for Qwen/Qwen3-0.6B"


def test_the_whole_grid_runs_through_to_a_report(shell, models, store, tmp_path):
    stock_hub(tmp_path / "hub", models, store)
    cuts = [word for name, value in CUTS.items() for word in ("--set", f"{name}={value}")]
    words = ["claims/", "-m", "gpu", "--device", "cpu", "--seeds", "1,2", "--report-dir", tmp_path, *cuts]
    result = shell("pytest", *words, cache=tmp_path / "paper", HF_HUB_CACHE=tmp_path / "hub")
    assert result.returncode in (0, 1), result.stdout
    assert result.stdout.count("Trying two steps of") == 9
    report = report_in(tmp_path)
    assert {claim.family for claim in report.claims if not claim.parts} == {"smollm"}
    assert {run.engine.split()[0] for run in report.runs} == {"trl"}
    assert list(dict.fromkeys(run.model for run in report.runs)) == [
        "openai-community/gpt2",
        "Qwen/Qwen3-0.6B",
        "Qwen/Qwen3-4B",
    ]
    assert report.provenance.inputs["gpt2-small-res-jb"] == COMMIT
    assert all(fit.explained > 0.999 for fit in report.saes)
    assert "training steps: 2 (paper: 200)" in report.deviations
