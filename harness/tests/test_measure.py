"""Planted answers come back from each instrument."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from deltaproof.errors import InputError
from deltaproof.inputs import Prompts
from deltaproof.lm.loading import load_network, load_tokenizer
from deltaproof.lm.policy import Policy
from deltaproof.lm.prompts import shuffled
from deltaproof.measure import features, records
from deltaproof.measure.ablation import load_variant
from deltaproof.measure.activations import token_streams
from deltaproof.measure.deltas import block_matrices
from deltaproof.measure.feature_specs import Activity, Corpus, Cosine, Features, Fit, Streams, TrainedSAEs
from deltaproof.measure.saes import hook_name, load_saes
from deltaproof.measure.specs import Behaviour, Directions, Edit, Factors, Scale, Spectra, Trial, Variant
from deltaproof.measure.svd import singular_values, spectrum, top_factors
from fixtures.profiles import EMBEDDED_EVAL
from planted import Planted, save_saes, with_spectrum

pytestmark = pytest.mark.usefixtures("no_bf16")


def change(store, exact, *edits):
    base = edits[0].checkpoint.base
    before, after = (load_variant(Variant(base, its), store, exact).network.cpu() for its in ((), edits))
    matrices = [new.values - old.values for old, new in zip(block_matrices(before), block_matrices(after), strict=True)]
    return matrices, after.get_input_embeddings().weight - before.get_input_embeddings().weight


def test_a_known_spectrum(store, model):
    record = store.read(Spectra(Planted(model, (2.0, 1.0, 1.0))))
    shares = np.array([4, 1, 1]) / 6
    assert record.effective_rank == pytest.approx(np.exp(-(shares * np.log(shares)).sum()), rel=1e-4)
    assert record.roy_vetterli_rank == pytest.approx(2**1.5, rel=1e-3)
    assert record.energy(1) == pytest.approx(4 / 6, rel=1e-4)
    assert record.frobenius == pytest.approx(6**0.5, rel=1e-4)
    named = [[name.split(".")[-2] for name in record.of_role(np.array(record.names), role)] for role in ("attn", "mlp")]
    assert named in ([["c_attn"] * 3, ["c_fc"] * 3], [["q_proj"] * 3, ["up_proj"] * 3])


@pytest.mark.parametrize("shape", [(64, 200), (200, 64), (64, 64)])
@pytest.mark.parametrize("decades", [1, 6])
def test_the_gram_route_equals_an_svd(shape, decades):
    torch.manual_seed(0)
    delta = 1e-3 * with_spectrum(torch.logspace(0, -decades, 64), shape)
    left, values, right = torch.linalg.svd(delta.double(), full_matrices=False)
    assert singular_values(delta).sum().item() == pytest.approx(values.sum().item(), rel=3e-4)
    ours = top_factors(delta, 10)
    for k in (1, 5):
        best = (left[:, :k] * values[:k] @ right[:k]).float()
        assert (ours[0][:, :k] @ ours[1][:, :k].T - best).norm() < 1e-3 * best.norm()


def test_an_unchanged_matrix_has_no_rank():
    assert math.isnan(spectrum(torch.zeros(4, 6)).effective_rank)


@pytest.mark.parametrize(
    ("part", "k", "kept", "embeddings"),
    [
        ("all", None, [3, 2, 1], 0.5),
        ("matrices", None, [3, 2, 1], 0),
        ("others", None, [0, 0, 0], 0.5),
        ("top", 2, [3, 2, 0], 0),
        ("top", 50, [3, 2, 1], 0),
        ("tail", 1, [2, 1, 0], 0),
        ("random", 1, [3, 0, 0], 0),
    ],
)
def test_each_part_of_a_delta(store, model, exact, part, k, kept, embeddings):
    matrices, others = change(store, exact, Edit(Planted(model, (3.0, 2.0, 1.0), 0.5), part, k, scale=2.0))
    for delta in matrices:
        assert (torch.linalg.svdvals(delta)[:3] / 2).tolist() == pytest.approx(kept, abs=1e-3)
    assert others.mean().item() / 2 == pytest.approx(embeddings, abs=1e-5)


def test_a_random_direction_is_not_the_top_one(store, gpt2, exact):
    top, random = (change(store, exact, Edit(Planted(gpt2, (1.0,)), part, 1))[0][0] for part in ("top", "random"))
    assert abs((top * random).sum()) < 0.2


def test_a_rank_one_delta_recovers_everything(store, model, reward):
    run, trial = Planted(model, (3.0,), others=0.3), Trial(Prompts(EMBEDDED_EVAL), 8, seed=0)
    edits = [(), (Edit(run, "matrices"),), (Edit(run, "top", 1),), (Edit(run, "tail", 1),)]
    base, full, top, tail = (store.read(Behaviour(Variant(model, its), trial, reward, 0, 64)).rewards for its in edits)
    assert np.abs(full - base).mean() > 0.02
    assert top == pytest.approx(full, abs=1e-5)
    assert tail == pytest.approx(base, abs=1e-5)


def test_a_planted_scale_is_found(store, gpt2, reward):
    run, trial = Planted(gpt2, (1.0,)), Trial(Prompts(EMBEDDED_EVAL), 8, seed=0)
    target = Behaviour(Variant(gpt2, (Edit(run, scale=0.4),)), trial, reward, 0, 256, kl=True)
    found = store.read(Scale(Edit(run), target, "kl"))
    assert found.matched
    assert found.scale == pytest.approx(0.4, abs=0.05)


def test_a_model_has_no_kl_from_itself(store, model, reward):
    stage = Behaviour(Variant(model), Trial(Prompts(EMBEDDED_EVAL), 8, 0), reward, 0, 16, kl=True)
    assert store.read(stage).kl == pytest.approx(0, abs=1e-4)


def test_directions_lie_on_the_residual_streams_side(store, model, exact):
    run = Planted(model, (3.0, 1.0))
    up = [matrix.role for matrix in block_matrices(load_network(store.folder(model)))].index("mlp")
    reads = torch.linalg.svd(change(store, exact, Edit(run))[0][up]).Vh[0].numpy()
    assert abs(store.read(Directions(Factors(run))).mlp[0, 0] @ reads) == pytest.approx(1, abs=1e-2)


def test_alignment_of_known_directions():
    axes = np.eye(6)
    assert records.alignment(axes[None, :2], -axes[None, [1, 0]]) == pytest.approx([1])
    assert records.alignment(axes[None, :2], axes[None, 1:3]) == pytest.approx([0.5])


def test_known_feature_sets():
    base, tuned = torch.zeros(2, 100, 16)
    base[:, [0, 1, 2]], tuned[:, [1, 2, 3]] = 1, 1
    tuned[:5, 8], tuned[:6, 9] = 0.1, 0.1  # 5% of the texts is no change, and 6% is one
    record = features.compare(features.summarise([base], 3), features.summarise([tuned], 3), 0.05)
    assert (record.jaccard, record.changed) == ([2 / 4], [3])


def test_a_feature_that_never_fires_is_never_in_the_top():
    assert features.summarise([torch.tensor([[0.0, 2.0, 0.0, 1.0]])], 3).top.tolist() == [[1, 3, -1]]


@pytest.mark.parametrize("centred", [True, False])
def test_what_an_sae_is_fed_equals_transformer_lens(store, gpt2, exact, tmp_path, centred):
    from transformer_lens.model_bridge import TransformerBridge

    folder, words = store.folder(gpt2), load_tokenizer(store.folder(gpt2))
    network = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    bridge = TransformerBridge.boot_transformers(str(folder), hf_model=network, tokenizer=words, device="cpu")
    bridge.enable_compatibility_mode(center_writing_weights=centred, disable_warnings=True)
    saes = save_saes(tmp_path, model_from_pretrained_kwargs={"center_writing_weights": centred})
    sequences = [words(text, add_special_tokens=False)["input_ids"] for text in ("I was in this", "the film")]
    streams, lengths = next(token_streams(Policy.load(folder, exact), sequences))
    for layer, dictionary in enumerate(load_saes(saes, 3, 32, store)):
        for ours, tokens in zip(dictionary.prepare(streams[layer]).split(lengths), sequences, strict=True):
            cache = bridge.run_with_cache(torch.tensor([[0, *tokens]]))[1]
            torch.testing.assert_close(ours.cpu(), cache[hook_name(layer)][0, 1:], atol=1e-5, rtol=1e-4)


def test_the_oldest_sae_configs_are_centred(store, tmp_path):
    saes = save_saes(tmp_path)
    for file in tmp_path.glob("*/cfg.json"):
        old = {"model_name": "gpt2-small", "hook_point": file.parent.name, "hook_point_layer": 0, "d_in": 32}
        file.write_text(json.dumps(old | {"d_sae": 128, "dtype": "torch.float32", "context_size": 128}))
    assert all(dictionary.centred for dictionary in load_saes(saes, 3, 32, store))


@pytest.mark.parametrize(("layers", "width", "fault"), [(4, 32, "no SAE for blocks.3"), (3, 48, "reads 32 dimensions")])
def test_saes_of_another_model_are_refused(store, tmp_path, layers, width, fault):
    with pytest.raises(InputError, match=f"{fault}.*--sae"):
        load_saes(save_saes(tmp_path), layers, width, store)


def test_pooling_leaves_out_padding_and_position_zero(store, model):
    corpus, words = Corpus(EMBEDDED_EVAL, 4, 62), load_tokenizer(store.folder(model))
    network, pooled = load_network(store.folder(model)), store.read(Streams(Variant(model), corpus)).pooled
    for index, text in enumerate(shuffled(store.texts(EMBEDDED_EVAL))[:4]):
        tokens = torch.tensor([[0, *words(text, add_special_tokens=False)["input_ids"][:62]]])
        plain = torch.cat(network(tokens, output_hidden_states=True).hidden_states[:-1])[:, 1:].mean(1)
        assert pooled[:, index] == pytest.approx(plain.detach().numpy(), abs=1e-5)


def test_trained_saes_fit_and_see_only_real_change(store, gpt2, prompts):
    saes, corpus = TrainedSAEs(gpt2, prompts, 4000, epochs=8, sequence_tokens=16, k=16), Corpus(EMBEDDED_EVAL, 32, 15)
    fit = store.read(Fit(Variant(gpt2), corpus, saes))
    assert (fit.explained > 0.7).all()
    assert (fit.l0 <= 16).all()
    for size, same in ((0.0, True), (3.0, False)):
        variant = Variant(gpt2, (Edit(Planted(gpt2, (size,))),))
        for per_token in (False, True):
            record = store.read(Features(replace(Activity(variant, corpus, saes), per_token=per_token, top=10)))
            assert (record.jaccard[0], record.changed[0]) == (1, 0)  # nothing comes before the first block
            assert (record.jaccard[-1] == 1, record.changed[-1] == 0) == (same, same)
        assert (store.read(Cosine(variant, corpus)).by_layer[-1] > 1 - 1e-9) == same
