"""A tuned model's tensors matched with its base's, under the names of the model's state dict."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from deltaproof.cache.stage import Workshop
from deltaproof.errors import InputError, require
from deltaproof.inputs import Model
from deltaproof.measure.roles import layer_of, role_of
from deltaproof.weights.adapters import Update, read_adapter
from deltaproof.weights.files import Stored, index, read_json

WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
FLOATS = torch.float64, torch.float32, torch.bfloat16, torch.float16
CHUNK = 2**23
"""Entries read at a time."""
UNRELATED = 0.2
"""The cosine with its base below which a matrix cannot have been tuned from it."""


class Difference(NamedTuple):
    values: Tensor
    """Tuned less base in float32, as the tensor is stored, on the rows that both have."""
    base_norm: float
    sample: Tensor
    """Some of the tuned values; none if an adapter gives the change exactly."""


class Pair:
    def __init__(self, origin: Model, model: Model, shop: Workshop) -> None:
        self.labels = origin.label, model.label
        self.folders = base, tuned = shop.folder(origin), shop.folder(model)
        require(base.joinpath("config.json").exists(), f"{origin.label} is an adapter; pass a whole model as BASE.")
        self.config = read_json(base / "config.json")
        self.conv1d = self.config.get("model_type") in ("gpt2", "openai-gpt")
        self.base, self.tuned = (_unwrapped(index(folder)) for folder in self.folders)
        self.updates: dict[str, Update] = {}
        adapter = next(iter(self.tuned.values())).file.name.startswith("adapter_") if self.tuned else False
        if adapter:
            self.tuned, self.updates = read_adapter(tuned, model.label, self.tuned, self.conv1d)
        if self.conv1d and "LMHead" in str(self.config.get("architectures")) and "wte.weight" in self.base:
            self.base = _prefixed(self.base, "transformer.")  # the hub's GPT-2 files hold the body alone
        self.base = _prefixed(self.base, _missing_prefix(self.base, [*self.tuned, *self.updates]))
        prefix = _missing_prefix([*self.tuned, *self.updates], self.base)
        self.tuned, self.updates = _prefixed(self.tuned, prefix), _prefixed(self.updates, prefix)
        self.tuned = self.base | self.tuned if adapter else self.tuned
        self.tied = self._tie()
        self._check()

    def names(self) -> list[str]:
        """Of both models, in the order of their layers."""
        return sorted({*self.base, *self.tuned}, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(6), name))

    def in_blocks(self, name: str) -> bool:
        """Whether it is one of the matrices that an ablation cuts."""
        shape = (self.base.get(name) or self.tuned[name]).shape
        return layer_of(name) is not None and len(shape) == 2 and name.endswith(".weight")

    def turned(self, name: str, values: Tensor) -> Tensor:
        """From a block matrix as it is stored to [out, in], or back."""
        return values.T if self.conv1d and self.in_blocks(name) else values

    def difference(self, name: str) -> Difference:
        base, tuned = self.base[name], self.tuned[name]
        values = torch.empty(min(base.shape[0], tuned.shape[0]), *base.shape[1:])
        change = self.updates[name].change(self.read(tuned))[: len(values)] if name in self.updates else None
        squares, samples = 0.0, []
        for rows in _chunks(values):
            before, after = self.read(base, rows), self.read(tuned, rows)
            torch.sub(after, before, out=values[rows])
            squares += before.norm().item() ** 2
            samples.append(after.flatten()[::61].clone())
        if change is not None:
            require(change.isfinite().all(), f"The adapter's update to {name} holds NaN or infinity.")
            values += change
        return Difference(values, squares**0.5, torch.zeros(0) if tuned == base else torch.cat(samples))

    def read(self, stored: Stored, rows: slice | None = None) -> Tensor:
        values, where = stored.read(rows), f"{stored.key} in {stored.file}"
        require(values.dtype in FLOATS, f"{where} is quantised ({values.dtype}); pass the model's unquantised weights.")
        require(values.float().sum().isfinite(), f"{where} holds NaN or infinity; the run may have diverged.")
        return values.float()

    def _tie(self) -> dict[str, str]:
        """Files leave out a head that is tied to the embedding. Returns the heads that are tied in both models."""
        embedding = next((name for name in self.base if role_of(name) == "embedding" and name in self.tuned), None)
        tied = {}
        for head in (name for name in self.names() if embedding and role_of(name) == "head" and "weight" in name):
            assert embedding
            if self.config.get("tie_word_embeddings", True):
                self.base.setdefault(head, self.base[embedding])
                self.tuned.setdefault(head, self.tuned[embedding])
            sides = [(side.get(head), side[embedding]) for side in (self.base, self.tuned)]
            if head not in self.updates and all(first and _same(first, second) for first, second in sides):
                tied[head] = embedding
        return tied

    def _check(self) -> None:
        names = f"{self.labels[1]} is not a fine-tune of {self.labels[0]}"
        for side in (self.base, self.tuned):
            for stored in side.values():
                if stored.key.endswith("weight") and len(stored.shape) == 2:
                    self.read(stored, slice(0, 1))
        for name, update in self.updates.items():
            require(name in self.base and update.shape == self.tuned[name].shape, f"{names}: {name} does not fit.")
        for name in self.names():
            if name not in self.base or name not in self.tuned:
                require(not self.in_blocks(name), f"{names}: only one of them has {name}.")
            elif self.base[name].shape != self.tuned[name].shape and self.in_blocks(name):
                raise InputError(f"{names}: {name} is {self.tuned[name].shape}, not {self.base[name].shape}.")
        matrices = [name for name in self.names() if self.in_blocks(name)]
        require(matrices, f"{self.labels[0]} has no matrices in numbered layers; pass a transformer.")
        probes = matrices[:: max(1, len(matrices) // 5)]
        strangers = [name for name in probes if self._cosine(name) < UNRELATED]
        if len(strangers) > len(probes) / 2:
            raise InputError(f"{names}: {strangers[0]} and most other matrices are uncorrelated with the base's.")

    def _cosine(self, name: str) -> float:
        before, after = (self.read(side[name], slice(0, 64)).flatten() for side in (self.base, self.tuned))
        return torch.cosine_similarity(before, after, 0).item() if before.any() else 1


def _chunks(values: Tensor) -> Iterator[slice]:
    step = max(1, CHUNK // max(1, values[0].numel()))
    return (slice(start, min(start + step, len(values))) for start in range(0, len(values), step))


def _same(first: Stored, second: Stored) -> bool:
    if first == second or first.shape != second.shape:
        return first == second
    chunks = _chunks(torch.empty(first.shape, device="meta"))
    return all(torch.equal(first.read(rows).float(), second.read(rows).float()) for rows in chunks)


def _unwrapped(tensors: dict[str, Stored]) -> dict[str, Stored]:
    return {WRAPPERS.sub("", key): stored for key, stored in tensors.items()}


def _prefixed[T](named: dict[str, T], prefix: str) -> dict[str, T]:
    return {name if role_of(name) == "head" else prefix + name: value for name, value in named.items()}


def _missing_prefix(ours: Collection[str], theirs: Collection[str]) -> str:
    """What a model saved without its head lacks in front of each name, such as `transformer.`."""
    candidates = ["", *sorted({name.partition(".")[0] + "." for name in theirs})]
    return max(candidates, key=lambda prefix: len({prefix + name for name in ours}.intersection(theirs)))
