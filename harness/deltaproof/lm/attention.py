"""Attention for short sequences on a CPU, plugged in through transformers' own interface.

There torch's fused kernel is five times slower in bf16 than two plain products, and has no dropout of its own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "deltaproof"
FUSED_IS_FAST = (torch.float32,)


def drop(x: Tensor, rate: float) -> Tensor:
    """Dropout that cuts four 16-bit draws from each random word, where torch's CPU kernel makes one."""
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape)
    kept = torch.ge(draws, round(rate * 2**16) - 2**15, out=draws)
    return (x * kept).mul_(1 / (1 - rate))


def attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    rate, (batch, heads, length, width) = options.get("dropout", 0.0), query.shape
    if query.is_cuda or (value.dtype in FUSED_IS_FAST and not rate):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    if attention_mask is None and length > 1 and getattr(module, "is_causal", True):
        attention_mask = torch.ones(length, key.shape[2], dtype=torch.bool).tril()
    # The query heads that share a key head are stacked, so that keys and values are never repeated.
    stacked = batch, key.shape[1], -1
    scores = _product(query.reshape(*stacked, width), key.mT).view(batch, heads, length, -1)
    scores = scores * (options.get("scaling") or width**-0.5)
    if attention_mask is not None:
        scores = scores + torch.where(attention_mask, 0, torch.finfo(scores.dtype).min / 2).to(scores.dtype)
    weights = drop(scores.softmax(3), rate) if rate else scores.softmax(3)
    mixed = _product(weights.view(*stacked, key.shape[2]), value)
    return mixed.view(batch, heads, length, -1).transpose(1, 2).contiguous(), None


def _product(rows: Tensor, matrices: Tensor) -> Tensor:
    """`rows @ matrices`. For one row each, as in sampling, a weighted sum of rows is three times faster."""
    if rows.shape[2] > 1 or torch.is_grad_enabled() or not matrices.is_contiguous():
        return rows @ matrices
    table, weights = matrices.flatten(0, 2), rows.flatten(0, 2).to(matrices.dtype)
    every_row = torch.arange(len(table), dtype=torch.int32).view(weights.shape)
    return nn.functional.embedding_bag(every_row, table, per_sample_weights=weights, mode="sum").view(
        *rows.shape[:3], -1
    )


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
