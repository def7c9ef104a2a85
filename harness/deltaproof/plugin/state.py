"""What one pytest process shares among its claims: the study's description and its store."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from deltaproof import progress
from deltaproof.cache.entries import default_root
from deltaproof.cache.store import Store
from deltaproof.plugin.options import option
from deltaproof.report.description import Description

DESCRIPTION = pytest.StashKey[Description]()
STORE = pytest.StashKey[Store]()
PLANNING = pytest.StashKey[bool]()
"""True while the claims are run without evidence, to learn what they need."""


def description(config: pytest.Config) -> Description:
    if DESCRIPTION not in config.stash:
        config.stash[DESCRIPTION] = config.hook.pytest_deltaproof_description(config=config) or Description()
    return config.stash[DESCRIPTION]


def device(config: pytest.Config) -> str:
    return option(config, "device") or description(config).device


def store(config: pytest.Config) -> Store:
    if STORE not in config.stash:
        recorded = option(config, "recorded")
        root = Path(recorded) if recorded else default_root()
        here = "cpu" if option(config, "slurm") else device(config)  # a login node has no card
        config.stash[STORE] = Store(root, description(config).profile, here, recorded=bool(recorded))
        _show_progress(config)
    return config.stash[STORE]


def _show_progress(config: pytest.Config) -> None:
    """Give progress bars their own handle on standard error, which pytest's capture leaves alone."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        progress.stream = stream = os.fdopen(os.dup(2), "w", errors="replace")
    config.add_cleanup(stream.close)
    config.add_cleanup(lambda: setattr(progress, "stream", None))
