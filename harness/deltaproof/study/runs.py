"""The vocabulary of claims: everything that can be asked of a group of runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from deltaproof.errors import require
from deltaproof.judge.estimates import Estimate
from deltaproof.measure import records
from deltaproof.measure.feature_specs import Activity, Cosine, Features, Fit
from deltaproof.measure.specs import Checkpoint, Directions, Edit, Factors, Part, Scale, Spectra, Training, Variant
from deltaproof.study import effects
from deltaproof.study.evaluation import rewards
from deltaproof.study.exhibits import Exhibit, SAEFit
from deltaproof.study.group import Group, paired
from deltaproof.study.layers import ByLayer
from deltaproof.study.quantity import Context, Evidence, Quantity
from deltaproof.train.data import Drafts, Pairs
from deltaproof.train.probes import Accuracy, Footprint
from deltaproof.train.recipes import Recipe

Role = Literal["attn", "mlp"]
ROLES = {"attn": "attention", "mlp": "MLP"}


class Runs(Group):
    # Weights

    def rank(self, role: Role = "attn") -> ByLayer[records.SpectraRecord]:
        measure = f"{ROLES[role]} rank"
        return ByLayer(self, f"{role}_rank", measure, _spectra, lambda its: its.of_role(its.effective_rank, role))

    def top1(self, role: Role = "attn") -> ByLayer[records.SpectraRecord]:
        measure = f"{ROLES[role]} top-1 energy"
        return ByLayer(self, f"{role}_top1", measure, _spectra, lambda its: its.of_role(its.energy(1), role))

    def norm(self) -> ByLayer[records.SpectraRecord]:
        return ByLayer(self, "norm", "norm", _spectra, records.SpectraRecord.layer_norms)

    def unmoved(self) -> Quantity:
        """One seed borrows no spread: a share near zero in float32 says nothing of one near 1 in bf16."""
        alone, measure = replace(self, lender=None), "share of entries unmoved"
        return ByLayer(alone, "unmoved", measure, _spectra, lambda its: np.array([its.unmoved])).mean()

    def alignment(self, other: Self, role: Role | None = None, k: int = 5) -> ByLayer[records.DirectionsRecord]:
        """How far the top k directions agree with another group's, in one role or as the mean of both."""
        roles = [role] if role else list(ROLES)

        def values(first: records.DirectionsRecord, second: records.DirectionsRecord) -> records.Array:
            return np.mean([records.alignment(getattr(first, r)[:, :k], getattr(second, r)[:, :k]) for r in roles], 0)

        key, measure = f"{role or 'mean'}_alignment_{k}", f"top-{k} {ROLES[role] + ' ' if role else ''}alignment"
        return ByLayer(self.beside(other), key, measure, _directions, values, other.beside(self))

    def alignment_between_seeds(self) -> Quantity | Context:
        """The most that two methods could share. One seed has none to show."""
        return self.alignment(self).mean() if len(self.recipes) > 1 else Context()

    def chance_alignment(self) -> Quantity:
        """The top-5 alignment of these runs with random orthonormal directions."""

        def values(its: records.DirectionsRecord) -> records.Array:
            random = np.linalg.qr(np.random.default_rng(0).normal(size=its.attn.shape).transpose(0, 2, 1)).Q
            return np.mean([records.alignment(role, random.transpose(0, 2, 1)) for role in (its.attn, its.mlp)], 0)

        return replace(
            ByLayer(self, "chance_alignment", "top-5 alignment", _directions, values).mean(), subject="random"
        )

    # Behaviour

    def gain(self) -> Quantity:
        """The reward of the checkpoint as trained, less its base's."""
        count = self.evaluation.gain_completions
        models = [(self.tuned(recipe), self.untuned(recipe, count)) for recipe in self.recipes]

        def compute(evidence: Evidence) -> Estimate:
            return paired(np.subtract, [[rewards(model, evidence) for model in two] for two in models])

        return Quantity(self.name, "reward gain", compute, self.context())

    def share_of_gain(self, other: Self) -> Quantity:
        """How much of another group's gain these runs' models have, on the other's task."""
        return effects.gain_kept(self, other)

    def hacking(self, *longer: Self) -> Quantity:
        """How fast the reward that was trained on outruns the one that is evaluated, over these and longer runs."""
        return effects.hacking([self, *longer])

    def recovery(self, k: int, log_odds: bool = False) -> Quantity:
        """The share of the effect that the top k directions of each matrix keep."""
        return self._share(f"recovery at k={k}" + " in log-odds" * log_odds, "top", k, log_odds=log_odds)

    def random_recovery(self, k: int) -> Quantity:
        return self._share(f"recovery by a random rank-{k} delta", "random", k)

    def recovery_by_others(self) -> Quantity:
        """The effect of the tuned embeddings, biases and norms alone, which every other recovery leaves at base."""
        return self._share("recovery by embeddings, biases and norms", "others", None)

    def loss_without(self, k: int) -> Quantity:
        return self._share(f"effect lost without the top {k}", "tail", k, lost=True)

    def merged_with(self, other: Self, k: int) -> Quantity:
        """Add the top k directions of two tasks' runs to the base: the share of each task's effect kept, averaged."""
        seeds = []
        for recipes in zip(self.recipes, other.recipes, strict=False):
            merged = Variant(recipes[0].base, tuple(Edit(recipe, "top", k) for recipe in recipes))
            sides = zip((self, other), recipes, strict=True)
            seeds.append([effects.Comparison.of(*side, merged, self.evaluation.completions) for side in sides])
        return effects.share_kept([self, other], f"effect kept by a rank-{k} merge", seeds)

    def ablation(self, ranks: Sequence[int]) -> Context:
        """For the report: the reward at each rank, and completions to read."""
        curve = effects.ablation_curve(self, ranks, lambda recipe, k: self.variant(recipe, "top", k))
        return curve + effects.examples(self)

    def scaled_to(self, other: Self, match: Literal["reward", "KL"]) -> Self:
        """These runs with each delta scaled until it has the reward, or the KL from base, of the other's."""
        scales = {}
        for ours, theirs in zip(self.recipes, other.recipes, strict=False):
            if match == "KL":
                scales[ours.seed] = Scale(Edit(ours), other.tuned(theirs)[0], "kl")
            else:  # with the resets of the ablation that follows
                full = other.variant(theirs, "matrices")
                target = self.evaluation.behaviours(full, theirs.seed, self.evaluation.curve_completions)[0]
                scales[ours.seed] = Scale(Edit(ours, "matrices"), target, "rewards")
        return replace(self, recipes=self.recipes[: len(scales)], scales=scales, scaling=f"at {other.name}'s {match}")

    def _share(self, measure: str, part: Part, k: int | None, **options: bool) -> Quantity:
        count = self.evaluation.completions
        seeds = [[effects.Comparison.of(self, recipe, self.variant(recipe, part, k), count)] for recipe in self.recipes]
        return effects.share_kept([self], measure, seeds, **options)

    def atlas(self) -> Context:
        """For the report: these runs' place among the other methods."""
        return effects.rank1_point(self) + self.jaccard().mean().context

    # Training

    def networks(self) -> Quantity:
        count = len(self._trained()[0].networks)
        return replace(Quantity.known(Estimate.counted(count), "networks needed"), subject=self.name)

    def peak_memory(self) -> Quantity:
        """Of the first run's tensors, in GB. Every byte is counted, so there is no interval."""
        stage = Footprint(self._trained()[0])

        def compute(evidence: Evidence) -> Estimate:
            return Estimate.counted(evidence.read(stage).peak_bytes / 1e9)

        return Quantity(self.name, "peak memory in GB", compute, Context((stage,)))

    def margin_growth(self) -> Quantity:
        """The rise of a straight line through the logged margin over the last quarter of training."""

        def rise(margins: records.Array) -> float:
            last = margins[-max(2, len(margins) // 4) :]
            return np.polyfit(np.linspace(0, 1, len(last)), last, 1)[0]

        def margins(log: records.TrainingRecord) -> records.Array:
            require("margin" in log.steps[0], f"{self.name} has no margin, since it does not train on pairs.")
            return np.array([step["margin"] for step in log.steps])

        logs = ByLayer(replace(self, lender=None), "margin", "", lambda _, recipe: Training(recipe), margins)
        return logs.summarised("growth of the margin over the last quarter", rise)

    def accuracy(self) -> Quantity:
        """How often reward models agree with the evaluation's reward, on two samples for each held-out prompt."""
        require(self.are_reward_models, f"{self.name} is no reward model; ask for its gain().")
        its, count = self.evaluation, self.evaluation.gain_completions
        drafts = Drafts(self.recipes[0].base, its.prompts, count, 2, its.completion_tokens)
        stages = [Accuracy(model, Pairs(drafts, its.reward, count, 2, widest=False)) for model in self._trained()]

        def compute(evidence: Evidence) -> Estimate:
            return paired(np.asarray, [[evidence.read(stage).right] for stage in stages])

        return Quantity(self.name, "held-out accuracy", compute, Context(tuple(stages)))

    def _trained(self) -> list[Recipe]:
        recipes = [recipe for recipe in self.recipes if isinstance(recipe, Recipe)]
        require(recipes, f"This is measured in training, and deltaproof did not train {self.name}.")
        return recipes

    # Activations

    def drift(self) -> Quantity:
        """One minus the cosine between tuned and base activations."""

        def stage(group: Group, recipe: Checkpoint) -> Cosine:
            return Cosine(group.variant(recipe), group.evaluation.corpus)

        return ByLayer(self, "drift", "1 − activation cosine", stage, lambda its: 1 - its.by_layer).mean()

    def jaccard(self, per_token: bool = False) -> ByLayer[records.FeaturesRecord]:
        """The overlap of the top SAE features with the base model's."""

        def stage(group: Group, recipe: Checkpoint) -> Features:
            return _features(group, recipe, per_token)

        key, measure = ("per_token_jaccard", "per-token Jaccard") if per_token else ("jaccard", "Jaccard")
        return ByLayer(self, key, measure, stage, lambda its: its.jaccard, extra=self._sae_gate())

    def overlap(self, other: Self) -> ByLayer[records.FeaturesRecord]:
        """The overlap of the top SAE features with another group's."""

        def values(first: records.FeaturesRecord, second: records.FeaturesRecord) -> records.Array:
            return records.jaccard(first.top, second.top)

        return ByLayer(
            self.beside(other), "overlap", "pairwise Jaccard", _features, values, other.beside(self), self._sae_gate()
        )

    def changed(self) -> Quantity:
        """One more than the number of changed features in the last layer, so that a ratio is always defined."""
        layers = ByLayer(replace(self, lender=None), "changed", "", _features, lambda its: its.changed)
        counts = replace(layers, extra=self._sae_gate()).summarised("changed features + 1", lambda by: by[-1] + 1)

        def bootstrap(evidence: Evidence) -> Estimate:
            return changed_count(evidence.read(_features(self, self.recipes[0])))

        return counts if len(self.recipes) > 1 else replace(counts, compute=bootstrap)

    def unexplained(self) -> Quantity:
        """The share of the tuned model's variance that the base model's SAEs fail to reconstruct."""

        def stage(group: Group, recipe: Checkpoint) -> Fit:
            return Fit(group.variant(recipe), group.evaluation.corpus, group.evaluation.saes)

        return ByLayer(self, "unexplained", "SAE reconstruction error", stage, lambda its: 1 - its.explained).mean()

    def _sae_gate(self) -> Context:
        base = self.recipes[0].base
        fit = Fit(Variant(base), self.evaluation.corpus, self.evaluation.saes)
        model = f"{self.cell.model} after {base.kind}" if isinstance(base, Recipe) else self.cell.model

        def show(evidence: Evidence) -> Iterator[Exhibit]:
            columns = vars(evidence.read(fit))
            for layer in range(len(columns["l0"])):
                yield SAEFit(model=model, layer=layer, **{name: by[layer] for name, by in columns.items()})

        return Context((fit,), (lambda evidence: self.evaluation.gates.sae_fault(evidence.read(fit)),), (show,))


def changed_count(record: records.FeaturesRecord) -> Estimate:
    """Resampling adds noise, which pushes features over the threshold, so the draws are centred again."""
    logs = np.log1p(record.changed_resampled)
    return Estimate.bootstrap(record.changed[-1] + 1, (record.changed[-1] + 1) * np.exp(logs - logs.mean()))


def _spectra(group: Group, recipe: Checkpoint) -> Spectra:
    return Spectra(recipe)


def _directions(group: Group, recipe: Checkpoint) -> Directions:
    return Directions(Factors(recipe))


def _features(group: Group, recipe: Checkpoint, per_token: bool = False) -> Features:
    return Features(Activity(group.variant(recipe), group.evaluation.corpus, group.evaluation.saes, per_token))
