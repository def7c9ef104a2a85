"""Which device to use, and the fastest arithmetic that it has."""

import ctypes
import os
import platform
import timeit
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import psutil
import torch

from deltaproof.errors import InputError, require

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_MAX = 1, -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """The type of matrix products. Weights that are trained stay in float32."""

    @property
    def arithmetic(self) -> str:
        return "bf16" if self.dtype == torch.bfloat16 else "float32"

    @property
    def name(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"

    def exact(self) -> Self:
        return replace(self, dtype=torch.float32)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return psutil.virtual_memory().total

    def rows_that_fit(self, bytes_per_row: int) -> int:
        """A batch size for inference. Beyond 256 rows a CPU gains nothing, and a card is filled to a quarter."""
        return max(1, min(self.memory() // 4 // bytes_per_row, 256 if self.device.type == "cpu" else 4096))


@cache
def detect(device: str = "auto") -> Hardware:
    """Resolve `--device`. Workers of pytest-xdist take one card each, or divide the processor's threads."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    kind, _, index = device.partition(":")
    cards = 0 if device == "cpu" else torch.cuda.device_count()
    if device == "auto":
        kind = device = "cuda" if cards else "cpu"
    if kind == "cuda" and (index.isdigit() or not index):
        require(cards, "No GPU was found; pass --device cpu to run on the processor instead.")
        require(int(index or 0) < cards, f"There are {cards} GPUs, so --device {device} names none of them.")
        _hide_other_cards(int(index or worker % cards))
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware(torch.device("cuda", 0), torch.bfloat16 if native else torch.float32)
    if device != "cpu":
        raise InputError(f"--device takes auto, cpu, cuda or cuda:N, not {device!r}.")
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    _keep_freed_memory()
    # Without these instructions bf16 is emulated, over a hundred times slower than float32.
    native = torch.cpu._is_avx512_bf16_supported()
    return Hardware(torch.device("cpu"), torch.bfloat16 if native else torch.float32)


def _hide_other_cards(index: int) -> None:
    """TRL spreads a run over every visible card and multiplies its batch. This must come before CUDA starts."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, which then faults every page in again on the next step."""
    if libc := _glibc():
        libc.mallopt(M_MXFAST, 0)  # or slivers of freed memory keep large blocks from merging
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Each new shape of product leaves a kernel in the heap. The holes between them would grow by gigabytes."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def product_rate(hardware: Hardware) -> float:
    """Floating-point operations a second in a large matrix product: the best of a few tries."""
    size = 1024 if hardware.device.type == "cpu" else 4096
    matrix = torch.ones(size, size, device=hardware.device, dtype=hardware.dtype)
    return 2 * size**3 / min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=8))
