"""A study's lock file: everything that had to be resolved, so that keys need no network, models or torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from deltaproof import progress
from deltaproof.cache.entries import write_atomically, writing
from deltaproof.cache.stage import digest
from deltaproof.errors import require


class Pin(BaseModel):
    """The one result that a spec stands for in this study."""

    label: str
    entry: str = Field(pattern=r"^\w+/[0-9a-f]+$")
    """Its folder in the cache: the kind of stage, then the key."""
    content: str
    portable: bool
    conditions: dict[str, str]
    needs: dict[str, str]
    """The content hash of each stage that it was built from."""
    seconds: float
    device: str
    versions: dict[str, str]
    replaces: list[str] = []
    """The results that the spec stood for before it was built again. This one takes their place in a copy too."""

    @property
    def result(self) -> str:
        return digest([self.entry, self.content])


class Lock(BaseModel):
    format: Literal[1] = 1
    seal: str = ""
    """A hash of the rest of the file's text."""
    settings: dict[str, Any] = {}
    """The options of the study's latest run, with which a recording is judged again."""
    revisions: dict[str, str] = {}
    """The commit of each hub name."""
    files: dict[str, str] = {}
    """The content hash that each local input had when it was last used."""
    pins: dict[str, Pin] = {}

    def add(self, intent: str, pin: Pin) -> None:
        if earlier := self.pins.get(intent):
            pin.replaces = sorted({*earlier.replaces, earlier.result} - {pin.result})
        self.pins[intent] = pin


class LockFile:
    """It may be all that ties measurements to their specs, so a cache keeps a spare copy. An export has none."""

    def __init__(self, path: Path, use: Literal["cache", "exporting", "recording"] = "cache") -> None:
        """A recording is only read, so damage to it is an error. The others are mended."""
        self.path, self.use, self.now = path, use, Lock()
        self.spare = path.with_suffix(".spare") if use == "cache" else None
        self._seen: tuple[int, ...] = ()
        self._busy = FileLock(path.with_suffix(".busy"))
        self.reload()

    def reload(self) -> None:
        """Pick up what other processes have written."""
        stamp = self._stamp()
        if stamp and self._seen == stamp:
            return
        if found := _read(self.path):
            self.now, self._seen = found, stamp
        elif stamp or (self.spare and self.spare.exists()):
            self._mend()

    def _stamp(self) -> tuple[int, ...]:
        stat = self.path.stat() if self.path.exists() else None
        return (stat.st_ino, stat.st_mtime_ns, stat.st_size) if stat else ()

    def _mend(self) -> None:
        require(self.use != "recording", f"The lock file {self.path} is damaged; export the study again.")
        with writing(self.path), self._busy:
            if not (found := _read(self.path)):  # or else another process was first
                found = _read(self.spare) if self.spare else None
                remedy = "is restored from its copy" if found else "is begun again; intact entries will be found anew"
                progress.say(f"The lock file {self.path.name} is damaged or missing, and {remedy}.")
                if self.path.exists():
                    self.path.replace(self.path.with_suffix(".damaged"))
            self.now = found or self.now
            self._write()

    @classmethod
    def refresh(cls, path: Path) -> None:
        """Forget the hub revisions. Pins stay, and serve again for every input that turns out to be unchanged."""
        with cls(path).edit() as lock:
            lock.revisions.clear()

    @contextmanager
    def edit(self) -> Iterator[Lock]:
        with writing(self.path), self._busy:
            self.reload()
            yield self.now
            self._write()

    def _write(self) -> None:
        self.now.seal = ""
        text = self.now.model_dump_json(indent=1)
        sealed = text.replace('"seal": ""', f'"seal": "{digest(text)}"', 1)
        for path in filter(None, [self.path, self.spare]):
            write_atomically(path, sealed)
        self._seen = self._stamp()


def _read(path: Path) -> Lock | None:
    try:
        text = path.read_text(encoding="utf-8")
    except FileNotFoundError, UnicodeDecodeError:
        return None
    seal = re.search(r'"seal": "(\w+)"', text)
    if seal and seal[1] != digest(text.replace(seal[1], "", 1)):
        return None
    try:
        return Lock.model_validate_json(text)
    except ValidationError:
        require(not seal, f"The lock file {path} is from a later deltaproof; upgrade this one.")
        return None
