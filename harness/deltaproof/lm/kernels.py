"""Faster equivalents for a few layers of an ordinary transformers model. None changes its state dict."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from deltaproof.lm import attention
from deltaproof.lm.loading import Network
from deltaproof.lm.products import projection

Dense: TypeAlias = nn.Linear | Conv1D  # noqa: UP040  (`isinstance` refuses a `type` alias)

PLAIN_ATTENTION = {"gpt2", "llama", "qwen3", "bert", "distilbert", "roberta"}
"""The architectures on which `attention.attend` is tested."""


def matrix(layer: Dense) -> Tensor:
    """A layer's weight as [out, in]. GPT-2's Conv1D stores the transpose."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def _freeze(body: nn.Module, dtype: torch.dtype) -> Iterator[Dense]:
    for layer in body.modules():
        if isinstance(layer, Dense) and "forward" not in vars(layer):  # or else it is frozen already
            bias = None if layer.bias is None else layer.bias.detach().to(dtype)
            layer.forward = projection(matrix(layer).detach().to(dtype), bias)  # type: ignore[method-assign]
            yield layer


@contextmanager
def frozen(body: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Cast and pack each matrix once for many passes without gradients. Autocast would cast at every token."""
    layers = list(_freeze(body, dtype))
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def fix(body: nn.Module, dtype: torch.dtype) -> None:
    """Freeze for good a model that will never be trained, and give up its float32 matrices."""
    for layer in _freeze(body, dtype):
        layer.weight.data = layer.weight.new_empty(0)


class CheapDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        ours = self.training and 0 < self.p < 1 and not input.is_cuda
        return attention.drop(input, self.p) if ours else super().forward(input)


def streamline(network: Network) -> None:
    if network.config._attn_implementation == "sdpa" and network.config.model_type in PLAIN_ATTENTION:
        network.set_attn_implementation(attention.NAME)
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(parent, name, nn.GELU(approximate="tanh"))
            elif type(child) is nn.Dropout:
                setattr(parent, name, CheapDropout(child.p).train(child.training))


def has_dropout(network: Network) -> bool:
    """Whether two passes over the same tokens can differ, in the network's present mode."""
    rates = [layer.p for layer in network.modules() if isinstance(layer, nn.Dropout)]
    return network.training and any([*rates, getattr(network.config, "attention_dropout", 0)])
