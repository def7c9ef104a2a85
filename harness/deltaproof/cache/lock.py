"""A study's lock file: everything that had to be resolved, so that keys need no network, models or torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from deltaproof.cache.entries import write_atomically
from deltaproof.errors import InputError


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


class Lock(BaseModel):
    format: Literal[1] = 1
    settings: dict[str, Any] = {}
    """The options of the study's latest run, with which a recording is judged again."""
    revisions: dict[str, str] = {}
    """The commit of each hub name."""
    files: dict[str, str] = {}
    """The content hash that each local input had when it was last used."""
    pins: dict[str, Pin] = {}


class LockFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.now = Lock()
        self._seen: tuple[int, ...] = ()
        self.reload()

    def reload(self) -> None:
        """Pick up what other processes have written."""
        if not self.path.exists():
            return
        stat = self.path.stat()
        if self._seen != (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)):
            try:
                self.now = Lock.model_validate_json(self.path.read_bytes())
            except ValidationError:
                raise InputError(
                    f"The lock file {self.path} is damaged or from a later deltaproof; --refresh-lock writes a new one."
                ) from None
            self._seen = stamp

    @classmethod
    def refresh(cls, path: Path) -> None:
        """Forget the hub revisions. Pins stay, and serve again for every input that turns out to be unchanged."""
        try:
            with cls(path).edit() as lock:
                lock.revisions.clear()
        except InputError:
            path.replace(path.with_suffix(".damaged"))

    @contextmanager
    def edit(self) -> Iterator[Lock]:
        with FileLock(self.path.with_suffix(".busy")):
            self.reload()
            yield self.now
            write_atomically(self.path, self.now.model_dump_json(indent=1))
