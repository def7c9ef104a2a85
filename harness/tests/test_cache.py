"""Keys, atomic entries, and exports."""

import shutil
from dataclasses import dataclass, replace

import pytest

from deltaproof.cache.export import copy_study
from deltaproof.cache.stage import Recorded, Stage, describe, digest
from deltaproof.cache.store import Store
from deltaproof.errors import InputError, NotCoveredError
from deltaproof.inputs import Model, Prompts, Reward, Texts
from deltaproof.judge.estimates import Estimate
from deltaproof.measure.specs import Spectra
from deltaproof.study.judging import Claim
from deltaproof.study.plan import Plan, Task, check_disk, make_plan
from deltaproof.study.quantity import Context, Quantity
from deltaproof.train.data import Rollouts
from deltaproof.train.recipes import Recipe

BUILT = []


@dataclass(frozen=True)
class Source(Stage):
    """Like training, it gives another result each time."""

    label = "source"

    def build(self, shop, out):
        BUILT.append(self)
        out.joinpath("value").write_text(str(len(BUILT)))


@dataclass(frozen=True)
class Value:
    value: str


@dataclass(frozen=True)
class Reading(Recorded):
    source: Source
    name: str = ""
    record, portable, label = Value, True, "reading"

    def compute(self, shop):
        BUILT.append(self)
        return Value(shop.path(self.source).joinpath("value").read_text())


@dataclass(frozen=True)
class Broken(Stage):
    label = "broken"

    def build(self, shop, out):
        out.joinpath("half").touch()
        raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def fresh_count():
    BUILT.clear()


def reopened(store, **options):
    return Store(store.root, "test", "cpu", **options)


def test_a_measurement_is_built_once_and_outlives_its_checkpoint(store):
    first = store.read(Reading(Source()))
    shutil.rmtree(store.path(Source()))
    assert reopened(store).read(Reading(Source())) == first
    assert len(BUILT) == 2


def test_one_comparison_rests_on_one_version_of_a_checkpoint(store):
    old, new = Reading(Source(), "old"), Reading(Source(), "new")
    store.gather([old])
    shutil.rmtree(store.path(Source()))
    later = reopened(store)
    later.gather([old, new])
    assert later.read(old) == later.read(new)


def test_an_export_follows_measurements_that_were_repeated_elsewhere(store, tmp_path):
    old, new, other = (Reading(Source(), name) for name in ("old", "new", "other"))
    export = tmp_path / "export"
    store.gather([old, other])
    copy_study(store.root, export, "test")
    copy_study(export, tmp_path / "elsewhere", "test", importing=True)
    elsewhere = Store(tmp_path / "elsewhere", "test", "cpu")
    elsewhere.gather([old, new])
    copy_study(elsewhere.root, export, "test")
    copy_study(store.root, export, "test")

    recording = Store(export, "test", recorded=True)
    recording.gather([old, new])
    assert recording.read(old) == recording.read(new) == elsewhere.read(new) != recording.read(other)
    with pytest.raises(NotCoveredError, match="rests on an earlier"):
        recording.gather([old, other])


def test_an_export_keeps_its_own_of_two_independent_measurements(store, tmp_path):
    stores = store, Store(tmp_path / "elsewhere", "test", "cpu")
    first, second = (its.read(Reading(Source())) for its in stores)
    for its in stores:
        copy_study(its.root, tmp_path / "export", "test")
    assert Store(tmp_path / "export", "test", recorded=True).read(Reading(Source())) == first != second


def quantity(name):
    stage = Reading(Source(), name)
    return Quantity("", name, lambda its: Estimate.counted(int(its.read(stage).value)), Context((stage,)))


def test_a_recording_judges_a_claim_and_shows_what_it_has_beside_it(store):
    def judge(judged, *beside):
        claim = Claim(reopened(store, recorded=True))
        return claim(quantity(judged), beside=[*map(quantity, beside)]).above(0).outcome

    store.gather([Reading(Source(), "judged"), Reading(Source(), "shown")])
    outcome = judge("judged", "absent", "shown")
    assert (outcome.verdict, [figure.label for figure in outcome.beside]) == ("reproduced", ["shown"])
    with pytest.raises(NotCoveredError):
        judge("absent", "shown")


