"""`deltaproof scan` on checkpoints as people have them."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import deltaproof
from deltaproof.cli import main
from deltaproof.errors import InputError
from deltaproof.inputs import Model, Prompts
from deltaproof.lm.loading import load_network, load_tokenizer
from deltaproof.lm.prompts import load_prompts
from deltaproof.report import scan as report
from deltaproof.weights import pairing
from fixtures.profiles import EMBEDDED_EVAL
from planted import plant, rewrite, save_saes

pytestmark = pytest.mark.usefixtures("own_cache")

VALUES = 0.2, 0.1, 0.1
RANK = 2.3811  # of those singular values
CHAT = "{% for turn in messages %}and {{ turn.content }} {% endfor %}I was"


def blocks_of(scanned):
    return {matrix.name: matrix for matrix in scanned.matrices if matrix.layer is not None}


@pytest.fixture
def tuned(gpt2, tmp_path):
    plant(load_network(gpt2.name), VALUES).save_pretrained(tmp_path / "tuned")
    return tmp_path / "tuned"


def as_bin(network, folder, prefix="", **options):
    network.config.save_pretrained(folder)
    torch.save(
        {prefix + key: value for key, value in network.state_dict().items()}, folder / "pytorch_model.bin", **options
    )


def as_trainer_folder(network, folder):
    network.save_pretrained(folder)
    for name in ("training_args.bin", "optimizer.pt"):
        torch.save(Path("never loaded"), folder / name)


FORMS = {
    "plain": lambda network, folder: network.save_pretrained(folder),
    "shards": lambda network, folder: network.save_pretrained(folder, max_shard_size="20KB"),
    "no prefix": lambda network, folder: network.base_model.save_pretrained(folder),
    "bin with its tied head": as_bin,
    "compiled": lambda network, folder: as_bin(network, folder, "_orig_mod."),
    "trainer": as_trainer_folder,
    "float64": lambda network, folder: network.double().save_pretrained(folder),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_planted_spectrum(model, tmp_path, form, monkeypatch):
    monkeypatch.setattr(pairing, "CHUNK", 500)
    network = plant(load_network(model.name), VALUES)
    FORMS[form](network, tmp_path / "tuned")
    (scanned,) = deltaproof.scan(model.name, tmp_path / "tuned").models
    state = network.state_dict()
    assert set(blocks_of(scanned)) == {key for key, value in state.items() if value.dim() == 2 and key.count(".") > 3}
    for name, matrix in blocks_of(scanned).items():
        assert (matrix.effective_rank, matrix.top1_energy) == pytest.approx((RANK, 2 / 3), rel=1e-3)
        assert (matrix.shape, matrix.above_noise) == (list(state[name].shape), True)
    assert {its.name for its in scanned.matrices + scanned.skipped} | {"lm_head.weight"} == set(state)
    assert {its.effective_rank for its in scanned.matrices if its.layer is None} == {None}


def test_the_hubs_gpt2_layout_gets_state_dict_names(gpt2, tuned, tmp_path):
    base = shutil.copytree(gpt2.name, tmp_path / "base")
    mask = {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}
    for folder in (base, tuned):
        rewrite(folder, lambda its: {key.removeprefix("transformer."): value for key, value in its.items()} | mask)
    assert "transformer.h.0.attn.c_attn.weight" in blocks_of(deltaproof.scan(base, tuned).models[0])


@pytest.mark.parametrize(
    "kind", ["phi3", "gpt_neox", "opt", "gemma2", "falcon", "mixtral", "qwen3_moe", "gptj", "bloom"]
)
def test_other_decoder_families(kind, tmp_path):
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 64, "pad_token_id": 0}
    shape |= {"intermediate_size": 48, "num_key_value_heads": 4, "word_embed_proj_dim": 32, "ffn_dim": 48}
    shape |= {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16, "rotary_dim": 4}
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape))
    network.save_pretrained(tmp_path / "base")
    for weight in network.parameters():
        weight.data += 1e-3
    network.save_pretrained(tmp_path / "tuned")
    (scanned,) = deltaproof.scan(tmp_path / "base", tmp_path / "tuned").models
    assert [matrix.effective_rank for matrix in scanned.matrices] == pytest.approx(
        [1] * len(scanned.matrices), abs=1e-3
    )
    assert {(its.role, its.layer) for its in scanned.matrices} >= set(
        zip(["attn", "mlp"] * 2, [0, 0, 1, 1], strict=True)
    )
    assert {its.reason for its in scanned.skipped} <= {"a vector, which has no spectrum"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True},
        {"use_dora": True},
        {"rank_pattern": {"c_fc|up_proj": 1}, "alpha_pattern": {"c_attn|q_proj": 9}},
    ],
    ids=str,
)
def test_an_adapter_equals_pefts_own_merge(model, tmp_path, options):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules="all-linear", init_lora_weights=False, **options)
    adapted = peft.get_peft_model(load_network(model.name), config)
    for name, weight in adapted.named_parameters():
        weight.data *= 0.02 if "lora_B" in name else 1
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    result = deltaproof.scan(model.name, tmp_path / "adapter", tmp_path / "merged")
    for ours, theirs in zip(*(its.matrices for its in result.models), strict=True):
        assert ours.singular_values == pytest.approx(theirs.singular_values, rel=1e-3, abs=1e-5)
    assert [value for its in result.alignments for value in its.values] == pytest.approx([1] * 6, abs=0.01)


def test_added_tokens_are_named_and_the_rest_is_compared(gpt2, tmp_path, reward):
    network = plant(load_network(gpt2.name), VALUES)
    network.resize_token_embeddings(100, mean_resizing=False)
    network.save_pretrained(tmp_path / "tuned")
    (scanned,) = deltaproof.scan(gpt2.name, tmp_path / "tuned", prompts=EMBEDDED_EVAL.name, completions=8).models
    assert {its.name: its.reason for its in scanned.skipped}["transformer.wte.weight[96:]"].startswith("4 rows")
    assert [its.frobenius for its in scanned.matrices if its.role == "embedding"] == [0]
    assert "without the added tokens" in scanned.notes[-1]


@pytest.mark.parametrize(("size", "above"), [(0, False), (1, True)])
def test_the_floor_is_what_rounding_alone_gives(gpt2, tmp_path, size, above):
    plant(load_network(gpt2.name), [size * value for value in VALUES]).bfloat16().save_pretrained(tmp_path / "tuned")
    result = deltaproof.scan(gpt2.name, tmp_path / "tuned")
    matrices = [its for its in blocks_of(result.models[0]).values() if its.role != "other"]
    assert {matrix.above_noise for matrix in matrices} == {above}
    assert ("within noise" in report.text(result).partition("wpe")[0]) != above
    for matrix in matrices if not above else ():
        measured = matrix.frobenius, matrix.effective_rank, matrix.singular_values[0]
        assert measured == pytest.approx(
            (matrix.noise_frobenius, matrix.noise_rank, matrix.noise_singular_value), rel=0.3
        )


NAME = "transformer.h.1.mlp.c_fc.weight"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda its: its | {NAME: its[NAME].index_fill(0, torch.tensor(9), torch.nan)}, f"{NAME} in .* NaN"),
        (lambda its: its | {NAME: its[NAME].to(torch.int8)}, f"{NAME} in .* quantised"),
        (lambda its: its | {NAME: its[NAME][:8].clone()}, f"not a fine-tune .* {NAME} is"),
        (lambda its: {key: value for key, value in its.items() if key != NAME}, f"only one of them has {NAME}"),
        (lambda its: {key: torch.randn_like(value) for key, value in its.items()}, "c_attn.weight and most other"),
    ],
)
def test_refusals_name_the_tensor(gpt2, tuned, change, cause):
    rewrite(tuned, change)
    with pytest.raises(InputError, match=cause):
        deltaproof.scan(gpt2.name, tuned)


def test_damaged_files_and_pickled_objects_are_refused(gpt2, tuned):
    file = tuned / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(InputError, match="may be incomplete"):
        deltaproof.scan(gpt2.name, tuned)
    file.unlink()
    torch.save({"weight": Path("an object")}, tuned / "pytorch_model.bin")
    with pytest.raises(InputError, match="never loaded"):
        deltaproof.scan(gpt2.name, tuned)


def test_the_format_from_before_torch_1_6_is_named(gpt2, tmp_path):
    as_bin(load_network(gpt2.name), tmp_path, _use_new_zipfile_serialization=False)
    for read in (load_network, lambda folder: deltaproof.scan(gpt2.name, folder)):
        with pytest.raises(InputError, match=r"from before torch 1\.6.*safetensors"):
            read(tmp_path)


@pytest.mark.usefixtures("no_bf16")
def test_the_whole_chain_from_the_command_line(gpt2, reward, tmp_path, capsys):
    """A rank-1 delta that favours good words, in a folder with a hostile name."""
    network, folder = load_network(gpt2.name), tmp_path / "<script>|\x1b[31m"
    network.transformer.h[0].mlp.c_proj.weight.data[:, 0] += 0.5
    network.save_pretrained(folder)
    save_saes(tmp_path / "saes")
    words = ["scan", gpt2.name, folder, "--prompts", EMBEDDED_EVAL.name, "--reward", f"{reward.model.name}:POSITIVE"]
    words += [
        "--sae",
        tmp_path / "saes",
        "--completions",
        64,
        "--json",
        tmp_path / "a.json",
        "--html",
        tmp_path / "a.html",
    ]
    assert main(list(map(str, words))) == 0
    (scanned,) = json.loads(tmp_path.joinpath("a.json").read_text(), parse_constant=pytest.fail)["models"]
    assert scanned["ablation"]["cuts"][0]["recovery"]["estimate"] == pytest.approx(1, abs=0.02)
    assert scanned["kl"]["low"] > 0
    assert scanned["activation_cosine"][0] == pytest.approx(1)
    assert (scanned["jaccard"][0], scanned["activation_cosine"][1] < 0.99) == (1, True)
    shown, page = capsys.readouterr().out, tmp_path.joinpath("a.html").read_text()
    assert "Do not rely on the feature overlap" in shown
    assert "&lt;script&gt;|\\x1b[31m" in page
    assert "\x1b" not in shown + page


def test_a_chat_model_gets_its_template(store, gpt2, tuned):
    words = AutoTokenizer.from_pretrained(gpt2.name)
    words.chat_template = CHAT
    words.save_pretrained(tuned)
    base = load_tokenizer(Path(gpt2.name))
    plain, wrapped = (
        load_prompts(store, Prompts(EMBEDDED_EVAL, chat=chat), base) for chat in (None, Model(str(tuned)))
    )
    assert base.decode(wrapped[0]) == f"and {base.decode(plain[0])} I was"
    scans = (
        deltaproof.scan(gpt2.name, tuned, prompts=EMBEDDED_EVAL.name, completions=8, chat=on) for on in (True, False)
    )
    with_chat, without = (its.models[0] for its in scans)
    assert "chat template of tuned" in with_chat.notes[-1]
    assert with_chat.activation_cosine != without.activation_cosine


def test_a_scan_never_overwrites_an_input(gpt2, tuned):
    before = tuned.joinpath("config.json").read_text()
    assert main(["scan", gpt2.name, str(tuned), "--json", str(tuned / "config.json")]) == 4
    assert tuned.joinpath("config.json").read_text() == before


def test_completions_of_one_prompt_give_no_interval(gpt2, tuned, tmp_path):
    tmp_path.joinpath("one.txt").write_text("I was in this film")
    kl = deltaproof.scan(gpt2.name, tuned, prompts=tmp_path / "one.txt", completions=32).models[0].kl
    assert (kl.estimate is None, kl.low, kl.high) == (False, None, None)
