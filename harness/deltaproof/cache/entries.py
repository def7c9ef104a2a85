"""The cache's folders: each is built under a temporary name, sealed with its files' hashes, and renamed."""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import platformdirs
from pydantic import BaseModel, ValidationError

from deltaproof.errors import InputError, require

MANIFEST = "manifest.json"
UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


class Manifest(BaseModel):
    format: int = 1
    spec: dict[str, Any] = {}
    files: dict[str, str]
    seconds: float = 0
    device: str = ""
    versions: dict[str, str] = {}


def default_root() -> Path:
    return Path(os.environ.get("DELTAPROOF_CACHE") or platformdirs.user_cache_dir("deltaproof")).expanduser()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    """Hidden files are left out: a file browser that leaves one behind has damaged nothing."""
    files = (path for path in sorted(folder.rglob("[!.]*")) if path.is_file() and path != folder / MANIFEST)
    return {path.relative_to(folder).as_posix(): hash_file(path) for path in files}


def seal(folder: Path, **facts: Any) -> Manifest:
    manifest = Manifest(files=hash_files(folder), **facts)
    folder.joinpath(MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    return manifest


def read_manifest(folder: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json(folder.joinpath(MANIFEST).read_bytes())
    except FileNotFoundError, ValidationError:
        return None


def intact(folder: Path) -> Manifest | None:
    """The folder's manifest, if its files are as they were sealed."""
    manifest = read_manifest(folder)
    return manifest if manifest and manifest.files == hash_files(folder) else None


@contextmanager
def writing(place: Path) -> Iterator[None]:
    """Turn a full or read-only disk into one sentence. Libraries written in Rust give its number only as text."""
    try:
        yield
    except Exception as error:
        quoted = re.search(r"\(os error (\d+)\)", str(error))
        code = int(quoted[1]) if quoted else getattr(error, "errno", None)
        if isinstance(error, InputError) or code not in UNWRITABLE:
            raise
        in_cache = place.resolve().is_relative_to(default_root().resolve())
        where, other = ("the cache", "point DELTAPROOF_CACHE elsewhere") if in_cache else (place, "name another place")
        raise InputError(f"Cannot write to {where} ({os.strerror(code)}); mend that, or {other}.") from error


def try_writing(folder: Path) -> None:
    """Fail now, and not after hours of work."""
    folder.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=folder).close()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` only if the block ends well. `folder` must be absent or empty."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with writing(folder):
            partial.mkdir(parents=True)
            yield partial
            partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """`staged`, for a folder that the user names. One that holds anything is refused."""
    folder = folder.resolve()
    free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(free, f"{folder} exists already; pass a new folder to -o.")
    with staged(folder) as partial:
        yield partial


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
