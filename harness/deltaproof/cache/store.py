"""The store: finds a stage's result, or builds it once however many processes ask."""

import re
import shutil
import traceback
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from deltaproof import progress
from deltaproof.cache import entries, saves, users
from deltaproof.cache.entries import MANIFEST, Manifest
from deltaproof.cache.lock import LockFile, Pin
from deltaproof.cache.resolver import Resolver
from deltaproof.cache.saves import Saves
from deltaproof.cache.stage import Recorded, Stage, closure, describe, digest
from deltaproof.errors import InputError, NotCoveredError, require
from deltaproof.inputs import Input, Weights
lazy from deltaproof.hardware import detect

LIBRARIES = ("deltaproof", "torch", "transformers", "trl", "sae-lens")


def lock_path(root: Path, study: str) -> Path:
    return root / "studies" / f"{study}.lock.json"


def one_off(purpose: str, device: str = "auto") -> Store:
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
        super().__init__(root, LockFile(lock_path(root, study), "recording" if recorded else "cache"), recorded)
        self.study, self.device = study, device
        self._intents: dict[Stage, str] = {}
        self._records: dict[Path, Any] = {}
        self._checked: dict[tuple[str, Path], Manifest] = {}
        self._saves: dict[Stage, Saves] = {}
        self._failed: dict[Stage, Exception] = {}

    def describe(self, stage: Stage) -> dict[str, Any]:
        spec = describe(stage, lambda part: self.identity(part) if isinstance(part, Input) else self.intent(part))
        return {"stage": type(stage).__name__, "version": stage.version} | spec

    def intent(self, stage: Stage) -> str:
        if stage not in self._intents:
            self._intents[stage] = digest(self.describe(stage))
        return self._intents[stage]

    def pin(self, stage: Stage) -> Pin | None:
        return self.lock.now.pins.get(self.intent(stage))

    def built_under(self, stage: Stage) -> dict[str, str]:
        """The conditions of a stage that has been built."""
        return self.lock.now.pins[self.intent(stage)].conditions

    def has(self, stage: Stage) -> bool:
        pin = self.pin(stage)
        return pin is not None and self.root.joinpath(pin.entry, MANIFEST).exists()

    def path(self, stage: Stage, wait: bool = True) -> Path:
        """The folder of a stage's result. Unless `wait`, raises Timeout where another process is at work."""
        if not (stage.portable or self.recorded):
            users.join(self.root)
        return self._find(stage) or self._build(stage, wait)

    def folder(self, model: Weights) -> Path:
        return self.path(model) if isinstance(model, Stage) else self.download(model.origin)

    def saves(self, stage: Stage) -> Saves:
        """For a stage that is being built."""
        return self._saves[stage]

    def missing(self, stages: Iterable[Stage]) -> list[Stage]:
        """What must be built for these, each after its needs."""
        return [stage for stage in closure(stages, stop=self.has) if not self.has(stage)]

    def read[R](self, stage: Recorded[R]) -> R:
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
            if self.recorded:
                raise NotCoveredError(f"{stale[0].label} rests on an earlier build than the rest of the recording")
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
        manifest = pin and self._whole(stage, self.root / pin.entry)
        return self.root / pin.entry if pin and manifest and digest(manifest.files) == pin.content else None

    def _whole(self, stage: Stage, folder: Path) -> Manifest | None:
        """The folder's manifest, if it is intact and is this stage's."""
        key = self.intent(stage), folder
        if key not in self._checked and (manifest := entries.intact(folder)) and digest(manifest.spec) == key[0]:
            self._checked[key] = manifest
        return self._checked.get(key)

    def _build(self, stage: Stage, wait: bool, again: bool = False) -> Path:
        if self.recorded:
            require(not self.pin(stage), f"The recording's entry for {stage.label} is damaged; export it again.")
            raise NotCoveredError(f"the recording does not include {stage.label}")
        if stage in self._failed:  # every claim that needs a run which diverged would otherwise train it again
            raise self._failed[stage]
        users.join(self.root)
        for need in stage.needs():
            self.path(need, wait)
        with entries.writing(self.root), FileLock(self.root / "busy" / self.intent(stage), timeout=-1 if wait else 0):
            self.lock.reload()
            if not again and (found := self._find(stage)):
                return found
            conditions = stage.conditions(self)
            needs = {self.intent(need): self.lock.now.pins[self.intent(need)].content for need in stage.needs()}
            entry = f"{type(stage).__name__.lower()}/{digest([self.intent(stage), conditions, needs])}"
            try:
                manifest = self._whole(stage, self.root / entry) or self._fill(stage, self.root / entry, again)
            except Exception as error:
                self._failed[stage] = _explained(error, stage)
                raise self._failed[stage] from None
            pin = Pin(
                label=stage.label,
                entry=entry,
                content=digest(manifest.files),
                portable=stage.portable,
                conditions=conditions,
                needs=needs,
                **manifest.model_dump(include={"seconds", "device", "versions"}),
            )
            with self.lock.edit() as lock:
                lock.add(self.intent(stage), pin)
        return self.root / entry

    def _fill(self, stage: Stage, folder: Path, again: bool) -> Manifest:
        if folder.exists() or (self.pin(stage) and not again):
            state = "damaged" if folder.exists() else "missing"
            progress.say(f"The cache entry for {stage.label} is {state}, and is built again.")
            shutil.rmtree(folder, ignore_errors=True)
        facts = {"spec": self.describe(stage), "device": detect(self.device).name, "versions": _versions()}
        with entries.staged(folder) as partial:
            self._saves[stage] = Saves(self.root / saves.FOLDER / folder.name)
            stage.build(self, partial)
            self.check_untouched()
            manifest = entries.seal(partial, seconds=self._saves[stage].seconds, **facts)
        self._saves.pop(stage).clear()
        self._checked[self.intent(stage), folder] = manifest
        return manifest


def _explained(error: Exception, stage: Stage) -> Exception:
    """The error to keep. Its frames are emptied, or they would hold a model for as long as it is kept."""
    traceback.clear_frames(error.__traceback__)
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
        return InputError(f"Memory ran out while making {stage.label}; {stage.memory_advice}.")
    return error


@cache
def _versions() -> dict[str, str]:
    return {library: version(library) for library in LIBRARIES}
