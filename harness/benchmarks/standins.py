"""Random weights in the real models' shapes, which take the same time and memory and need no download."""

from typing import NamedTuple

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from fixtures import tiny


class Sizes(NamedTuple):
    layers: int
    width: int
    queries: int
    keys: int
    inner: int
    vocabulary: int

    def as_qwen3(self, head=128):
        blocks = {"num_hidden_layers": self.layers, "hidden_size": self.width, "intermediate_size": self.inner}
        heads = {
            "head_dim": head,
            "num_attention_heads": self.queries // head,
            "num_key_value_heads": self.keys // head,
        }
        return {"model_type": "qwen3", "vocab_size": self.vocabulary, "dtype": "bfloat16"} | blocks | heads


QWEN3_SMALL, QWEN3_4B = Sizes(28, 1024, 2048, 1024, 3072, 151936), Sizes(36, 2560, 4096, 1024, 9728, 151936)
POLICIES = {"GPT-2": {"model_type": "gpt2"}, "Qwen3-0.6B": QWEN3_SMALL.as_qwen3(), "Qwen3-4B": QWEN3_4B.as_qwen3()}
CLASSIFIER = {"model_type": "distilbert", "id2label": {0: "NEGATIVE", 1: "POSITIVE"}}


def save(settings, folder, device):
    """Each token is a word of its own, so a text has as many tokens for the classifier as for the policy."""
    config = AutoConfig.for_model(**settings, bos_token_id=0, eos_token_id=0, pad_token_id=1, tie_word_embeddings=True)
    kind = AutoModelForSequenceClassification if settings is CLASSIFIER else AutoModelForCausalLM
    torch.manual_seed(0)
    with device:
        kind.from_config(config).save_pretrained(folder)
    tiny.make_tokenizer(f"word{number}" for number in range(config.vocab_size - tiny.WORDS)).save_pretrained(folder)
    return folder
