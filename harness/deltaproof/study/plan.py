"""What a set of claims still has to train and measure, and what that is expected to cost."""

import shutil
from collections.abc import Iterable
from typing import NamedTuple

from deltaproof import sources
from deltaproof.cache.entries import read_manifest, try_writing, writing
from deltaproof.cache.stage import Stage, closure
from deltaproof.cache.store import Store
from deltaproof.errors import require
from deltaproof.inputs import Model, Weights
from deltaproof.study.costs import Shape, cost, saved_state
from deltaproof.train.recipes import Recipe
lazy from deltaproof.hardware import detect, product_rate

EFFICIENCY = 0.72
"""The share of the matrix-product rate that whole stages reach."""
SECONDS_A_BLOCK_CALL = 5e-4
SECONDS_A_STAGE = 0.1


class Task(NamedTuple):
    stage: Stage
    seconds: float
    disk: float
    changed: str
    """Why an earlier result of the same name will not do."""


class Plan(NamedTuple):
    tasks: list[Task]
    cached: list[Stage]
    scratch: float = 0
    """Disk for the largest run's saved state."""

    @property
    def stages(self) -> list[Stage]:
        return [task.stage for task in self.tasks]

    def summary(self) -> str:
        if not self.tasks:
            return f"All {len(self.cached)} measurements are cached; nothing needs training."
        runs = sum(isinstance(stage, Recipe) for stage in self.stages)
        seconds, disk = sum(task.seconds for task in self.tasks), sum(task.disk for task in self.tasks)
        return (
            f"{runs} runs to train and {len(self.tasks) - runs} other stages to build ({len(self.cached)} cached): "
            f"expect about {duration(seconds)}, after downloads, and {disk / 1e9:.1f} GB of disk."
        )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def make_plan(stages: Iterable[Stage], store: Store) -> Plan:
    """Imports torch only if something is missing, to time this machine."""
    found = closure(stages, stop=store.has)
    cached, missing = [its for its in found if store.has(its)], [its for its in found if not store.has(its)]
    wanted = {store.intent(stage) for stage in found}
    shapes: dict[Model, Shape] = {}

    def shape(model: Weights) -> Shape:
        if (origin := model.origin) not in shapes:
            shapes[origin] = Shape.read(sources.config_file(origin, store.identity(origin)))
        return shapes[origin]

    def task(stage: Stage) -> Task:
        hardware, (flops, exact, calls, disk) = detect(store.device), cost(stage, shape)
        products = flops / product_rate(hardware) + exact / product_rate(hardware.exact())
        seconds = products / EFFICIENCY + calls * SECONDS_A_BLOCK_CALL + SECONDS_A_STAGE
        return Task(stage, seconds, disk, _what_changed(stage, store, wanted))

    scratch = max((saved_state(stage, shape) for stage in missing), default=0)
    return Plan([task(stage) for stage in missing], cached, scratch)


def check_disk(plan: Plan, store: Store) -> None:
    with writing(store.root):
        try_writing(store.root)
    needed, free = plan.scratch + sum(task.disk for task in plan.tasks), shutil.disk_usage(store.root).free
    require(
        needed < free,
        f"The study needs {needed / 1e9:.1f} GB and the cache's disk has {free / 1e9:.1f} GB free; "
        "point DELTAPROOF_CACHE at a larger one, or select fewer claims with -k.",
    )


def _what_changed(stage: Stage, store: Store, wanted: set[str]) -> str:
    if store.pin(stage):
        return "its files are no longer in the cache"
    label, now, changes = stage.label, store.describe(stage), []
    for intent, pin in store.lock.now.pins.items():
        if pin.label == label and intent not in wanted and (old := read_manifest(store.root / pin.entry)):
            changes.append([name for name in now | old.spec if now.get(name) != old.spec.get(name)])
    nearest: list[str] = min(changes, key=len, default=[])
    return f"changed: {', '.join(nearest)}" if nearest else ""
