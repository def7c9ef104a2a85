"""A key changes exactly when the result could: each field of each spec is changed in turn."""

import copy
import dataclasses
import os
import shutil
from dataclasses import replace
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import pytest

import deltaproof
from deltaproof.cache.stage import Stage
from deltaproof.cache.store import Store
from deltaproof.inputs import ExampleFile, Input, Model, PairFile, PretrainedSAEs, Prompts, Reward, Texts
from deltaproof.measure import feature_specs as features
from deltaproof.measure import specs
from deltaproof.scanning.specs import Survey
from deltaproof.train import data, probes
from deltaproof.train.recipes import Recipe
from deltaproof.verifiers import Problems, Verifier
from deltaproof.weights.given import Given

MODEL, TEXTS = Model("model"), Texts("texts")
PROMPTS, REWARD = Prompts(TEXTS, excluding=Texts("held"), chat=Model("chat")), Reward(Model("judge"), "good")
PROBLEMS, TRIAL = Problems(Verifier("steps"), largest_sum=8), specs.Trial(PROMPTS, 8, 1)
PAIRS = data.Pairs(data.Drafts(MODEL, PROMPTS), REWARD, among=3)
BEHAVIOUR = specs.Behaviour(specs.Variant(MODEL), TRIAL, REWARD, 1, 9)
RUN = Recipe.standard(MODEL, "dpo", PAIRS, micro_batch=2, stop_at=BEHAVIOUR)
VARIANT = specs.Variant(MODEL, (specs.Edit(RUN, "top", 2, 0.5),))
CORPUS, SAES = features.Corpus(TEXTS, chat=Model("chat")), features.TrainedSAEs(MODEL, PROMPTS)
OWN = deltaproof.method(version=1, source="rounds")(lambda *_: 0)
ACTIVITY = features.Activity(VARIANT, CORPUS, SAES)
STAGES = [
    *(PAIRS, PAIRS.drafts, data.GivenPairs(MODEL, PairFile("p")), data.GivenExamples(MODEL, ExampleFile("e"))),
    *(data.Solutions(MODEL, PROBLEMS, 9), RUN, Recipe.standard(RUN, OWN, data.Rollouts(PROBLEMS, PROBLEMS.verifier))),
    *(specs.Spectra(RUN), specs.Factors(RUN), specs.Directions(specs.Factors(RUN)), specs.Training(RUN)),
    *(replace(BEHAVIOUR, variant=VARIANT), specs.Scale(specs.Edit(RUN), BEHAVIOUR, "kl")),
    *(specs.Examples(VARIANT, TRIAL), SAES, features.Streams(VARIANT, CORPUS), features.Cosine(VARIANT, CORPUS)),
    *(ACTIVITY, features.Features(ACTIVITY), features.Fit(VARIANT, CORPUS, PretrainedSAEs("saes"))),
    *(Given(MODEL, Model("tuned")), Survey(MODEL, Model("tuned")), probes.Footprint(RUN), probes.Accuracy(RUN, PAIRS)),
]
USUAL = "beta", "learning_rate", "dropout", "task", "imitates"
CODE = "loss", "scorer", "critic", "mismatched", "rescores"
NO_EFFECT = {f"Method.{name}" for name in (*USUAL, *CODE, "title")} | {"option"}
"""A method's usual settings reach the key through the recipe, and its name and version stand for its code."""


def others(value, hint):
    """Candidates for another value of a field."""
    hints = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    choices = [choice for its in hints if get_origin(its) is Literal for choice in get_args(its)]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value * 2]
    return [*choices, "ipo", "format", 1]


def changes(spec):
    """Each field at any depth, as its name and the spec with only that changed."""
    if isinstance(spec, Input):
        yield from [("name", replace(spec, name="other")), ("option", replace(spec, option="--other"))]
        return
    if isinstance(spec, tuple):
        yield from ((name, (its, *spec[1:])) for name, its in (changes(spec[0]) if spec else ()))
        return
    for field in dataclasses.fields(spec):
        value, hint = getattr(spec, field.name), get_type_hints(type(spec))[field.name]
        if dataclasses.is_dataclass(value) or isinstance(value, tuple):
            yield from ((name, unchecked(spec, field.name, its)) for name, its in changes(value))
        else:
            other = next(its for its in others(value, hint) if its != value)
            yield f"{type(spec).__name__}.{field.name}", unchecked(spec, field.name, other)


def unchecked(spec, name, value):
    changed = copy.copy(spec)
    vars(changed)[name] = value
    return changed


def test_every_kind_of_stage_is_tried():
    def leaves(kind):
        below = [its for its in kind.__subclasses__() if its.__module__.startswith("deltaproof.")]
        return {leaf for its in below for leaf in leaves(its)} or {kind}

    assert leaves(Stage) == set(map(type, STAGES))


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: type(stage).__name__)
def test_each_field(stage, store, monkeypatch):
    monkeypatch.setattr(store, "identity", lambda source: source.name)

    def intent(spec):
        store._intents.clear()
        return store.intent(spec)

    tried, before = list(changes(stage)), intent(stage)
    assert {name for name, changed in tried if (intent(changed) == before) != (name in NO_EFFECT)} == set()
    monkeypatch.setattr(type(stage), "version", stage.version + 1)
    assert intent(stage) != before
    print(f"{len(tried)} fields")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "generation_config.json"])
def test_an_edited_model_is_a_new_input_and_a_moved_one_is_not(store, gpt2, tmp_path, name):
    """Even if the edit keeps the file's size and its time."""

    def identity(folder):
        return Store(store.root, "test").identity(Model(str(folder)))

    file = shutil.copytree(gpt2.name, tmp_path / "moved") / name
    assert identity(file.parent) == identity(gpt2.name)
    stat = file.stat()
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert identity(file.parent) != identity(gpt2.name)
