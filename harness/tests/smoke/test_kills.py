"""A study that is killed at any moment goes on to the numbers of one that never was. `--kills 50` tries more."""

import os
import random
import shutil
import signal
import threading
import time

import pytest

import forked
from deltaproof.lm.loading import load_network
from outputs import report_in


def pytest_generate_tests(metafunc):
    if "point" in metafunc.fixturenames:
        metafunc.parametrize("point", range(metafunc.config.getoption("kills")))


class Study:
    """One family of the smoke profile, on one thread, saving its runs' state at every step."""

    def __init__(self, folder, *options):
        self.folder, self.log = folder, folder / "log"
        words = ["verify", "--profile", "smoke", "-k", "rank1", "--device", "cpu", "--report-dir", folder, *options]
        self.process = forked.start(words, self.log, DELTAPROOF_CACHE=folder / "cache", DELTAPROOF_SAVE_SECONDS=0)

    def count(self, pattern):
        return len(list(self.folder.glob(f"cache/{pattern}")))

    def wait_for(self, pattern, count):
        while self.count(pattern) < count:
            assert self.process.is_alive(), self.log.read_text()
            time.sleep(0.02)

    def end(self, status=0, by=None):
        if by:
            os.killpg(self.process.pid, by)
        self.process.join(timeout=600)
        self.process.kill()  # one that hangs is a failure, and must not outlive the tests
        assert self.process.exitcode == status, self.log.read_text()
        return self

    def report(self):
        return report_in(self.folder)

    def numbers(self):
        its = self.report()
        return its.claims, its.series, its.examples, [run.model_dump(exclude={"seconds"}) for run in its.runs]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("clean")).end()


def test_a_killed_study_ends_as_a_clean_one(clean, tmp_path, point):
    """Half of the points are under two workers. Half are in training, which is little of the time but alone resumes."""
    chance, study = random.Random(point), Study(tmp_path, *["-n", "2"] * (point % 2))
    if point % 4 in (0, 3):
        study.wait_for("recipe/*", chance.randint(1, 4))
        time.sleep(chance.uniform(0, 0.5))
    else:
        study.wait_for("*/*", chance.randint(1, clean.count("*/*") - 20))
        time.sleep(chance.uniform(0, 0.1))
    study.end(-signal.SIGKILL, by=signal.SIGKILL)
    again = Study(tmp_path).end()
    assert again.numbers() == clean.numbers()
    assert "damaged" not in again.log.read_text()
    print(f"runs resumed: {again.log.read_text().count('goes on from')}")


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_ctrl_c_leaves_a_partial_report(clean, tmp_path, workers):
    """The first claims are cached, and the interruption comes while a later one trains."""
    shutil.copytree(clean.folder / "cache", tmp_path / "cache")
    study = Study(tmp_path, "-k", "rank1 or budget", *workers)
    study.wait_for("recipe/*", 7)
    report = study.end(2, by=signal.SIGINT).report()
    assert (report.interrupted, report.errors) == (True, [])
    assert report.family("rank1")


def test_loading_a_model_starts_no_thread_that_ctrl_c_could_strand(store, gpt2, monkeypatch):
    folder, started, start = store.folder(gpt2), [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda its: (started.append(its), start(its)))
    load_network(folder)
    assert [its.name for its in started if not its.daemon] == []