def test_the_figures_beside_a_recorded_claim_rest_on_one_version_of_a_checkpoint(store):
    store.gather([Reading(Source(), "old")])
    shutil.rmtree(store.path(Source()))
    reopened(store).gather([Reading(Source(), "new")])
    claim = Claim(reopened(store, recorded=True))
    outcome = claim(Estimate.counted(1), beside=[quantity("new"), quantity("old")]).above(0).outcome
    assert [figure.label for figure in outcome.beside] == ["new"]
    assert outcome.stages == [Reading(Source(), "new")]


def test_an_interrupted_build_leaves_nothing(store):
    with pytest.raises(KeyboardInterrupt):
        store.path(Broken())
    assert not store.has(Broken())
    assert not list(store.root.glob("broken/*"))


def test_a_damaged_entry_is_built_again(store):
    first = store.read(Reading(Source()))
    store.path(Reading(Source())).joinpath("values.json").write_text('{"value": "wrong"}')
    assert reopened(store).read(Reading(Source())) == first


def test_a_key_follows_content_and_not_paths(store, gpt2, reward, tmp_path):
    def key(model, name, text):
        tmp_path.joinpath(name).write_text(text)
        return reopened(store).intent(
            Recipe.standard(model, "grpo", Rollouts(Prompts(Texts(str(tmp_path / name))), reward))
        )

    moved = Model(str(shutil.copytree(gpt2.name, tmp_path / "moved")))
    assert key(gpt2, "a.txt", "the film\n") == key(moved, "b.txt", "the film\r\n\r\n") != key(gpt2, "a.txt", "a film\n")
    before = key(moved, "a.txt", "the film")
    tmp_path.joinpath("moved", "config.json").write_text("{}")
    assert key(moved, "a.txt", "the film") != before


def test_stored_keys_stay_valid():
    """A change here orphans every cache and export. Raise the stage's version only if its results change."""
    recipe = Recipe.standard(Model("m"), "grpo", Rollouts(Prompts(Texts("t")), Reward(Model("r"), "good")))
    assert digest(describe(recipe, lambda source: source.name)) == "1865017bf4a1a89f904a37d3"


def test_a_study_goes_on_from_its_export_on_other_hardware(store, gpt2, prompts, reward, tmp_path, request):
    recipe = replace(Recipe.standard(gpt2, "grpo", Rollouts(prompts, reward, completion_tokens=2)), steps=1)
    store.gather([Spectra(recipe)])
    copy_study(store.root, tmp_path / "export", "test")
    assert not list(tmp_path.glob("export/**/model.safetensors"))
    copy_study(tmp_path / "export", tmp_path / "elsewhere", "test", importing=True)
    request.getfixturevalue("no_bf16")
    other = Store(tmp_path / "elsewhere", "test", "cpu")
    assert make_plan([Spectra(recipe)], other).tasks == []
    other.gather([Spectra(replace(recipe, seed=1))])
    assert other.pin(replace(recipe, seed=1)).conditions == {"arithmetic": "float32"}


def test_another_process_builds_the_same_bytes(shell, tmp_path):
    """Or else a study that goes on elsewhere would take its rebuilt SAEs for new ones, and measure every run again."""

    def contents(hash_seed):
        cache, words = tmp_path / hash_seed, ["--profile", "smoke", "-k", "jaccard and grpo", "--seeds", "42"]
        shell("deltaproof", "verify", *words, "--report-dir", cache / "report", cache=cache, PYTHONHASHSEED=hash_seed)
        return {pin.entry: pin.content for pin in Store(cache, "smoke").lock.now.pins.values()}

    first = contents("1")
    assert {"recipe", "trainedsaes", "features"} <= {entry.partition("/")[0] for entry in first}
    assert contents("2") == first


def test_a_recording_builds_nothing(store):
    with pytest.raises(NotCoveredError, match="does not include reading"):
        reopened(store, recorded=True).read(Reading(Source()))
    assert not BUILT


def test_the_plan_says_which_input_changed(store, gpt2, prompts, reward):
    recipe = replace(Recipe.standard(gpt2, "grpo", Rollouts(prompts, reward, completion_tokens=2)), steps=1)
    store.path(recipe)
    assert [task.changed for task in make_plan([replace(recipe, beta=0.5)], store).tasks] == ["changed: beta"]


def test_a_study_too_large_for_the_disk_says_so(store):
    with pytest.raises(InputError, match="DELTAPROOF_CACHE"):
        check_disk(Plan([Task(Source(), 1, 1e18, "")], []), store)
