"""The spec of a checkpoint that was trained elsewhere."""

from dataclasses import dataclass
from pathlib import Path

from deltaproof.cache.stage import Workshop
from deltaproof.inputs import Model
from deltaproof.measure.specs import Checkpoint
lazy from deltaproof.weights.editing import write_given
lazy from deltaproof.weights.pairing import Pair


@dataclass(frozen=True)
class Given(Checkpoint):
    """Somebody's fine-tune or adapter, rewritten in its base's layout so that every measurement can load it."""

    tuned: Model

    @property
    def label(self) -> str:
        return self.tuned.label

    def build(self, shop: Workshop, out: Path) -> None:
        write_given(Pair(self.base.origin, self.tuned, shop), out)
