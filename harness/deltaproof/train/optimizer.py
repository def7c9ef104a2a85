"""AdamW for both engines, with its state in host memory when the card is too small for it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.lr_scheduler import LambdaLR

from deltaproof.hardware import Hardware

SETTINGS: dict[str, Any] = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
RESIDENT_BYTES = 22
"""For each weight: itself, its gradient and two moments in float32, a reference copy, and a bf16 copy."""


def must_offload(parameters: int, hardware: Hardware) -> bool:
    """A fifth of the card is left for activations."""
    return hardware.device.type == "cuda" and RESIDENT_BYTES * parameters > 0.8 * hardware.memory()


def make_optimizer(parameters: Iterable[Tensor], learning_rate: float, hardware: Hardware) -> torch.optim.Optimizer:
    weights = list(parameters)
    if must_offload(sum(weight.numel() for weight in weights), hardware):
        return OffloadedAdamW(weights, learning_rate)
    return torch.optim.AdamW(weights, learning_rate, fused=True, **SETTINGS)


def drop_overflow(optimizer: torch.optim.Optimizer) -> None:
    """Clipping by a norm that overflowed leaves only zeros and NaNs. Make them all zeros."""
    for weight in optimizer.param_groups[0]["params"]:
        if weight.grad is not None:
            weight.grad.nan_to_num_()


def linear_decay(optimizer: torch.optim.Optimizer, steps: int, done: int) -> LambdaLR:
    return LambdaLR(optimizer, lambda step: 1 - (done + step) / steps)


class OffloadedAdamW(torch.optim.Optimizer):
    """The same update as AdamW. The moments visit the card one tensor at a time."""

    def __init__(self, parameters: list[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})
        for weight in parameters:
            moments = torch.zeros(2, *weight.shape, dtype=weight.dtype)
            self.state[weight] = {"moments": moments, "step": torch.zeros((), device=weight.device)}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        beta1, beta2 = SETTINGS["betas"]
        options = {"eps": SETTINGS["eps"], "weight_decay": SETTINGS["weight_decay"], "beta1": beta1, "beta2": beta2}
        options |= {"lr": self.param_groups[0]["lr"], "fused": True, "amsgrad": False, "maximize": False}
        for weight, state in self.state.items():
            if weight.grad is not None:
                moments = state["moments"].to(weight.device, copy=True)
                adamw([weight], [weight.grad], [moments[0]], [moments[1]], [], [state["step"]], **options)
                state["moments"].copy_(moments)
