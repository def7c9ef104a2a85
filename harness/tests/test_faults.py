"""Damaged files, full disks, diverging runs, and pruning: nothing is lost, and nothing wrong is believed."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForSequenceClassification

from deltaproof.cache import entries
from deltaproof.cache.export import copy_study
from deltaproof.cache.stage import closure
from deltaproof.cache.store import Store, lock_path
from deltaproof.cli import main
from deltaproof.errors import InputError
from deltaproof.inputs import Model, Reward
from deltaproof.lm.loading import load_network
from deltaproof.measure.deltas import weight_pairs
from deltaproof.measure.specs import Behaviour, Edit, Spectra, Training, Trial, Variant
from deltaproof.train import loop
from test_engines import make_recipe

pytestmark = pytest.mark.usefixtures("own_cache")


def altered(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "truncated": lambda file: os.truncate(file, file.stat().st_size // 2),
    "altered": altered,
    "missing": os.unlink,
}


@pytest.fixture
def recipe(gpt2, prompts, reward):
    return make_recipe(gpt2, "dpo", prompts, reward, steps=2)


def reopened(store, **options):
    return Store(store.root, "test", "cpu", **options)


def contents(root):
    files = (file for file in root.rglob("*") if file.is_file() and file.parent.name != "busy")
    return {file: file.read_bytes() for file in files}


@pytest.mark.parametrize("damage", DAMAGE)
def test_each_file_of_a_cache_is_mended(store, recipe, prompts, reward, capsys, damage):
    behaviour = Behaviour(Variant(recipe.base, (Edit(recipe, "top", 1),)), Trial(prompts, 2, 0), reward, 0, 4)
    stages = closure([Spectra(recipe), behaviour])

    def results():
        again = reopened(store)
        return [entries.hash_files(again.path(stage)) for stage in stages]

    clean = results()
    files = [file for file in contents(store.root) if file.suffix not in (".busy", ".spare")]
    for file in files:
        DAMAGE[damage](file)
        assert results() == clean, file
        assert file.exists()
        said = capsys.readouterr().err
        assert ("is built again" in said or "is restored" in said) == (file.parent.name != "hashes"), file
    print(f"{len(files)} files")
    assert len(files) > 25


def test_a_lock_that_points_at_another_entry_is_not_believed(store, recipe):
    ours, other = Spectra(recipe), Spectra(replace(recipe, seed=1))
    truth = store.read(ours).frobenius.tolist()
    store.path(other)
    with store.lock.edit() as lock:
        lock.pins[store.intent(ours)] = store.pin(other)
    assert reopened(store).read(ours).frobenius.tolist() == truth


def test_a_lost_lock_costs_no_training(store, recipe, capsys):
    before = store.path(recipe).joinpath("model.safetensors").stat().st_mtime_ns
    for file in store.root.glob("studies/*"):
        file.write_text("{")
    assert reopened(store).path(recipe).joinpath("model.safetensors").stat().st_mtime_ns == before
    assert "is begun again" in capsys.readouterr().err


def test_a_later_versions_lock_is_left_alone(store):
    with store.lock.edit() as lock:
        vars(lock)["format"] = 2
    before = contents(store.root)
    with pytest.raises(InputError, match="later deltaproof"):
        reopened(store)
    assert contents(store.root) == before


def test_a_file_browsers_litter_is_no_damage(store, recipe, capsys):
    store.path(recipe).joinpath(".DS_Store").touch()
    assert reopened(store).path(recipe).joinpath(".DS_Store").exists()


def test_a_damaged_export_is_an_error_and_not_a_claim_left_out(store, recipe, tmp_path):
    store.path(Spectra(recipe))
    copy_study(store.root, tmp_path / "export", "test")
    altered(next(tmp_path.glob("export/spectra/*/arrays.safetensors")))
    with pytest.raises(InputError, match="damaged"):
        Store(tmp_path / "export", "test", recorded=True).read(Spectra(recipe))
    altered(lock_path(tmp_path / "export", "test"))
    with pytest.raises(InputError, match="damaged"):
        Store(tmp_path / "export", "test", recorded=True)


def test_exporting_again_mends_an_export(store, recipe, tmp_path):
    expected, export = store.read(Spectra(recipe)), tmp_path / "export"
    copy_study(store.root, export, "test")
    for file in (next(export.glob("spectra/*/arrays.safetensors")), lock_path(export, "test")):
        altered(file)
    damaged = lock_path(export, "test").read_bytes()
    copy_study(store.root, export, "test")
    found = Store(export, "test", recorded=True).read(Spectra(recipe))
    assert (found.effective_rank == expected.effective_rank).all()
    assert lock_path(export, "test").with_suffix(".damaged").read_bytes() == damaged


@pytest.mark.parametrize("room", [0, 1000, 100_000])
def test_a_full_disk_is_one_sentence_and_damages_nothing(store, recipe, room, capsys):
    store.path(recipe)
    before, other = contents(store.root), replace(recipe, seed=1)
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write to the cache \(File too large\).*DELTAPROOF_CACHE"):
            reopened(store).path(other)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert contents(store.root) == before
    assert reopened(store).path(other).exists()


def test_a_dead_processs_lock_holds_nobody_up(store, recipe):
    code = "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    words = [sys.executable, "-c", code, store.root / "busy" / store.intent(recipe)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(TimeoutError):
            store.path(recipe, wait=False)
        holder.kill()
    assert store.path(recipe, wait=False).exists()


@pytest.mark.parametrize("engine", ["fast", "trl"])
@pytest.mark.parametrize("steps", [1, 4])
def test_a_run_that_diverges_is_an_error_once_and_is_never_cached(store, recipe, engine, steps, monkeypatch):
    wild = replace(recipe, learning_rate=1e30 if steps > 1 else 1e39, engine=engine, steps=steps)
    with pytest.raises(FloatingPointError, match="diverged"):
        store.path(wild)
    monkeypatch.setattr(type(wild), "build", pytest.fail)
    with pytest.raises(FloatingPointError, match="diverged"):
        store.path(Spectra(wild))
    assert not list(store.root.glob("recipe/*"))


@pytest.mark.parametrize("engine", ["fast", "trl"])
def test_a_gradient_whose_norm_overflows_is_dropped_and_the_run_goes_on(store, recipe, engine):
    """On GPT-2 with dropout, RLOO's norms reach 1e16 in 200 steps, and their squares overflow past 2e19."""
    steep = replace(recipe, beta=1e26, engine=engine, steps=1)
    assert store.read(Training(steep)).dropped == 1
    assert all(torch.equal(tuned.values, base) for tuned, base in weight_pairs(steep, store))


