"""Sampling from the full distribution at temperature 1, with a seed for each completion."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from deltaproof import progress
from deltaproof.lm.kernels import frozen, has_dropout
from deltaproof.lm.policy import Policy

Tokens = list[int]
BLOCK = 256


class Sample(NamedTuple):
    tokens: Tokens
    """The completion, up to and including its first stop token."""
    logprobs: list[float]


class Stream(NamedTuple):
    """Random numbers by row, so that a completion does not depend on which others share its batch."""

    purpose: Literal["training", "pairs", "evaluation", "saes"]
    seed: int
    first_row: int = 0

    def noise(self, row: int, shape: tuple[int, int]) -> NDArray[np.float32]:
        generator = np.random.default_rng([*self.purpose.encode(), self.seed, self.first_row + row])
        return generator.standard_exponential(shape).astype("f4")


def sample(policy: Policy, prompts: Sequence[Tokens], length: int, stream: Stream, close: bool = False) -> list[Sample]:
    """One completion for each prompt, of at most `length` tokens.

    With `close`, a completion that has not stopped gets the end-of-text token as one more.
    """
    config = policy.network.config
    cached = config.num_hidden_layers * config.hidden_size * (max(map(len, prompts)) + length)
    size = policy.hardware.rows_that_fit(8 * (cached + config.vocab_size))
    size = -(-len(prompts) // -(-len(prompts) // size))  # equal batches: a short last one would run slowly
    samples = []
    with torch.no_grad(), frozen(policy.body, policy.hardware.dtype):
        head = policy.head_matrix()
        for start in progress.track(range(0, len(prompts), size), "sampling"):
            batch = prompts[start : start + size]
            shape = length, BLOCK + -(-len(head) // BLOCK)
            noise = torch.from_numpy(np.stack([stream.noise(start + row, shape) for row in range(len(batch))]))
            tokens, logprobs = _decode(policy, head, batch, noise.to(head.device), close)
            for row, values in zip(tokens.tolist(), logprobs.tolist(), strict=True):
                end = next((index + 1 for index, token in enumerate(row) if token in policy.stops), len(row))
                samples.append(Sample(row[:end], values[:end]))
    return samples


def _decode(policy: Policy, head: Tensor, prompts: Sequence[Tokens], noise: Tensor, close: bool) -> list[Tensor]:
    """The token loop. It never reads a value back, so a GPU is not waited for."""
    steps, width = noise.shape[1] + close, max(map(len, prompts))
    padded = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts])
    ragged, padded = bool((padded < 0).any()), padded.to(head.device)
    visible = torch.nn.functional.pad(padded >= 0, (0, steps), value=True)
    positions = (visible.cumsum(1) - 1).clamp(min=0)
    cache = Cache(layers=[_Preallocated(width + steps) for _ in range(policy.network.config.num_hidden_layers)])

    def advance(tokens: Tensor, start: int, rows: Tensor | slice = slice(None)) -> Tensor:
        end = start + tokens.shape[1]
        mask = visible[rows, :end] if ragged else None
        inputs = {"input_ids": tokens[rows], "position_ids": positions[rows, start:end], "attention_mask": mask}
        return policy.hidden(**inputs, past_key_values=cache, use_cache=True)[:, -1]

    if has_dropout(policy.network):
        hidden = advance(padded.clamp(min=0), 0)
    else:  # a prompt that is repeated is read once
        first = {tuple(prompt): row for row, prompt in enumerate(prompts)}
        place = {prompt: index for index, prompt in enumerate(first)}
        copies = torch.tensor([place[tuple(prompt)] for prompt in prompts], device=head.device)
        hidden = advance(padded.clamp(min=0), 0, torch.tensor(list(first.values()), device=head.device))[copies]
        for layer in cache.layers:
            layer.select(copies)

    vocabulary = _Vocabulary(head, len(prompts))
    tokens, logprobs = [], []
    for step in range(steps):
        vocabulary.weigh(hidden)
        closing = step == noise.shape[1]
        token = torch.full_like(tokens[0], policy.stops[0]) if closing else vocabulary.draw(noise[:, step])
        tokens.append(token)
        logprobs.append(vocabulary.logprob(token))
        if step + 1 < steps:
            hidden = advance(token[:, None], width + step)
    return [torch.stack(tokens, 1), torch.stack(logprobs, 1)]


class _Vocabulary:
    """The next-token distribution of each row, drawn from in two races: among blocks of tokens, then inside one.

    The winner of a race is the largest weight / exponential noise. Two races need a hundredth of the random numbers
    of `torch.multinomial`'s one. Unlike an inverted cumulative sum, they give two similar models the same token
    nearly every time, which narrows every paired interval. The table is [vocabulary, rows], the faster product.
    """

    def __init__(self, head: Tensor, rows: int) -> None:
        self.head, self.columns = head, torch.arange(rows, device=head.device)
        self.table = torch.zeros(-(-len(head) // BLOCK) * BLOCK, rows, device=head.device)

    def weigh(self, hidden: Tensor) -> None:
        weights, self.hidden = self.table[: len(self.head)], hidden.to(self.head.dtype)
        if self.head.dtype == weights.dtype:
            torch.mm(self.head, self.hidden.T, out=weights)
        else:
            weights.copy_(self.head @ self.hidden.T)
        self.peak = weights.amax(0)
        # Below e^-60 a weight is never drawn, and denormal results would slow the exponential a hundredfold.
        weights.sub_(self.peak).clamp_(min=-60).exp_()
        self.blocks = self.table.view(-1, BLOCK, len(hidden)).sum(1).T

    def draw(self, noise: Tensor) -> Tensor:
        block = (self.blocks / noise[:, BLOCK:]).argmax(1)
        inside = self.table.view(-1, BLOCK, len(noise))[block, :, self.columns]
        return block * BLOCK + (inside / noise[:, :BLOCK]).argmax(1)

    def logprob(self, tokens: Tensor) -> Tensor:
        logits = (self.head[tokens].float() * self.hidden.float()).sum(1)
        return logits - self.peak - self.blocks.sum(1).log()


class _Preallocated(DynamicLayer):  # type: ignore[misc]
    """A key-value cache that is written in place, where the default one is copied at every token."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.length = capacity, 0

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.length:
            self.lazy_initialization(keys, values)
            self.store = values.new_empty(2, *values.shape[:2], self.capacity, values.shape[3])
        start, self.length = self.length, self.length + keys.shape[2]
        self.store[0, :, :, start : self.length] = keys
        self.store[1, :, :, start : self.length] = values
        self.keys, self.values = self.store[:, :, :, : self.length]
        return self.keys, self.values

    def select(self, rows: Tensor) -> None:
        filled = self.store[:, rows, :, : self.length]
        self.length = 0
        self.update(*filled)
