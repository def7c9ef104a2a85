"""Faster equivalents for a few layers of an ordinary transformers model. None changes its state dict."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from deltaproof.lm.loading import Network

Dense = nn.Linear | Conv1D


def matrix(layer: Dense) -> Tensor:
    """A layer's weight as [out, in]. GPT-2's Conv1D stores the transpose."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear`, with the weight as the left operand for few rows on a CPU, where that is nearly twice as fast."""
    rows = x.reshape(-1, x.shape[-1]).to(weight.dtype)
    if x.is_cuda or len(rows) > 512:
        out = nn.functional.linear(rows, weight, bias)
    else:
        out = (weight @ rows.T if bias is None else torch.addmm(bias[:, None], weight, rows.T)).T.contiguous()
    return out.view(*x.shape[:-1], -1)


@contextmanager
def frozen(body: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Cast and lay out each matrix once for many passes without gradients. Autocast would cast at every token."""
    layers = [layer for layer in body.modules() if isinstance(layer, Dense)]
    for layer in layers:
        bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        layer.forward = partial(project, weight=matrix(layer).detach().to(dtype).contiguous(), bias=bias)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def fix(body: nn.Module, dtype: torch.dtype) -> None:
    """Hold the matrices of a model that will never be trained in the arithmetic's type alone."""
    for layer in body.modules():
        if isinstance(layer, Dense):
            layer.to(dtype)


class CheapDropout(nn.Dropout):
    """Dropout that cuts four 16-bit draws from each random word, where torch's CPU kernel makes one."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda or not self.training or not 0 < self.p < 1:
            return super().forward(input)
        words = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: input.numel()].view(input.shape)
        return (input * (draws >= round(self.p * 2**16) - 2**15)).mul_(1 / (1 - self.p))


def streamline(network: Network) -> None:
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
