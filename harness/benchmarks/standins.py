"""Random weights in the real models' shapes, which take the same time and memory and need no download."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from fixtures import tiny

QWEN3 = {"model_type": "qwen3", "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936, "dtype": "bfloat16"}
SIZES = "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"
POLICIES = {
    "GPT-2": {"model_type": "gpt2"},
    "Qwen3-0.6B": QWEN3 | dict(zip(SIZES, (28, 1024, 3072, 16), strict=True)),
    "Qwen3-4B": QWEN3 | dict(zip(SIZES, (36, 2560, 9728, 32), strict=True)),
}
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