@pytest.mark.parametrize("engine", ["fast", "trl"])
def test_rloo_outlasts_a_ratio_that_overflows(store, gpt2, prompts, reward, tmp_path, engine):
    """A sharp model's two passes with dropout differ by hundreds of nats, as GPT-2's do once in a long run."""
    folder = shutil.copytree(gpt2.name, tmp_path / "sharp")
    network = load_network(folder)
    network.transformer.ln_f.weight.data *= 1e4
    network.save_pretrained(folder)
    run = make_recipe(Model(str(folder)), "rloo", prompts, reward, steps=1, engine=engine, dropout=True)
    assert store.read(Training(run)).dropped == 1
    assert all(torch.equal(tuned.values, base) for tuned, base in weight_pairs(run, store))
    with pytest.raises(FloatingPointError, match="diverged"):
        store.path(replace(run, base=gpt2, learning_rate=1e39))


@pytest.mark.parametrize(("method", "engine"), [("dpo", "fast"), ("grpo", "fast"), ("grpo", "trl")])
def test_a_reward_that_is_not_a_number_is_an_error(store, gpt2, prompts, reward, tmp_path, method, engine):
    folder = shutil.copytree(reward.model.name, tmp_path / "broken")
    network = load_network(folder, AutoModelForSequenceClassification)
    network.classifier.bias.data[0] = torch.nan
    network.save_pretrained(folder)
    with pytest.raises(FloatingPointError, match="not a number"):
        store.path(make_recipe(gpt2, method, prompts, Reward(Model(str(folder)), "POSITIVE"), steps=1, engine=engine))
    assert not [*store.root.glob("recipe/*"), *store.root.glob("pairs/*")]


def test_a_model_that_is_edited_during_a_study_is_not_cached_under_its_old_key(store, recipe, tmp_path):
    folder = shutil.copytree(recipe.base.name, tmp_path / "copy")
    run = replace(recipe, base=Model(str(folder)))
    store.intent(run)
    folder.joinpath("model.safetensors").touch()
    store.path(run.data)
    altered(folder / "model.safetensors")
    with pytest.raises(InputError, match="copy changed while"):
        store.path(run)
    assert not list(store.root.glob("recipe/*"))


def raise_cuda():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("exhaust", [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: [0] * 2**59, raise_cuda])
def test_running_out_of_memory_names_the_setting(store, recipe, monkeypatch, exhaust):
    monkeypatch.setattr(loop, "backpropagate", lambda *_: exhaust())
    with pytest.raises(InputError, match=r"lower the micro-batch from 16 \(--micro-batch .* --set micro_batch="):
        store.path(recipe)


def test_prune_lists_first_and_removes_only_its_own(store, recipe, tmp_path, capsys):
    ours, annotated = store.path(recipe), store.path(replace(recipe, seed=1))
    annotated.joinpath("notes.txt").write_text("mine")
    outside = shutil.copytree(ours, tmp_path / "outside" / ours.name)
    store.root.joinpath("recipe", "f" * 24).symlink_to(outside)
    store.root.joinpath("given").symlink_to(outside.parent)
    shutil.copytree(ours, store.root / "recipe" / "my-copy")
    leftover = store.root / "recipe" / f".{'a' * 24}.partial"
    leftover.mkdir()
    leftover.joinpath("link").symlink_to(outside)
    store.path(Spectra(recipe))
    before = contents(tmp_path)
    assert main(["cache", "prune"]) == 0
    assert (recipe.label in capsys.readouterr().out, contents(tmp_path)) == (True, before)
    assert main(["cache", "prune", "--yes"]) == 0
    assert contents(tmp_path) == {file: data for file, data in before.items() if file.parent != ours}
    assert not leftover.exists()


def test_prune_waits_for_whoever_uses_the_cache(store, recipe, capsys):
    folder = store.path(recipe)
    code = "import sys; from deltaproof.cache.users import Path, join; join(Path(sys.argv[1])); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", code, store.root], stdin=-1, stdout=-1) as user:
        user.stdout.readline()
        assert (main(["cache", "prune", "--yes"]), folder.exists()) == (4, True)
        user.kill()
    assert (main(["cache", "prune", "--yes"]), folder.exists()) == (0, False)
