"""Singular values and top directions of one matrix, from its smaller Gram matrix."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from deltaproof.lm.products import projection

LEADING = 10
TOLERANCE = 3e-4
"""The most that float32's rounding may move the sum of the singular values, as a share of it."""
COLUMNS = 4096


class Spectrum(NamedTuple):
    frobenius: float
    effective_rank: float
    roy_vetterli_rank: float
    leading: list[float]


def singular_values(delta: Tensor) -> Tensor:
    """In falling order. Squaring blurs the smallest ones, so float64 takes over when that would show."""
    wide = delta if delta.shape[0] <= delta.shape[1] else delta.T
    for dtype in (torch.float32, torch.float64):
        squares = torch.linalg.eigvalsh(_gram(wide, dtype)).clamp(min=0).double()
        blurred = (squares + torch.finfo(dtype).eps * squares[-1]).sqrt()
        if blurred.sum() <= (1 + TOLERANCE) * squares.sqrt().sum():
            break
    return squares.sqrt().flip(0)


def _gram(rows: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A few thousand columns at a time, so that an embedding is never copied whole."""
    gram = rows.new_zeros(len(rows), len(rows), dtype=dtype)
    for part in rows.split(COLUMNS, 1):
        part = part.contiguous().to(dtype)
        gram += projection(part)(part)
    return gram


def spectrum(delta: Tensor) -> Spectrum:
    values = singular_values(delta)
    leading = torch.nn.functional.pad(values[:LEADING], (0, max(0, LEADING - len(values))))
    return Spectrum(values.norm().item(), _perplexity(values**2), _perplexity(values), leading.tolist())


def _perplexity(weights: Tensor) -> float:
    return torch.special.entr(weights / weights.sum()).sum().exp().item() if weights.any() else math.nan


def top_factors(delta: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`left @ right.T` is the best rank-k approximation, and so is each pair of leading column ranges."""
    if delta.shape[0] >= delta.shape[1]:
        right = torch.linalg.eigh(_gram(delta.T)).eigenvectors[:, -k:].flip(1)
    else:
        right = torch.linalg.qr(delta.T @ torch.linalg.eigh(_gram(delta)).eigenvectors[:, -k:].flip(1)).Q
    right = torch.nn.functional.pad(right, (0, k - right.shape[1]))
    return delta @ right, right
