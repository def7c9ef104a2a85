"""The tensors in a model's folder, whichever files hold them."""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from deltaproof.errors import InputError, require

STEMS = "model.safetensors", "pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin"


class Stored(NamedTuple):
    file: Path
    key: str
    shape: tuple[int, ...]

    def read(self, rows: slice | None = None) -> Tensor:
        """The file is opened anew each time, since the pages of an open one pile up in memory."""
        with _readable(self.file):
            if self.file.suffix == ".bin":
                return _unpickled(self.file)[self.key][rows or ...]
            with safe_open(self.file, "pt") as tensors:
                return tensors.get_slice(self.key)[rows] if rows else tensors.get_tensor(self.key)


def read_json(file: Path) -> dict[str, Any]:
    with _readable(file):
        return dict(json.loads(file.read_bytes()))


def index(folder: Path) -> dict[str, Stored]:
    return {key: Stored(file, key, shape) for file in _weight_files(folder) for key, shape in _shapes(file).items()}


def _weight_files(folder: Path) -> list[Path]:
    for stem in STEMS:
        if folder.joinpath(stem).exists():
            return [folder / stem]
        if (listing := folder / f"{stem}.index.json").exists():
            return [folder / Path(name).name for name in sorted(set(read_json(listing).get("weight_map", {}).values()))]
    raise InputError(f"{folder} has no {STEMS[0]} or {STEMS[1]}, whole or in shards; pass a model's folder.")


def _shapes(file: Path) -> dict[str, tuple[int, ...]]:
    with _readable(file):
        if file.suffix == ".bin":
            tensors = _unpickled(file)
            plain = isinstance(tensors, dict) and all(isinstance(value, Tensor) for value in tensors.values())
            require(plain, f"{file} holds more than a state dict of tensors; save the model with save_pretrained.")
            return {key: tuple(tensor.shape) for key, tensor in tensors.items()}
        with safe_open(file, "pt") as opened:
            return {key: tuple(opened.get_slice(key).get_shape()) for key in opened.keys()}  # noqa: SIM118


def _unpickled(file: Path) -> dict[str, Tensor]:
    """Tensors only: no code in the file can run."""
    require(
        zipfile.is_zipfile(file),
        f"{file} is incomplete, or in the format from before torch 1.6, which cannot be read safely; "
        "pass the model as safetensors.",
    )
    return torch.load(file, "cpu", weights_only=True, mmap=True)


@contextmanager
def _readable(file: Path) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError:
        raise InputError(f"{file} is damaged, or holds objects other than tensors, which are never loaded.") from None
    except (OSError, ValueError, TypeError, RuntimeError, EOFError, SafetensorError) as error:
        raise InputError(f"Cannot read {file} ({str(error).splitlines()[0][:200]}); it may be incomplete.") from None
