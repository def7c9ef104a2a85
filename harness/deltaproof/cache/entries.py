"""The cache's folders: each is built under a temporary name, sealed with its files' hashes, and renamed."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import BaseModel, ValidationError

from deltaproof.errors import require

MANIFEST = "manifest.json"


class Manifest(BaseModel):
    format: int = 1
    spec: dict[str, Any]
    files: dict[str, str]
    seconds: float
    device: str
    versions: dict[str, str]


def default_root() -> Path:
    return Path(os.environ.get("DELTAPROOF_CACHE") or platformdirs.user_cache_dir("deltaproof")).expanduser()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / MANIFEST)
    return {path.relative_to(folder).as_posix(): hash_file(path) for path in files}


def read_manifest(folder: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json(folder.joinpath(MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def intact(folder: Path) -> bool:
    manifest = read_manifest(folder)
    return manifest is not None and manifest.files == hash_files(folder)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `folder` only if the block ends well. `folder` must be absent or empty."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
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
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
