"""Which SAE features a model uses, how that differs from its base, and how well the SAEs fit it."""

import numpy as np
import torch
from torch import Tensor

from deltaproof.cache.stage import Workshop
from deltaproof.measure.activations import corpus_streams, mean_by_text
from deltaproof.measure.feature_specs import Activity, Fit, Streams
from deltaproof.measure.records import ActivityRecord, FeaturesRecord, FitRecord
from deltaproof.measure.saes import Dictionary, load_saes
from deltaproof.resampling import resample_weights


def activity(spec: Activity, shop: Workshop) -> ActivityRecord:
    if not spec.per_token:
        pooled = torch.from_numpy(shop.read(Streams(spec.variant, spec.corpus)).pooled)
        saes = load_saes(spec.saes, len(pooled), pooled.shape[2], shop)
        return summarise([sae.encode(layer).cpu() for sae, layer in zip(saes, pooled, strict=True)], spec.top)
    batches, saes = [], []
    for streams, lengths in corpus_streams(spec.variant, spec.corpus, shop):
        saes = saes or load_saes(spec.saes, len(streams), streams.shape[2], shop)
        batches.append(
            [mean_by_text(sae.encode(layer), lengths).cpu() for sae, layer in zip(saes, streams, strict=True)]
        )
    return summarise([torch.cat(layer) for layer in zip(*batches, strict=True)], spec.top)


def summarise(layers: list[Tensor], top: int) -> ActivityRecord:
    """From each layer's [texts, features] activations."""
    ids = np.full((len(layers), top), -1, dtype="i4")
    fires = np.zeros((len(layers), len(layers[0]), max(layer.shape[1] for layer in layers)), dtype=bool)
    for index, activations in enumerate(layers):
        fires[index, :, : activations.shape[1]] = (activations != 0).numpy()
        order = activations.mean(0).argsort(descending=True, stable=True).numpy()
        ranked = order[fires[index].any(0)[order]][:top]
        ids[index, : len(ranked)] = ranked
    return ActivityRecord(ids, np.packbits(fires, axis=2))


def compare(base: ActivityRecord, tuned: ActivityRecord, threshold: float) -> FeaturesRecord:
    moves = np.unpackbits(tuned.fires, axis=2).view("i1") - np.unpackbits(base.fires, axis=2).view("i1")
    texts = moves.shape[1]
    limit = round(threshold * texts, 9)
    changed = (np.abs(moves.sum(1)) > limit).sum(1)
    last = moves[-1][:, moves[-1].any(0)].astype("f4")
    resampled = (np.abs(resample_weights(texts).astype("f4") @ last) > limit).sum(1)
    return FeaturesRecord(tuned.top, base.top, changed, resampled.astype("i4"))


def fit(spec: Fit, shop: Workshop) -> FitRecord:
    tallies: list[_Tally] = []
    for streams, _ in corpus_streams(spec.variant, spec.corpus, shop):
        tallies = tallies or [_Tally(sae) for sae in load_saes(spec.saes, len(streams), streams.shape[2], shop)]
        for tally, layer in zip(tallies, streams, strict=True):
            tally.add(layer)
    return FitRecord(*map(np.array, zip(*(tally.result() for tally in tallies), strict=True)))


class _Tally:
    """Running sums of one SAE's fit."""

    def __init__(self, dictionary: Dictionary) -> None:
        self.dictionary, self.alive = dictionary, dictionary.fired_in_training.clone()
        self.total = torch.zeros(dictionary.sae.cfg.d_in, dtype=torch.float64)
        self.tokens, self.active, self.squares, self.error = 0, 0, 0.0, 0.0

    def add(self, streams: Tensor) -> None:
        inputs = self.dictionary.prepare(streams)
        features = self.dictionary.sae.encode(inputs)
        self.error += (self.dictionary.sae.decode(features) - inputs).double().square().sum().item()
        self.squares += inputs.double().square().sum().item()
        self.total += inputs.double().sum(0).cpu()
        self.tokens += len(inputs)
        self.active += int(features.count_nonzero())
        self.alive |= features.any(0)

    def result(self) -> tuple[float, float, float, float]:
        variance = self.squares - self.total.square().sum().item() / self.tokens
        dead = 1 - self.alive.double().mean().item()
        return 1 - self.error / variance, self.active / self.tokens, dead, len(self.alive) / len(self.total)
