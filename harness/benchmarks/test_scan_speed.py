"""Whole `scan` commands on a cold cache: beside modeldelta, on larger pairs, and against a float64 SVD."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import deltaproof
from deltaproof.inputs import Model
from deltaproof.lm.loading import load_network
from standins import QWEN3_4B, Sizes
from workloads import GPT2, SMOLLM, recipe

SHAPES = {
    "0.12B": Sizes(12, 768, 768, 768, 2048, 50257),
    "1.2B": Sizes(16, 2048, 2048, 512, 8192, 128256),
    "4B": QWEN3_4B,
}


class Command:
    def __init__(self, name, *words):
        self.words, self.peak = [Path(sys.executable).with_name(name), *words], 0

    def __call__(self):
        with tempfile.TemporaryDirectory() as cache:
            process = subprocess.Popen(
                self.words, env=os.environ | {"DELTAPROOF_CACHE": cache}, stdout=subprocess.DEVNULL
            )
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                self.peak = max(self.peak, 1024 * int(status.partition("VmHWM:")[2].partition("kB")[0] or 0))
                try:
                    process.wait(0.05)
                except subprocess.TimeoutExpired:
                    continue
        assert process.returncode == 0


@pytest.mark.parametrize("contender", ["deltaproof", "modeldelta"])
def test_a_whole_scan(timed, store, tmp_path, contender):
    """The base is saved again, since modeldelta matches no names across the hub's missing prefix."""
    load_network(store.folder(GPT2)).save_pretrained(tmp_path / "base")
    pair, out = [tmp_path / "base", store.path(recipe(GPT2, "dpo", 20))], tmp_path / "scan.json"
    command = Command(contender, *(["scan", *pair, "--json"] if contender == "deltaproof" else [*pair, "-o"]), out)
    timed("scan of a GPT-2 pair", contender, command, 3, memory=lambda: command.peak)
    assert "h.11.mlp.c_fc.weight" in out.read_text()


@pytest.mark.parametrize("size", SHAPES)
def test_larger_pairs(benchmark, tmp_path, size, capsys):
    """Random bf16 weights in Qwen3's layout, one file a layer."""
    layers, width, queries, keys, inner, vocabulary = SHAPES[size]
    block = {"q_proj": (queries, width), "k_proj": (keys, width), "v_proj": (keys, width), "o_proj": (width, queries)}
    block |= {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}
    files = [{f"model.layers.{layer}.{name}.weight": shape for name, shape in block.items()} for layer in range(layers)]
    files.append({"model.embed_tokens.weight": (vocabulary, width)})
    pool = 0.02 * torch.randn(vocabulary * width + 1)
    for side, values in {
        "base": pool[1:].bfloat16(),
        "tuned": (pool[1:] + 0.05 * pool[:-1].flip(0)).bfloat16(),
    }.items():
        (folder := tmp_path / side).mkdir()
        for number, shapes in enumerate(files):
            save_file(
                {key: values[: m * n].view(m, n).clone() for key, (m, n) in shapes.items()},
                folder / f"{number}.safetensors",
            )
        listing = {key: f"{number}.safetensors" for number, shapes in enumerate(files) for key in shapes}
        folder.joinpath("model.safetensors.index.json").write_text(json.dumps({"weight_map": listing}))
        folder.joinpath("config.json").write_text("{}")
    command = Command("deltaproof", "scan", tmp_path / "base", tmp_path / "tuned")
    benchmark.pedantic(command)
    shutil.rmtree(tmp_path)
    flops = sum(2 * m * n * min(m, n) + 4 * min(m, n) ** 3 / 3 for shapes in files for m, n in shapes.values())
    with capsys.disabled():
        print(f"\n{size}: {flops / 1e12:.2f} TFLOP, {benchmark.stats.stats.median:.1f} s, {command.peak / 1e9:.2f} GB")
    assert command.peak < 4e9


def test_a_real_pair_against_float64(store, capsys):
    base = Model("HuggingFaceTB/SmolLM2-135M")
    before, after = (load_file(store.folder(model) / "model.safetensors") for model in (base, SMOLLM))
    errors = []
    for matrix in deltaproof.scan(base.name, SMOLLM.name).models[0].matrices:
        values = torch.linalg.svdvals(after[matrix.name].double() - before[matrix.name].double())
        for ours, weights in ((matrix.effective_rank, values**2), (matrix.roy_vetterli_rank, values)):
            errors.append(abs(ours / torch.special.entr(weights / weights.sum()).sum().exp().item() - 1))
    with capsys.disabled():
        print(f"\n{len(errors) // 2} matrices: ranks differ from float64's by at most {max(errors):.1e}")
    assert max(errors) < 1e-3
