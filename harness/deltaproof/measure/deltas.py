"""The difference between a tuned model and its base, matrix by matrix."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from deltaproof.cache.stage import Workshop
from deltaproof.inputs import Weights
from deltaproof.lm.kernels import Dense, matrix
from deltaproof.lm.loading import Network, blocks, load_network
from deltaproof.measure.roles import role_of
from deltaproof.measure.specs import Checkpoint


class Matrix(NamedTuple):
    name: str
    layer: int
    role: str
    values: Tensor
    """[out, in], whichever way the model stores it."""


def block_matrices(network: Network) -> Iterator[Matrix]:
    """Every matrix inside a block, as a view of the network's own weight."""
    prefix, layers = blocks(network)
    for index, block in enumerate(layers):
        for name, layer in block.named_modules():
            if isinstance(layer, Dense):
                yield Matrix(f"{prefix}.{index}.{name}.weight", index, role_of(name), matrix(layer).detach())


def weight_pairs(checkpoint: Checkpoint, shop: Workshop) -> Iterator[tuple[Matrix, Tensor]]:
    """Each tuned matrix with the values that its training started from."""
    base, tuned = load_network(shop.folder(checkpoint.base)), load_network(shop.path(checkpoint))
    for before, after in zip(block_matrices(base), block_matrices(tuned), strict=True):
        yield after, starting_point(checkpoint, before.values)


def starting_point(checkpoint: Checkpoint, weight: Tensor) -> Tensor:
    """A run on bf16 weights starts from the rounded base. The rounding is no part of what it learned."""
    return weight.bfloat16().float() if checkpoint.master_weights == "bf16" else weight


def stored_in_float32(model: Weights, shop: Workshop) -> bool:
    config = json.loads(shop.folder(model.origin).joinpath("config.json").read_text(encoding="utf-8"))
    return (config.get("dtype") or config.get("torch_dtype") or "float32") == "float32"


def ran_rounded(model: Weights, shop: Workshop) -> bool:
    """Whether the model that a built run trained is its weights rounded to bf16, and not the weights themselves.

    A base that is stored in bf16 lies on that grid, so bf16 arithmetic sees no update to a weight until it is half a
    step of the grid. The float32 weights also hold all the updates that no sample ever felt, and can behave far worse.
    """
    in_bf16 = isinstance(model, Checkpoint) and shop.built_under(model).get("arithmetic") == "bf16"
    return in_bf16 and not stored_in_float32(model, shop)
