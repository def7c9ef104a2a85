"""What a claim shows beside its verdict: its runs, their curves, some completions, and the SAEs' fit."""

from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from deltaproof.train.methods import METHODS


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Cell(Frozen):
    """What a group of runs has in common; they differ in their seed alone."""

    model: str
    task: str
    method: str
    steps: int
    dropout: bool
    control: str | None = None

    def __str__(self) -> str:
        name = str(METHODS.get(self.method, self.method.upper()))
        return name + (f" ({self.control.replace('_', ' ')})" if self.control else "")


class Run(Cell):
    seed: int
    attn_rank: float | None
    mlp_rank: float | None
    attn_top1: float | None
    mlp_top1: float | None
    attn_roy_vetterli_rank: float | None
    mlp_roy_vetterli_rank: float | None
    norm: float
    """The Frobenius norm of a block's delta, averaged over blocks."""
    reward: float
    gain: float
    gain_low: float
    gain_high: float
    kl: float
    """From the base model, in nats for a whole completion, with dropout off."""
    learned: bool
    shuffled: bool
    """Whether its signal was destroyed on purpose, so that it should learn nothing."""
    steps_taken: int
    steps_dropped: int = 0
    """Those whose gradient overflowed."""
    engine: str
    arithmetic: str
    optimizer_offloaded: bool
    device: str
    seconds: float

    @property
    def title(self) -> str:
        return f"{self} on {self.model} ({self.task}, {self.steps} steps, seed {self.seed})"

    def flags(self) -> Iterator[str]:
        """What a reader should know before trusting a claim that rests on this run."""
        if not (self.learned or self.shuffled):
            yield f"{self.title} shows no clear reward gain"
        if self.steps_dropped:
            yield f"{self.title} lost {self.steps_dropped} of its steps to gradients that overflowed"


class Series(Frozen):
    """One curve of one run: by layer, by step or by k. A pairwise curve is a mean over the other cell's runs."""

    cell: Cell
    measure: str
    seed: int
    x: tuple[float, ...]
    y: tuple[float | None, ...]
    versus: Cell | None = None


class Example(Frozen):
    model: str
    task: str
    variant: str
    prompt: str
    completion: str


class SAEFit(Frozen):
    model: str
    layer: int
    explained: float
    l0: float
    dead: float
    expansion: float


Exhibit = Run | Series | Example | SAEFit
