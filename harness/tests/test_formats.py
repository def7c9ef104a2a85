"""What each stored format's first release wrote still opens whole.

`formats/1.tar.xz` holds a smoke study's inputs, cache, export and report, and a scan. It is never made again.
"""

import json
import shutil
from pathlib import Path

import pytest

from deltaproof.cache.export import copy_study
from deltaproof.cache.lock import LockFile
from deltaproof.cache.store import lock_path
from deltaproof.report.model import Report
from deltaproof.scanning.model import Scan
from outputs import report_in


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("formats") / "1.tar.xz", tmp_path)
    return tmp_path


def judged(folder):
    claims = report_in(folder).claims
    return [value for claim in claims for value in (claim.id, claim.verdict, claim.estimate, claim.low, claim.high)]


def options(old):
    return json.loads(old.joinpath("options.json").read_text())


@pytest.mark.parametrize("way", ["cache", "export", "import"])
def test_the_same_verdicts_with_nothing_built(old, shell, way):
    if way == "import":
        copy_study(old / "export", old / "import", "smoke", importing=True)
    words = ["--recorded", "export", *options(old)[-2:]] if way == "export" else options(old)
    result = shell("deltaproof", "verify", *words, "--report-dir", "now", cache=old / way, cwd=old)
    assert result.returncode == 0, result.stdout
    assert way == "export" or "nothing needs training" in result.stdout
    assert "built again" not in result.stdout
    assert judged(old / "now") == pytest.approx(judged(old / "report"))


def test_new_work_builds_on_its_checkpoints_pairs_and_saes(old, shell):
    before = LockFile(lock_path(old / "cache", "smoke")).now.pins
    words = [*options(old), "--set", "texts=9", "--set", "short_steps=2", "-k", "jaccard or alike_early"]
    result = shell("deltaproof", "verify", *words, cache=old / "cache", cwd=old)
    assert "0 not run" in result.stdout, result.stdout
    assert "built again" not in result.stdout
    after = LockFile(lock_path(old / "cache", "smoke")).now.pins
    assert {intent: after[intent] for intent in before} == before
    assert not {after[intent].entry.partition("/")[0] for intent in after.keys() - before} & {"pairs", "trainedsaes"}


def test_reports_and_scans_lose_nothing(old):
    for kind, file in ((Report, old / "report" / "report.json"), (Scan, old / "scan.json")):
        read = kind.model_validate_json(file.read_bytes())
        assert json.loads(read.model_dump_json(exclude_unset=True)) == json.loads(file.read_bytes())
