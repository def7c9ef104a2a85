"""Loading transformers models and tokenizers, always with float32 weights and never with remote code."""

import os
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from unittest.mock import patch

import torch
import transformers
from safetensors import SafetensorError
from torch import nn
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from deltaproof.errors import InputError, require
from deltaproof.inputs import SCORE_LABEL

Network = Any
"""A transformers model. Its annotations do not survive the Auto classes."""
Tokenizer = Any

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_network(folder: Path, kind: Any = AutoModelForCausalLM, option: str = "--model") -> Network:
    """A model in float32 whatever its stored type: an update of 1e-5 is below bf16's resolution for most weights."""
    network, missing = _load(folder, kind, option)
    if missing:
        raise InputError(f"The model in {folder} has no {missing[0]}, so it is of the wrong kind for {option}.")
    return network


def load_scorer(folder: Path) -> Network:
    """A language model's body under a head that gives one number, and starts at zero unless the folder has one."""
    labels = {"id2label": {0: SCORE_LABEL}, "pad_token_id": load_tokenizer(folder).pad_token_id}
    network, missing = _load(folder, AutoModelForSequenceClassification, "--model", **labels)
    causal = hasattr(network, "score") and set(missing) <= {"score.weight"}
    require(causal, f"The model in {folder} cannot take a scalar head; pass a GPT-2, Llama or Qwen3 to --model.")
    if missing:
        nn.init.zeros_(network.score.weight)
    return network


def without_loader_threads() -> AbstractContextManager[object]:
    """Ctrl-C while transformers starts one leaves it waiting, and the process never exits."""
    return patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1")


def _load(folder: Path, kind: Any, option: str, **config: Any) -> tuple[Network, list[str]]:
    try:
        with without_loader_threads():
            network, report = kind.from_pretrained(
                folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **config
            )
    except UnpicklingError:
        raise InputError(
            f"The model in {folder} holds more than tensors, or is in the format from before torch 1.6; "
            f"pass a safetensors one to {option}."
        ) from None
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load the model in {folder} ({reason}); pass another to {option}.") from error
    return network, sorted(report["missing_keys"])


@lru_cache(maxsize=8)
def load_tokenizer(folder: Path, option: str = "--model") -> Tokenizer:
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"The model in {folder} has no usable tokenizer; pass another to {option}.") from error
    has_words = len(tokenizer) > len(tokenizer.all_special_ids)
    require(has_words, f"The model in {folder} has no tokenizer files; add them, or pass another to {option}.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def stop_tokens(network: Network, tokenizer: Tokenizer) -> list[int]:
    """Every token that ends a completion, the tokenizer's own first."""
    declared = network.generation_config.eos_token_id
    tokens = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    return [token for token in dict.fromkeys(tokens) if token is not None]


def blocks(network: Network) -> tuple[str, nn.ModuleList]:
    """The list of transformer blocks, and its name in the state dict."""
    depth = network.config.num_hidden_layers
    return next((n, m) for n, m in network.named_modules() if isinstance(m, nn.ModuleList) and len(m) == depth)
