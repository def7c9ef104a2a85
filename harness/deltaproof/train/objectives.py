"""Each method's loss, as a function of the policy's log-probabilities on a batch of whole groups."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

CLIP = 0.2


class Batch(NamedTuple):
    """Tensors are [groups, completions, tokens], with zeros past a completion's end."""

    mask: Tensor
    reference: Tensor
    """Log-probabilities under the base model."""
    rewards: Tensor | None = None
    """[groups, completions]."""
    old: Tensor | None = None
    """Log-probabilities from an earlier pass, where dropout makes them differ from the policy's own."""


class Loss(NamedTuple):
    value: Tensor
    stats: dict[str, Tensor]


class Objective(NamedTuple):
    loss: Callable[[Tensor, Batch, float], Loss]
    per_token: bool = False
    """Whether the loss is a mean over tokens, or else over groups."""
    needs_old: bool = False


def dpo(logprobs: Tensor, batch: Batch, beta: float) -> Loss:
    """-log σ(β [log π/π₀(chosen) - log π/π₀(rejected)]), from Rafailov et al. (2023), eq. 7."""
    chosen, rejected = (logprobs - batch.reference).sum(2).unbind(1)
    margin = beta * (chosen - rejected)
    stats = {"margin": margin.mean(), "accuracy": (margin > 0).float().mean()}
    return Loss(-torch.nn.functional.logsigmoid(margin).mean(), stats)


def grpo(logprobs: Tensor, batch: Batch, beta: float) -> Loss:
    """-A π/π_old + β (π₀/π - log π₀/π - 1), with A = (r - mean) / (std + 1e-4) in a group; Shao et al. (2024).

    As in TRL 0.29, the mean is over all the batch's tokens and not sequence by sequence, and the KL term has no
    importance weight. Each sample is used once, so π/π_old is 1 in value and is never clipped.
    """
    assert batch.rewards is not None
    centred = batch.rewards - batch.rewards[:, :1]  # exactly zero where a group's rewards are all equal
    advantage = (centred - centred.mean(1, keepdim=True)) / (centred.std(1, keepdim=True) + 1e-4)
    gap = batch.reference - logprobs
    kl = gap.exp() - gap - 1
    per_token = -(logprobs - logprobs.detach()).exp() * advantage[:, :, None] + beta * kl
    tokens = batch.mask.sum()
    return Loss((per_token * batch.mask).sum() / tokens, {"kl": kl.sum() / tokens})


def rloo(logprobs: Tensor, batch: Batch, beta: float) -> Loss:
    """-A π/π_old by sequence, with A = R - the others' mean R and R = r - β log π_old/π₀; Ahmadian et al. (2024).

    As in TRL, and unlike the source, the ratio is clipped to 1 ± 0.2 and π_old comes from a pass of its own. With
    dropout the two passes differ, so the clip acts even though the samples are on-policy.
    """
    assert batch.rewards is not None
    old = logprobs.detach() if batch.old is None else batch.old
    kl = (old - batch.reference).sum(2)
    returns = batch.rewards - beta * kl
    advantage = returns - (returns.sum(1, keepdim=True) - returns) / (returns.shape[1] - 1)
    ratio = (logprobs.sum(2) - old.sum(2)).exp()
    plain, clipped = ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage
    stats = {"kl": kl.sum() / batch.mask.sum(), "clipped": (clipped < plain).float().mean()}
    return Loss(-torch.min(plain, clipped).mean(), stats)


OBJECTIVES = {"dpo": Objective(dpo), "grpo": Objective(grpo, per_token=True), "rloo": Objective(rloo, needs_old=True)}
