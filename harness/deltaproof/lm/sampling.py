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

    purpose: Literal["training", "rivals", "pairs", "evaluation", "saes"]
    seed: int
    first_row: int = 0

    def noise(self, row: int, shape: tuple[int, int]) -> NDArray[np.float32]:
        generator = np.random.default_rng([*self.purpose.encode(), self.seed, self.first_row + row])
        return generator.standard_exponential(shape).astype("f4")


def sample(
    policy: Policy,
    prompts: Sequence[Tokens],
    length: int,
    stream: Stream,
    close: bool = False,
    mixed_with: Policy | None = None,
) -> list[Sample]:
    """One completion for each prompt, of at most `length` tokens.

    With `close`, a completion that has not stopped gets the end-of-text token as one more. With `mixed_with`, each
    token is drawn from the geometric mean of the two models.
    """
    config, device = policy.network.config, policy.hardware.device
    cached = config.num_hidden_layers * config.hidden_size * (max(map(len, prompts)) + length)
    size = policy.hardware.rows_that_fit(8 * (cached + config.vocab_size))
    size = -(-len(prompts) // -(-len(prompts) // size))  # equal batches: a short last one would run slowly
    samples = []
    with torch.inference_mode(), frozen(policy.body, policy.hardware.dtype):
        vocabularies = {its: _Vocabulary(its.head_matrix()) for its in (policy, mixed_with) if its}
        for start in progress.track(range(0, len(prompts), size), "sampling"):
            batch = prompts[start : start + size]
            shape = length, BLOCK + vocabularies[policy].blocks
            noise = torch.from_numpy(np.stack([stream.noise(start + row, shape) for row in range(len(batch))]))
            writers = [_Writer(*model, batch, length + close) for model in vocabularies.items()]
            tokens, logprobs = _decode(writers, noise.to(device), close)
            for row, values in zip(tokens.tolist(), logprobs.tolist(), strict=True):
                end = next((index + 1 for index, token in enumerate(row) if token in policy.stops), len(row))
                samples.append(Sample(row[:end], values[:end]))
    return samples


def _decode(writers: list[_Writer], noise: Tensor, close: bool) -> list[Tensor]:
    """The token loop. It never reads a value back, so a GPU is not waited for."""
    first, steps = writers[0], noise.shape[1] + close
    tokens: list[Tensor] = []
    chances = []
    for step in range(steps):
        logits = [writer.logits(tokens[-1] if tokens else None) for writer in writers]
        weights = (torch.stack(logits).mean(0) if logits[1:] else logits[0]).softmax(1)
        if step == noise.shape[1]:
            tokens.append(torch.full_like(tokens[0], first.policy.stops[0]))
        else:
            tokens.append(first.vocabulary.draw(weights, noise[:, step]))
        chances.append(weights.gather(1, tokens[-1][:, None]))
    return [torch.stack(tokens, 1), torch.cat(chances, 1).float().clamp(min=1e-37).log()]


class _Writer:
    """One model's place in a batch of sequences, which are padded on the left."""

    def __init__(self, policy: Policy, vocabulary: _Vocabulary, prompts: Sequence[Tokens], steps: int) -> None:
        self.policy, self.vocabulary, self.prompts = policy, vocabulary, prompts
        width, device = max(map(len, prompts)), policy.hardware.device
        self.padded = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=device)
        self.slots, self.filled = torch.arange(width + steps, device=device), 0
        self.visible = pad(self.padded >= 0, (0, steps), value=True)
        self.positions = (self.visible.cumsum(1) - 1).clamp(min=0)
        layers = policy.network.config.num_hidden_layers
        self.cache = Cache(layers=[_Preallocated(width + steps) for _ in range(layers)])

    def logits(self, token: Tensor | None) -> Tensor:
        """After reading one more token in each row or, at first, the prompts."""
        return self.vocabulary.logits(self._read_prompts() if token is None else self._read(token[:, None]))

    def _read_prompts(self) -> Tensor:
        if has_dropout(self.policy.network):
            return self._read(self.padded.clamp(min=0))
        first = {tuple(prompt): row for row, prompt in enumerate(self.prompts)}  # a repeated prompt is read once
        place = {prompt: index for index, prompt in enumerate(first)}
        copies = self.slots.new_tensor([place[tuple(prompt)] for prompt in self.prompts])
        hidden = self._read(self.padded.clamp(min=0), self.slots.new_tensor(list(first.values())))[copies]
        for layer in self.cache.layers:
            layer.select(copies)
        return hidden

    def _read(self, tokens: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        new, slots = slice(self.filled, self.filled + tokens.shape[1]), self.slots
        self.filled = new.stop
        mask = (self.visible[rows, None, None] & (slots < slots[new, None])) | (slots == slots[new, None])
        inputs = {"input_ids": tokens[rows], "position_ids": self.positions[rows, new], "attention_mask": mask}
        return self.policy.hidden(**inputs, past_key_values=self.cache, use_cache=True)[:, -1]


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
