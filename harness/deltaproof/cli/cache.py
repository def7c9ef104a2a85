"""`deltaproof cache`: what the cache holds, and freeing its checkpoints."""

import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from deltaproof.cache.entries import MANIFEST, default_root


def declare(add_command: Callable[..., ArgumentParser]) -> None:
    parser = add_command("cache", help="show the cache's size, or prune its checkpoints")
    parser.add_argument("action", nargs="?", choices=["prune"], help="remove checkpoints and keep measurements")
    parser.add_argument("--yes", action="store_true", help="really remove them")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    root = default_root()
    kinds: dict[str, list[Path]] = {}
    for manifest in sorted(root.glob(f"*/[!.]*/{MANIFEST}")):
        kinds.setdefault(manifest.parents[1].name, []).append(manifest.parent)
    if not arguments.action:
        rows = [[kind, len(folders), _megabytes(folders)] for kind, folders in kinds.items()]
        print(root, tabulate(rows, ["stage", "entries", "MB"], floatfmt=".1f"), sep="\n\n")
        return 0
    checkpoints = kinds.get("recipe", []) + kinds.get("given", [])
    what = f"{len(checkpoints)} checkpoints ({_megabytes(checkpoints):,.0f} MB)"
    for folder in checkpoints if arguments.yes else ():
        shutil.rmtree(folder)
    print(f"Removed {what}." if arguments.yes else f"Would remove {what}; add --yes to do it.")
    print("Measurements stay. A claim that needs a new one trains its runs again.")
    return 0


def _megabytes(folders: list[Path]) -> float:
    return sum(file.stat().st_size for folder in folders for file in folder.rglob("*")) / 1e6
