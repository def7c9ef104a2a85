"""Sampling from the full distribution at temperature 1, with a seed for each completion."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import Cache, DynamicLayer

from deltaproof import progress
from deltaproof.lm import attention
from deltaproof.lm.kernels import frozen, has_dropout
from deltaproof.lm.policy import Policy
from deltaproof.lm.products import projection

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
    with torch.inference_mode(), frozen(policy.body, policy.hardware.dtype):
        vocabulary = _Vocabulary(policy.head_matrix())
        for start in progress.track(range(0, len(prompts), size), "sampling"):
            batch = prompts[start : start + size]
            shape = length, BLOCK + vocabulary.blocks
            noise = torch.from_numpy(np.stack([stream.noise(start + row, shape) for row in range(len(batch))]))
            tokens, logprobs = _decode(policy, vocabulary, batch, noise.to(policy.hardware.device), close)
            for row, values in zip(tokens.tolist(), logprobs.tolist(), strict=True):
                end = next((index + 1 for index, token in enumerate(row) if token in policy.stops), len(row))
                samples.append(Sample(row[:end], values[:end]))
    return samples


def _decode(
    policy: Policy, vocabulary: "_Vocabulary", prompts: Sequence[Tokens], noise: Tensor, close: bool
) -> list[Tensor]:
    """The token loop. It never reads a value back, so a GPU is not waited for."""
    steps, width = noise.shape[1] + close, max(map(len, prompts))
    padded = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts])
    padded, slots = padded.to(noise.device), torch.arange(width + steps, device=noise.device)
    visible = pad(padded >= 0, (0, steps), value=True)
    positions = (visible.cumsum(1) - 1).clamp(min=0)
    cache = Cache(layers=[_Preallocated(len(slots)) for _ in range(policy.network.config.num_hidden_layers)])

    def advance(tokens: Tensor, start: int, rows: Tensor | slice = slice(None)) -> Tensor:
        new = slice(start, start + tokens.shape[1])
        mask = (visible[rows, None, None] & (slots < slots[new, None])) | (slots == slots[new, None])
        inputs = {"input_ids": tokens[rows], "position_ids": positions[rows, new], "attention_mask": mask}
        return policy.hidden(**inputs, past_key_values=cache, use_cache=True)[:, -1]

    if has_dropout(policy.network):
        hidden = advance(padded.clamp(min=0), 0)
    else:  # a prompt that is repeated is read once
        first = {tuple(prompt): row for row, prompt in enumerate(prompts)}
        place = {prompt: index for index, prompt in enumerate(first)}
        copies = torch.tensor([place[tuple(prompt)] for prompt in prompts], device=noise.device)
        hidden = advance(padded.clamp(min=0), 0, torch.tensor(list(first.values()), device=noise.device))[copies]
        for layer in cache.layers:
            layer.select(copies)

    tokens: list[Tensor] = []
    chances = []
    for step in range(steps):
        weights = vocabulary.logits(hidden).softmax(1)
        closing = step == noise.shape[1]
        token = torch.full_like(tokens[0], policy.stops[0]) if closing else vocabulary.draw(weights, noise[:, step])
        tokens.append(token)
        chances.append(weights.gather(1, token[:, None]))
        if step + 1 < steps:
            hidden = advance(token[:, None], width + step)
    return [torch.stack(tokens, 1), torch.cat(chances, 1).float().clamp(min=1e-37).log()]


class _Vocabulary:
    """The next-token distribution of each row, drawn from in two races: among blocks of tokens, then inside one.

    The winner of a race is the largest weight / exponential noise. Two races need a hundredth of the random numbers
    of `torch.multinomial`'s one. Unlike an inverted cumulative sum, they give two similar models the same token
    nearly every time, which narrows every paired interval.
    """

    def __init__(self, head: Tensor) -> None:
        padding = -len(head) % BLOCK
        self.blocks = (len(head) + padding) // BLOCK
        never = pad(head.new_zeros(len(head)), (0, padding), value=-1e4)
        self.logits = projection(pad(head, (0, 0, 0, padding)), never)

    def draw(self, weights: Tensor, noise: Tensor) -> Tensor:
        weights = weights.view(len(noise), self.blocks, BLOCK)
        block = (weights.sum(2) / noise[:, BLOCK:]).argmax(1)
        inside = weights[torch.arange(len(noise), device=noise.device), block]
        return block * BLOCK + (inside / noise[:, :BLOCK]).argmax(1)


class _Preallocated(DynamicLayer):  # type: ignore[misc]
    """A key-value cache that is written in place and read whole, under a mask: a slice of it would be copied."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.length = capacity, 0

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.length:
            self.lazy_initialization(keys, values)
            self.values = values.new_zeros(*values.shape[:2], self.capacity, values.shape[3])
            # On a CPU the keys are stored transposed, as the product with a query reads them.
            turned = values.dtype not in attention.FUSED_IS_FAST and not values.is_cuda
            self.keys = values.new_zeros(self.values.mT.shape).mT if turned else torch.zeros_like(self.values)
        start, self.length = self.length, self.length + keys.shape[2]
        self.keys[:, :, start : self.length] = keys
        self.values[:, :, start : self.length] = values
        return self.keys, self.values

    def select(self, rows: Tensor) -> None:
        keys, values = (held[rows, :, : self.length] for held in (self.keys, self.values))
        self.length = 0
        self.update(keys, values)
