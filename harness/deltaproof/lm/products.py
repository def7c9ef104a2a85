"""Matrix products with a fixed operand, through the CPU's fastest library."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

PACKED_FOR_ROWS = 64


def projection(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """`linear` for many calls without gradients. On a CPU the weight is packed once, and not at every call."""
    if weight.is_cuda or weight.dtype == torch.float64 or not torch.backends.mkldnn.is_available():
        return lambda x: nn.functional.linear(x.to(weight.dtype), weight, bias)
    packed, dtype = torch.ops.mkldnn._reorder_linear_weight(weight, PACKED_FOR_ROWS), weight.dtype
    return lambda x: torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, "none", [], "")
