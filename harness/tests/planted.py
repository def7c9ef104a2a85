"""Checkpoints and SAEs whose answers are known."""

from dataclasses import dataclass

import torch
from sae_lens import StandardSAE, StandardSAEConfig
from safetensors.torch import load_file, save_file

from deltaproof.inputs import PretrainedSAEs
from deltaproof.lm.loading import load_network
from deltaproof.measure.deltas import block_matrices
from deltaproof.measure.saes import hook_name
from deltaproof.measure.specs import Checkpoint


def with_spectrum(values, shape):
    left, right = (torch.linalg.qr(torch.randn(side, len(values))).Q for side in shape)
    return left * torch.as_tensor(values, dtype=torch.float32) @ right.T


def plant(network, values, seed=0):
    torch.manual_seed(seed)
    for matrix in block_matrices(network):
        matrix.values.add_(with_spectrum(values, matrix.values.shape))
    return network


@dataclass(frozen=True)
class Planted(Checkpoint):
    """Every block matrix moves by a delta with these singular values, and the embeddings by `others`."""

    values: tuple[float, ...]
    others: float = 0.0
    label = "planted"

    def build(self, shop, out):
        network = plant(load_network(shop.folder(self.base)), self.values, self.seed + 1)
        network.get_input_embeddings().weight.data += self.others
        network.save_pretrained(out)


def save_saes(folder, width=32, **metadata):
    for layer in range(3):
        config = StandardSAEConfig(d_in=width, d_sae=128)
        for name, value in metadata.items():
            config.metadata[name] = value
        StandardSAE(config).save_model(folder / hook_name(layer))
    return PretrainedSAEs(str(folder))


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})
