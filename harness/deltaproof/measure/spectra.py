"""Singular values and top directions of weight deltas, from the smaller Gram matrix."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deltaproof.cache.stage import Workshop
from deltaproof.lm.hardware import detect
from deltaproof.lm.kernels import projection
from deltaproof.measure.deltas import weight_pairs
from deltaproof.measure.records import DirectionsRecord, FactorsRecord, SpectraRecord
from deltaproof.measure.specs import MAX_RANK, Checkpoint

LEADING = 10
TOLERANCE = 3e-4
"""The most that float32's rounding may move the sum of the singular values, as a share of it."""


class Spectrum(NamedTuple):
    frobenius: float
    effective_rank: float
    roy_vetterli_rank: float
    leading: list[float]


def singular_values(delta: Tensor) -> Tensor:
    """In falling order. Squaring blurs the smallest ones, so float64 takes over when that would show."""
    squares = torch.linalg.eigvalsh(_gram(delta if delta.shape[0] <= delta.shape[1] else delta.T)).clamp(min=0).double()
    blurred = (squares + torch.finfo(delta.dtype).eps * squares[-1]).sqrt()
    if delta.dtype != torch.float64 and blurred.sum() > (1 + TOLERANCE) * squares.sqrt().sum():
        return singular_values(delta.double())
    return squares.sqrt().flip(0)


def _gram(rows: Tensor) -> Tensor:
    rows = rows.contiguous()
    return projection(rows)(rows)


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


def measure_spectra(checkpoint: Checkpoint, shop: Workshop) -> SpectraRecord:
    device = detect(shop.device).device
    labels, spectra, moved, entries = [], [], 0, 0
    for tuned, base in weight_pairs(checkpoint, shop):
        delta = (tuned.values - base).to(device)
        labels.append((tuned.name, tuned.role, tuned.layer))
        spectra.append(spectrum(delta))
        moved, entries = moved + int(delta.count_nonzero()), entries + delta.numel()
    names, roles, layers = zip(*labels, strict=True)
    norms, ranks, roy_vetterli, leading = map(np.array, zip(*spectra, strict=True))
    return SpectraRecord(
        list(names),
        list(roles),
        np.array(layers),
        norms,
        ranks,
        roy_vetterli,
        leading.astype("f4"),
        1 - moved / entries,
    )


def decompose(checkpoint: Checkpoint, shop: Workshop) -> FactorsRecord:
    device = detect(shop.device).device
    found = [
        (tuned.name, tuned.role, list(base.shape), *top_factors((tuned.values - base).to(device), MAX_RANK))
        for tuned, base in weight_pairs(checkpoint, shop)
    ]
    names, roles, shapes, left, right = map(list, zip(*found, strict=True))
    return FactorsRecord(names, roles, shapes, torch.cat(left).cpu().numpy(), torch.cat(right).cpu().numpy())


def top_directions(record: FactorsRecord, k: int) -> DirectionsRecord:
    """Both matrices read from the residual stream, so its side is their input."""
    rights = [right[:, :k].T for _, right in record.factors().values()]
    by_role = {
        role: np.stack([right for right, its in zip(rights, record.roles, strict=True) if its == role]).astype("f2")
        for role in ("attn", "mlp")
    }
    return DirectionsRecord(**by_role)
