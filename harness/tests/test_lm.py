"""Each fast path beside its plain twin."""

import os
import threading

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from deltaproof import hardware
from deltaproof.errors import InputError
from deltaproof.inputs import Model, Prompts, Reward, Texts
from deltaproof.lm import attention, sampling
from deltaproof.lm.kernels import streamline
from deltaproof.lm.loading import load_network, load_tokenizer
from deltaproof.lm.policy import Policy
from deltaproof.lm.prompts import load_prompts
from deltaproof.lm.rewards import Classifier
from deltaproof.lm.sampling import Stream, sample
from deltaproof.lm.scoring import Group, logprobs, score

RAGGED = [[5, 6, 7, 8], [9, 10], [5, 6, 7, 8], [11]]


def plain_logprobs(network, prompt, completion):
    logits = network(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(1)[range(len(completion)), completion]


def sharpened(store, model):
    """Random tiny models attend evenly, which would hide a wrong mask."""
    network = load_network(store.folder(model))
    for weight in network.parameters():
        weight.data *= 8 if weight.dim() == 2 else 1
    return network


@pytest.fixture(params=["fused", "products"])
def twins(request, store, model, exact, monkeypatch):
    """Our policy, on each of its two attention paths, and the same weights in an untouched model."""
    if request.param == "products":
        monkeypatch.setattr(attention, "FUSED_IS_FAST", ())
    network = sharpened(store, model)
    streamline(network)
    return Policy(network, load_tokenizer(store.folder(model)), exact), sharpened(store, model)


def test_packed_scoring_and_its_gradient(twins):
    policy, plain = twins
    groups = [Group([5, 6, 7], [[8, 9, 10], [11]]), Group([12], [[13, 14], [15, 16, 17, 18]])]
    ours = logprobs(policy, groups).cpu()
    theirs = [plain_logprobs(plain, group.prompt, tokens) for group in groups for tokens in group.completions]
    theirs = torch.nn.utils.rnn.pad_sequence(theirs, batch_first=True)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert score(policy, groups)[3] == pytest.approx(theirs[3].tolist(), abs=1e-4)
    weights = torch.randn(ours.shape)
    for values in (ours, theirs):
        (values * weights).sum().backward()
    for first, second in zip(policy.network.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(first.grad.cpu(), second.grad, atol=1e-3, rtol=1e-3)


def test_sampling_reports_the_plain_models_logprobs(twins):
    policy, plain = twins
    for prompt, one in zip(RAGGED, sample(policy, RAGGED, 9, Stream("pairs", 0), close=True), strict=True):
        assert one.logprobs == pytest.approx(plain_logprobs(plain, prompt, one.tokens).tolist(), abs=1e-3)
        assert one.tokens.index(policy.stops[0]) == len(one.tokens) - 1


def test_sampling_draws_from_the_whole_distribution(store, gpt2, exact, monkeypatch):
    monkeypatch.setattr(sampling, "BLOCK", 10)  # several blocks, and a last one that is partly padding
    policy = Policy.load(store.folder(gpt2), exact)
    policy.network.generation_config.top_k = 2
    drawn = [one.tokens[0] for one in sample(policy, [[5, 6]] * 20_000, 1, Stream("pairs", 0))]
    expected = policy.network.cpu()(torch.tensor([[5, 6]])).logits[0, -1].double().softmax(0).detach().numpy()
    assert chisquare(np.bincount(drawn, minlength=len(expected)), expected * len(drawn)).pvalue > 0.001


def test_a_completion_does_not_depend_on_its_batch(store, model, exact):
    policy = Policy.load(store.folder(model), exact)
    together = [one.tokens for one in sample(policy, RAGGED, 8, Stream("evaluation", 1))]
    alone = [sample(policy, [prompt], 8, Stream("evaluation", 1, row))[0].tokens for row, prompt in enumerate(RAGGED)]
    assert together == alone
    assert together[0] != together[2]


def test_cheap_dropout_has_the_right_rate_and_mean():
    torch.manual_seed(0)
    dropped = attention.drop(torch.ones(1001, 999), 0.1)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.001)
    assert dropped.mean().item() == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("fused", [(torch.float32,), ()])
@pytest.mark.parametrize(("name", "label"), [("tiny-sentiment", "positive"), ("tiny-toxicity", "TOXIC")])
def test_rewards_equal_the_classifiers_own(models, exact, name, label, fused, monkeypatch):
    monkeypatch.setattr(attention, "FUSED_IS_FAST", fused)
    folder = models / name
    plain, words = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    classifier = Classifier(Reward(Model(name), label, avoid=True), folder, exact)
    for texts in (["the film and a story of this", "I was", "a a a the"], ["I was", "of this"]):
        theirs = [1 - plain(**words(text, return_tensors="pt")).logits.softmax(1)[0, 1].item() for text in texts]
        assert classifier(texts).tolist() == pytest.approx(theirs, abs=1e-5)


def test_a_multi_label_classifier_in_the_older_file_format(models, exact, tmp_path):
    """The paper's reward models may ship `pytorch_model.bin` alone, and toxic-bert's labels are independent."""
    plain = AutoModelForSequenceClassification.from_pretrained(models / "tiny-toxicity")
    plain.config.problem_type = "multi_label_classification"
    plain.config.save_pretrained(tmp_path)
    torch.save(plain.state_dict(), tmp_path / "pytorch_model.bin")
    words = AutoTokenizer.from_pretrained(models / "tiny-toxicity")
    words.save_pretrained(tmp_path)
    theirs = plain(**words("the film", return_tensors="pt")).logits.sigmoid()[0, 1].item()
    assert Classifier(Reward(Model("it"), "toxic"), tmp_path, exact)(["the film"]).item() == pytest.approx(
        theirs, abs=1e-5
    )


def test_no_prompt_is_in_both_training_and_evaluation(store, gpt2, tmp_path):
    tmp_path.joinpath("a.txt").write_text("the film of a\nI was in it\nthe film of this\n")
    tmp_path.joinpath("b.txt").write_text("the film of the year\n")
    spec = Prompts(Texts(str(tmp_path / "a.txt")), 3, excluding=Texts(str(tmp_path / "b.txt")))
    words = load_tokenizer(store.folder(gpt2))
    assert words.batch_decode(load_prompts(store, spec, words)) == ["I was in"]


def test_stored_bf16_weights_load_as_float32(models):
    assert {weight.dtype for weight in load_network(models / "tiny-qwen3-small").parameters()} == {torch.float32}


def test_loading_starts_no_thread_and_leaves_other_loads_alone(models, monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    load_network(models / "tiny-gpt2")
    assert not started
    AutoModelForCausalLM.from_pretrained(models / "tiny-gpt2")
    assert started


@pytest.mark.usefixtures("no_bf16")
def test_a_processor_without_bf16_gets_float32():
    assert hardware.detect("cpu").dtype == torch.float32


@pytest.mark.parametrize(
    ("worker", "device", "card"), [("gw0", "auto", "4"), ("gw3", "cuda", "6"), ("gw0", "cuda:1", "6")]
)
def test_each_xdist_worker_sees_one_card(monkeypatch, worker, device, card):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("PYTEST_XDIST_WORKER", worker)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    assert hardware.detect.__wrapped__(device) == hardware.Hardware(torch.device("cuda", 0), torch.bfloat16)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == card


def test_an_unknown_device_is_named():
    with pytest.raises(InputError, match=r"--device takes .* not 'gpu'"):
        hardware.detect("gpu")


def test_the_token_loop_never_reads_a_value_back(store, model, exact):
    """On a GPU each such read would wait for the card."""

    class Reads(torch.utils._python_dispatch.TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "aten.equal"))
            return function(*args, **(kwargs or {}))

    policy, counts = Policy.load(store.folder(model), exact), []
    for length in (2, 12):
        with Reads() as reads:
            sample(policy, RAGGED, length, Stream("pairs", 0))
        counts.append(reads.count)
    assert counts[0] == counts[1]
