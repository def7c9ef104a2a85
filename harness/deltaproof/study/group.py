"""A group of runs that differ in their seed alone, and what every report says of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from deltaproof.cache.stage import Stage
from deltaproof.errors import InputError, require
from deltaproof.judge.estimates import Estimate, Spread
from deltaproof.measure.records import Array
from deltaproof.measure.specs import Behaviour, Checkpoint, Edit, Part, Scale, Spectra, Training, Variant
from deltaproof.resampling import resample_weights
from deltaproof.study.evaluation import Evaluation, rewards
from deltaproof.study.exhibits import Cell, Exhibit, Run, Series
from deltaproof.study.quantity import Context, Evidence
from deltaproof.train.recipes import Recipe


@dataclass(frozen=True)
class Group:
    cell: Cell
    recipes: tuple[Checkpoint, ...]
    setup: Evaluation | None
    """None for runs of which only the weights are read."""
    lender: Self | None = None
    """A like group with several seeds, whose spread this one borrows if it has only one."""
    spreads: Mapping[str, Spread] = field(default_factory=dict)
    """Published spreads by measure, for when there is no lender."""
    scales: Mapping[int, Scale] = field(default_factory=dict)
    """By seed, a factor on the whole delta."""
    scaling: str = ""

    @property
    def name(self) -> str:
        return f"{self.cell} {self.scaling}".strip()

    @property
    def evaluation(self) -> Evaluation:
        if self.setup is None:
            raise InputError(f"This measure of {self.name} runs the model; give its checkpoints prompts= and reward=.")
        return self.setup

    @property
    def are_reward_models(self) -> bool:
        return any(isinstance(its, Recipe) and its.kind.scorer for its in self.recipes)

    def beside(self, other: Group) -> Self:
        """These runs, cut to the seeds that the other group has too."""
        shared = tuple(recipe for recipe in self.recipes if recipe.seed in {its.seed for its in other.recipes})
        return self if shared == self.recipes else replace(self, recipes=shared, lender=self)

    def variant(self, recipe: Checkpoint, part: Part = "all", k: int | None = None) -> Variant:
        return Variant(recipe.base, (Edit(recipe, part, k, self.scales.get(recipe.seed, 1.0)),))

    def tuned(self, recipe: Checkpoint) -> tuple[Behaviour, ...]:
        """The completions of the checkpoint as it was trained, with their KL from base."""
        require(not self.are_reward_models, "A reward model writes no text; ask for its accuracy().")
        variant = Variant(recipe.base, (Edit(recipe),))
        return self.evaluation.behaviours(variant, recipe.seed, self.evaluation.gain_completions, kl=True)

    def untuned(self, recipe: Checkpoint, count: int) -> tuple[Behaviour, ...]:
        return self.evaluation.behaviours(Variant(recipe.base), recipe.seed, count)

    def context(self) -> Context:
        """What any use of these runs brings along: each run's summary, and whether its scale could be matched."""
        if self.setup is None or self.are_reward_models:
            return Context()
        needs: list[Stage] = list(self.scales.values())
        for recipe in self.recipes:
            base = self.untuned(recipe, self.evaluation.gain_completions)
            needs += [Training(recipe), Spectra(recipe), *base, *self.tuned(recipe)]
        return Context(tuple(needs), (self._unmatched,), (self._summaries,))

    def series(self, measure: str, seed: int, y: ArrayLike, x: Sequence[float] = ()) -> Series:
        values = np.asarray(y, dtype=float)
        measure = f"{measure} {self.scaling}".strip()
        points = tuple(x or range(len(values)))
        return Series(cell=self.cell, measure=measure, seed=seed, x=points, y=tuple(map(finite, values)))

    def _unmatched(self, evidence: Evidence) -> str | None:
        matched = all(evidence.read(scale).matched for scale in self.scales.values())
        return None if matched else f"no scale of the delta gives {self.name}; train for more steps"

    def _summaries(self, evidence: Evidence) -> Iterator[Exhibit]:
        for recipe in self.recipes:
            spectra, log, pin = evidence.read(Spectra(recipe)), evidence.read(Training(recipe)), evidence.pin(recipe)
            assert pin is not None
            engine = recipe.engine if isinstance(recipe, Recipe) else "given"
            measures = {"rank": spectra.effective_rank, "top1": spectra.energy(1)}
            measures["roy_vetterli_rank"] = spectra.roy_vetterli_rank
            layers = {
                f"{role}_{name}": spectra.of_role(values, role)
                for role in ("attn", "mlp")
                for name, values in measures.items()
            } | {"norm": spectra.layer_norms()}
            logged = {f"training_{name}": [step[name] for step in log.steps] for name in (log.steps or [{}])[0]}
            for measure, values in (layers | logged).items():
                x = range(1, len(values) + 1) if measure in logged else ()
                yield replace(self, scaling="").series(measure, recipe.seed, values, x)
            tuned = rewards(self.tuned(recipe), evidence)
            gain = paired(
                lambda difference: difference,
                [[tuned - rewards(self.untuned(recipe, self.evaluation.gain_completions), evidence)]],
            )
            means: dict[str, Any] = {measure: finite(values.mean()) for measure, values in layers.items()}
            yield Run(
                **dict(self.cell),
                **means,
                seed=recipe.seed,
                reward=tuned.mean(),
                gain=gain.value,
                gain_low=gain.interval[0],
                gain_high=gain.interval[1],
                kl=evidence.read(self.tuned(recipe)[0]).kl.mean(),
                learned=self.evaluation.gates.gained(gain),
                shuffled=isinstance(recipe, Recipe) and recipe.shuffled,
                steps_taken=len(log.steps),
                steps_dropped=log.dropped,
                engine=f"trl {pin.conditions['trl']}" if "trl" in pin.conditions else engine,
                arithmetic=pin.conditions.get("arithmetic", "unknown"),
                optimizer_offloaded=log.offloaded,
                device=pin.device,
                seconds=pin.seconds,
            )


def paired(statistic: Callable[..., ArrayLike], seeds: list[list[Array]]) -> Estimate:
    """A function of the means of some per-prompt arrays: over seeds if there are several, else by bootstrap."""
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.array([statistic(*(array.mean() for array in arrays)) for arrays in seeds])
        if len(seeds) > 1 or len(seeds[0][0]) == 1:
            return Estimate.over_seeds(values)
        resampled = (resample_weights(len(array)) @ array / len(array) for array in seeds[0])
        return Estimate.bootstrap(values[0], statistic(*resampled))


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
