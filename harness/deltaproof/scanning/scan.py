"""A whole scan: the spectra, and whatever else the given prompts, reward and SAEs allow."""

from collections.abc import Iterator
from itertools import combinations
from os import PathLike, fspath

import numpy as np

from deltaproof.cache.store import one_off
from deltaproof.errors import require
from deltaproof.inputs import Model, Reward, Texts
from deltaproof.measure.records import alignment
from deltaproof.measure.roles import layer_of, role_of
from deltaproof.scanning.model import Alignment, Scan, Scanned
from deltaproof.scanning.specs import Survey, SurveyRecord
lazy from deltaproof.scanning.behaviour import Examination

Name = str | PathLike[str]


def scan(
    base: Name,
    *tuned: Name,
    prompts: Name | None = None,
    reward: str | None = None,
    sae: Name | None = None,
    completions: int = 200,
    chat: bool = True,
    device: str = "auto",
) -> Scan:
    """Compare fine-tunes with their base. Each is a folder, or a hub name with an optional `@revision`.

    `prompts` adds the activation cosine and the KL from base. With them, `reward` (`MODEL:LABEL`) adds the ablation
    curve and `sae` the overlap of SAE features. Several tuned models get their alignment.
    """
    require(tuned, "A scan needs at least one TUNED model.")
    require(prompts or not (reward or sae), "--reward and --sae need texts to run the model on; add --prompts.")
    require(completions > 1, "--completions must be at least 2.")
    store, origin = one_off("scan", device), Model(fspath(base), "BASE")
    models = [Model(fspath(name), "TUNED") for name in tuned]
    surveys = [Survey(origin, model, with_directions=len(models) > 1) for model in models]
    goal, texts = Reward.parse(reward) if reward else None, Texts(fspath(prompts)) if prompts else None
    for source in filter(None, (origin, *models, texts, goal.model.origin if goal else None)):
        store.identity(source)
    labels = [model.label for model in models]
    names = [label if labels.count(label) == 1 else f"{label} ({place})" for place, label in enumerate(labels, 1)]
    records = [store.read(survey) for survey in surveys]
    scanned = [
        Scanned.model_validate({"name": name, "revision": store.identity(model)} | vars(record))
        for name, model, record in zip(names, models, records, strict=True)
    ]
    if texts:
        examination = Examination(store, origin, texts, goal, fspath(sae) if sae else None, completions, chat)
        scanned = [examination.extend(its, model) for its, model in zip(scanned, models, strict=True)]
    pairs = combinations(zip(names, records, strict=True), 2)
    alignments = [found for (a, first), (b, second) in pairs for found in _alignments((a, b), first, second)]
    return Scan(base=origin.label, revision=store.identity(origin), models=scanned, alignments=alignments)


def _alignments(names: tuple[str, str], first: SurveyRecord, second: SurveyRecord) -> Iterator[Alignment]:
    for role in ("attn", "mlp"):
        sides = [
            {
                layer_of(name): vectors
                for name, vectors in zip(its.directed, its.directions, strict=True)
                if role_of(name) == role
            }
            for its in (first, second)
        ]
        layers = sorted(layer for layer in sides[0] if layer is not None and layer in sides[1])
        real = ([side[layer][np.newaxis, side[layer].any(1)] for side in sides] for layer in layers)
        if layers:
            yield Alignment(models=names, role=role, layers=layers, values=[alignment(*two)[0] for two in real])
