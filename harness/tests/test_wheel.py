"""The built wheel, used from outside the checkout."""

import json
import shutil
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from deltaproof.lm.loading import load_network
from fixtures.profiles import EMBEDDED_EVAL, EMBEDDED_TRAIN
from outputs import ROOT
from planted import plant


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(folder)
    return folder


@pytest.fixture
def outside(shell, site, tmp_path):
    return lambda *words: shell(*words, cache=tmp_path / "cache", cwd=tmp_path, PYTHONPATH=site)


def test_the_wheel_has_one_importable_name(site):
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["deltaproof"]


def test_verify_needs_no_checkout(outside, site, tmp_path):
    claim = site / "deltaproof/suite/claims/test_spectrum.py"
    claim.write_text(claim.read_text().replace("largest in the middle", "from the wheel"))
    result = outside("deltaproof", "verify", "--profile", "smoke", "-k", "norm_peaks")
    assert result.returncode == 0, result.stdout
    assert "from the wheel" in tmp_path.joinpath("reports/latest/smoke/report.html").read_text()


def test_the_example_of_a_strangers_claims(outside, models, tmp_path):
    shutil.copy(ROOT / "examples" / "test_my_claim.py", tmp_path)
    shutil.copytree(models / "tiny-gpt2", tmp_path / "model")
    shutil.copytree(models / "tiny-sentiment", tmp_path / "classifier")
    for texts in (EMBEDDED_TRAIN, EMBEDDED_EVAL):
        shutil.copy(texts.name, tmp_path)
    for seed in (1, 2, 3):
        plant(load_network(tmp_path / "model"), [0.1] * 4, seed).save_pretrained(tmp_path / f"tuned-{seed}")
    result = outside("pytest")
    assert "2 passed" in result.stdout, result.stdout
    gain, rank = json.loads(tmp_path.joinpath("reports/latest/claims/report.json").read_text())["claims"]
    assert (gain["seeds"], rank["seeds"], rank["estimate"]) == (3, 3, pytest.approx(4, rel=1e-3))


def test_the_docs_show_the_example_as_it_is():
    assert ROOT.joinpath("examples/test_my_claim.py").read_text() in ROOT.joinpath("docs/own-claims.md").read_text()
