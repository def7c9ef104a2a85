"""An export is a study's lock file and its small measurements, laid out as a cache of their own."""

import shutil
from pathlib import Path
from typing import Any

from deltaproof.cache import entries
from deltaproof.cache.lock import LockFile
from deltaproof.cache.store import lock_path
from deltaproof.errors import require


def studies(root: Path) -> list[str]:
    return sorted(path.name.removesuffix(".lock.json") for path in root.glob("studies/*.lock.json"))


def recorded_studies(folder: Path) -> dict[str, dict[str, Any]]:
    """Each study in an export, with the options that it was run with."""
    require(studies(folder), f"{folder} holds no export; pass a folder written by `deltaproof export` to --recorded.")
    return {study: LockFile(lock_path(folder, study), "recording").now.settings for study in studies(folder)}


def copy_study(source: Path, target: Path, study: str, importing: bool = False) -> int:
    """Export from a cache, or import into one. Returns how many measurements the study has there.

    What the target has pinned already stays, unless the source had that very result and built it again.
    """
    theirs = LockFile(lock_path(source, study), "recording" if importing else "cache").now
    for pin in (pin for pin in theirs.pins.values() if pin.portable):
        require(entries.intact(source / pin.entry), f"The entry for {pin.label} in {source} is missing or damaged.")
    with LockFile(lock_path(target, study), "cache" if importing else "exporting").edit() as ours:
        moved = [name for name, revision in theirs.revisions.items() if ours.revisions.get(name, revision) != revision]
        require(not moved, f"{target} holds this study at another revision of {', '.join(moved)}; use an empty folder.")
        for intent, pin in theirs.pins.items():
            if intent not in ours.pins or ours.pins[intent].result in pin.replaces:
                ours.pins[intent] = pin
            if pin.portable and ours.pins[intent].result == pin.result:
                _copy_entry(source / pin.entry, target / pin.entry)
        ours.revisions |= theirs.revisions
        ours.files |= theirs.files
        ours.settings = theirs.settings
    if not importing:
        lock_path(target, study).with_suffix(".busy").unlink(missing_ok=True)
    return sum(pin.portable for pin in ours.pins.values())


def _copy_entry(source: Path, target: Path) -> None:
    if not entries.intact(target) or entries.hash_files(target) != entries.hash_files(source):
        shutil.rmtree(target, ignore_errors=True)
        with entries.staged(target) as partial:
            shutil.copytree(source, partial, dirs_exist_ok=True)
