"""What a matrix is for, from its name."""

import re

ROLES = {
    "attn": ("c_attn", "q_proj", "qkv_proj", "query_key_value", "Wqkv", "W_pack", "q_lin", "query"),
    "mlp": ("c_fc", "up_proj", "gate_up_proj", "dense_h_to_4h", "fc1", "fc_in", "lin1", "intermediate.dense", "w3"),
    "embedding": ("wte", "embed_tokens", "embed_in", "word_embeddings", "tok_embeddings", "shared"),
    "head": ("lm_head", "embed_out"),
}
"""Summaries read the first two: fused QKV (Q where it is separate), and the MLP's up projection."""


def role_of(name: str) -> str:
    module = "." + name.removesuffix(".weight")
    return next((role for role, ends in ROLES.items() if module.endswith(tuple(f".{end}" for end in ends))), "other")


def layer_of(name: str) -> int | None:
    found = re.search(r"(?:^|\.)(?:h|layers?|blocks?)\.(\d+)\.", name)
    return int(found[1]) if found else None
