"""The memory of a training step by calculation: checked on SmolLM2-135M, then applied to Qwen3-4B's shape."""

from dataclasses import replace

import pytest

from deltaproof.hardware import detect
from deltaproof.train.probing import peak_bytes
from standins import QWEN3_4B, Sizes
from workloads import SMOLLM, recipe

CARD, CLASSIFIER = 80e9, 0.3e9
SMALL = Sizes(30, 576, 576, 192, 1536, 49152)


def calculated(shape, engine, method, offloaded):
    """An upper bound in bytes, with bf16 arithmetic: everything below is counted as if it were held at once."""
    layers, width, queries, keys, inner, vocabulary = shape
    body, head = layers * width * (2 * queries + 2 * keys + 3 * inner), vocabulary * width
    weights, tokens = body + head, (32 if method == "dpo" else 16) * 57
    trained = (4 + 4 + 2) * weights  # float32 weights and gradients, and a bf16 copy
    moments = 8 * (head if offloaded else weights)  # offloaded, they visit the card one tensor at a time
    block = tokens * (26 * width + 14 * queries + 12 * keys + 8 * inner)  # what a block keeps for its backward pass
    if engine == "fast":
        reference = 0 if method == "dpo" else 2 * body + 6 * head
        rest = reference + layers * block + 2 * tokens * vocabulary + 6 * head
    else:  # a float32 reference, checkpointed activations, and logits in several float32 copies
        rest = 4 * weights + block + 4 * layers * tokens * width + 14 * tokens * vocabulary + 6 * head
    return trained + moments + rest + CLASSIFIER * (method != "dpo")


@pytest.mark.parametrize("engine", ["fast", "trl"])
@pytest.mark.parametrize("method", ["dpo", "grpo"])
def test_qwen3_4b_fits_one_card(store, method, engine, capsys):
    if detect().arithmetic != "bf16":
        pytest.skip("the calculation is for bf16 arithmetic")
    run = replace(recipe(SMOLLM, method, 2), engine=engine)
    store.gather(run.needs())
    measured = peak_bytes(run, store)
    small, large = calculated(SMALL, engine, method, False), calculated(QWEN3_4B, engine, method, True)
    with capsys.disabled():
        print(f"\n{method} {engine}: GB measured {measured / 1e9:.1f}, bound {small / 1e9:.1f}, 4B {large / 1e9:.0f}")
    assert measured <= small <= 1.6 * measured
    assert large < 0.95 * CARD
