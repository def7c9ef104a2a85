"""A stage is a frozen spec of one cached step: it names its inputs and knows how to build its result."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from safetensors.numpy import load_file, save_file

from deltaproof.cache.saves import Saves
from deltaproof.inputs import Input, Texts, Weights


class Workshop(Protocol):
    """What a stage may use while it is built."""

    device: str

    def __hash__(self) -> int: ...
    def identity(self, source: Input) -> str: ...
    def folder(self, model: Weights) -> Path: ...
    def texts(self, texts: Texts) -> list[str]: ...
    def path(self, stage: Stage) -> Path: ...
    def built_under(self, stage: Stage) -> dict[str, str]: ...
    def read[R](self, stage: Recorded[R]) -> R: ...
    def saves(self, stage: Stage) -> Saves: ...


@dataclass(frozen=True)
class Stage:
    version: ClassVar[int] = 1
    """Raised whenever the code's result for an unchanged spec changes."""
    portable: ClassVar[bool] = False
    """Whether exports carry it: small, and free of the data's text."""

    @property
    def label(self) -> str:
        raise NotImplementedError

    def needs(self) -> tuple[Stage, ...]:
        """The stages that `build` reads."""
        return tuple(dict.fromkeys(parts(self, Stage)))

    @property
    def memory_advice(self) -> str:
        """What to change if building it runs out of memory."""
        return "pass a smaller model, or run fewer workers with -n"

    def conditions(self, shop: Workshop) -> dict[str, str]:
        """What else shapes the result and is known only on the machine that builds it, such as the arithmetic."""
        return {}

    def build(self, shop: Workshop, out: Path) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Recorded[R](Stage):
    """A stage whose result is a dataclass of arrays and JSON values."""

    record: ClassVar[Callable[..., Any]]

    def compute(self, shop: Workshop) -> R:
        raise NotImplementedError

    def build(self, shop: Workshop, out: Path) -> None:
        values = vars(self.compute(shop))
        arrays = {name: np.ascontiguousarray(value) for name, value in values.items() if isinstance(value, np.ndarray)}
        save_file(arrays, out / "arrays.safetensors")
        plain = {name: value for name, value in values.items() if name not in arrays and value is not None}
        out.joinpath("values.json").write_text(json.dumps(plain, allow_nan=False))

    def load(self, folder: Path) -> R:
        plain = json.loads(folder.joinpath("values.json").read_text())
        return type(self).record(**plain, **load_file(folder / "arrays.safetensors"))


def parts[R](spec: object, kind: type[R]) -> Iterator[R]:
    """The values of one kind in a spec's fields, at any depth but not inside another stage."""
    if dataclasses.is_dataclass(spec):
        spec = tuple(getattr(spec, field.name) for field in dataclasses.fields(spec))
    for value in spec if isinstance(spec, tuple) else ():
        if isinstance(value, kind):
            yield value
        elif not isinstance(value, Stage):
            yield from parts(value, kind)


def closure(stages: Iterable[Stage], stop: Callable[[Stage], bool] = lambda _: False) -> list[Stage]:
    """The stages and all that they need, each after its needs. Nothing is sought behind one for which `stop` holds."""
    found: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in found:
            for need in () if stop(stage) else stage.needs():
                visit(need)
            found[stage] = None

    for stage in stages:
        visit(stage)
    return list(found)


def describe(spec: Any, name: Callable[[Input | Stage], str], prefix: str = "") -> dict[str, Any]:
    """A spec as flat JSON, in which `name` stands in for each input and each inner stage."""
    if dataclasses.is_dataclass(spec):
        items = [(field.name, getattr(spec, field.name)) for field in dataclasses.fields(spec) if field.compare]
    else:
        items = [(str(index), value) for index, value in enumerate(spec)]
    flat: dict[str, Any] = {}
    for key, value in items:
        if isinstance(value, Input | Stage):
            flat[prefix + key] = name(value)
        elif dataclasses.is_dataclass(value) or isinstance(value, tuple):
            flat |= describe(value, name, f"{prefix}{key}.")
        elif value is not None:  # so that a new optional field leaves existing keys alone
            flat[prefix + key] = int(value) if isinstance(value, float) and value.is_integer() else value
    return flat


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
