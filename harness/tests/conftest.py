"""The harness's tests run offline, on the smoke tier's tiny models, in a cache of their own."""

import os
import subprocess
import sys

# Tiny models gain nothing from threads, and under xdist these would fight over the cores.
os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

import pytest
import torch

from deltaproof.cache.store import Store
from deltaproof.hardware import Hardware
from deltaproof.inputs import Model, Prompts, Reward
from deltaproof.plugin.options import option
from fixtures import tiny
from fixtures.profiles import EMBEDDED_TRAIN
from outputs import ROOT


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="at how many points test_kills.py kills a study")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of tiny models."""
    folder = tmp_path_factory.mktemp("models")
    tiny.build(folder)
    tiny.build_solver(folder)
    return folder


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The processor, unless `--device cuda` is given."""
    return option(pytestconfig, "device") or "cpu"


@pytest.fixture
def store(tmp_path, device):
    return Store(tmp_path / "cache", "test", device)


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DELTAPROOF_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def gpt2(models):
    return Model(str(models / "tiny-gpt2"))


@pytest.fixture
def solver(models):
    return Model(str(models / tiny.SOLVER))


@pytest.fixture(params=["tiny-gpt2", "tiny-qwen3-small", "tiny-llama-small"])
def model(request, models):
    return Model(str(models / request.param))


@pytest.fixture
def reward(models):
    return Reward(Model(str(models / "tiny-sentiment"), "--reward"), "POSITIVE")


@pytest.fixture
def prompts():
    return Prompts(EMBEDDED_TRAIN)


@pytest.fixture
def exact(device):
    return Hardware(torch.device(device), torch.float32)


@pytest.fixture
def no_bf16(monkeypatch):
    """Makes this a machine without bf16."""
    from deltaproof.hardware import detect

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: False)
    detect.cache_clear()
    yield
    detect.cache_clear()


@pytest.fixture(scope="session")
def shell():
    """Runs `python -m MODULE ...` as a user would, with a given cache."""

    def run(*words, cache, cwd=ROOT, prefix=(), **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        environment = inherited | {"DELTAPROOF_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": "", "COLUMNS": "200"}
        return subprocess.run(
            [*prefix, sys.executable, "-m", *map(str, words)],
            cwd=cwd,
            env=environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    return run
