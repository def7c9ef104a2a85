"""The store: finds a stage's result, or builds it once however many processes ask."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from deltaproof import progress
from deltaproof.cache import entries
from deltaproof.cache.entries import MANIFEST, Manifest
from deltaproof.cache.lock import LockFile, Pin
from deltaproof.cache.resolver import Resolver
from deltaproof.cache.stage import Recorded, Stage, describe, digest
from deltaproof.errors import NotCoveredError
from deltaproof.inputs import Input

R = TypeVar("R")

LIBRARIES = ("deltaproof", "torch", "transformers", "trl", "sae-lens")


def lock_path(root: Path, study: str) -> Path:
    return root / "studies" / f"{study}.lock.json"


def one_off(purpose: str, device: str = "auto") -> "Store":
    """A store for a single command. It is no study, so a hub name means what it means today."""
    LockFile.refresh(lock_path(entries.default_root(), purpose))
    return Store(entries.default_root(), purpose, device)


class Store(Resolver):
    """One study's view of the cache.

    A stage's *intent* hashes its spec and resolved inputs, and can be computed anywhere. Its *key* adds what only
    the building machine knows: the arithmetic, TRL's version, and the content of the stages it reads. The lock
    file pins each intent to one key, which is how a measurement is found without its checkpoint.
    """

    def __init__(self, root: Path, study: str, device: str = "auto", recorded: bool = False) -> None:
        super().__init__(root, LockFile(lock_path(root, study)), recorded)
        self.study, self.device = study, device
        self._intents: dict[Stage, str] = {}
        self._records: dict[Path, Any] = {}
        self._checked: set[Path] = set()

    def describe(self, stage: Stage) -> dict[str, Any]:
        spec = describe(stage, lambda part: self.identity(part) if isinstance(part, Input) else self.intent(part))
        return {"stage": type(stage).__name__, "version": stage.version} | spec

    def intent(self, stage: Stage) -> str:
        if stage not in self._intents:
            self._intents[stage] = digest(self.describe(stage))
        return self._intents[stage]

    def pin(self, stage: Stage) -> Pin | None:
        return self.lock.now.pins.get(self.intent(stage))

    def has(self, stage: Stage) -> bool:
        pin = self.pin(stage)
        return pin is not None and self.root.joinpath(pin.entry, MANIFEST).exists()

    def path(self, stage: Stage, wait: bool = True) -> Path:
        """The folder of a stage's result. Unless `wait`, raises Timeout where another process is at work."""
        return self._find(stage) or self._build(stage, wait)

    def read(self, stage: Recorded[R]) -> R:
        folder = self.path(stage)
        if not stage.portable:
            return stage.load(folder)
        if folder not in self._records:
            self._records[folder] = stage.load(folder)
        return self._records[folder]

    def gather(self, stages: Iterable[Stage]) -> None:
        """Build the stages of one comparison, and see that they rest on the same checkpoints and the same SAEs."""
        stages = list(dict.fromkeys(stages))
        for stage in stages:
            with suppress(Timeout):
                self.path(stage, wait=False)
        for stage in stages:
            self.path(stage)
        while stale := self._stale(stages):
            for stage in stale:
                self._build(stage, wait=True, again=True)

    def _stale(self, stages: list[Stage]) -> list[Stage]:
        """The stages built from an earlier version of something that another of them reads too."""
        pins = self.lock.now.pins
        used = [(stage, *need) for stage in stages for need in pins[self.intent(stage)].needs.items()]
        versions = defaultdict(set)
        for _, intent, content in used:
            versions[intent].add(content)
        return [stage for stage, need, content in used if len(versions[need]) > 1 and content != pins[need].content]

    def _find(self, stage: Stage) -> Path | None:
        pin = self.pin(stage)
        return self.root / pin.entry if pin and self._intact(self.root / pin.entry) else None

    def _intact(self, folder: Path) -> bool:
        if folder not in self._checked and entries.intact(folder):
            self._checked.add(folder)
        return folder in self._checked

    def _build(self, stage: Stage, wait: bool, again: bool = False) -> Path:
        if self.recorded:
            raise NotCoveredError(f"the recording does not include {stage.label}")
        from deltaproof.lm.hardware import detect

        device = detect(self.device).name
        for need in stage.needs():
            self.path(need, wait)
        intent = self.intent(stage)
        with FileLock(self.root / "busy" / intent, timeout=-1 if wait else 0):
            self.lock.reload()
            if not again and (found := self._find(stage)):
                return found
            conditions = stage.conditions(self)
            needs = {self.intent(need): self.lock.now.pins[self.intent(need)].content for need in stage.needs()}
            entry = f"{type(stage).__name__.lower()}/{digest([intent, conditions, needs])}"
            manifest = self._fill(stage, self.root / entry, device)
            with self.lock.edit() as lock:
                lock.pins[intent] = Pin(
                    label=stage.label,
                    entry=entry,
                    content=digest(manifest.files),
                    portable=stage.portable,
                    conditions=conditions,
                    needs=needs,
                    **manifest.model_dump(include={"seconds", "device", "versions"}),
                )
        return self.root / entry

    def _fill(self, stage: Stage, folder: Path, device: str) -> Manifest:
        """Build an entry, unless another study has left the very same one."""
        if self._intact(folder) and (manifest := entries.read_manifest(folder)):
            return manifest
        if folder.exists():
            progress.say(f"The cache entry for {stage.label} is damaged, and is built again.")
            shutil.rmtree(folder)
        with entries.staged(folder) as partial:
            start = time.perf_counter()
            stage.build(self, partial)
            manifest = Manifest(
                spec=self.describe(stage),
                seconds=round(time.perf_counter() - start, 2),
                files=entries.hash_files(partial),
                device=device,
                versions=_versions(),
            )
            partial.joinpath(MANIFEST).write_text(manifest.model_dump_json())
        self._checked.add(folder)
        return manifest


@cache
def _versions() -> dict[str, str]:
    return {library: version(library) for library in LIBRARIES}
