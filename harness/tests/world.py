"""Planted evidence: a made-up world whose measurements follow from a few numbers, by default the paper's."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import ndtri

from deltaproof.cache.lock import Pin
from deltaproof.measure import records
from deltaproof.measure.feature_specs import Cosine, Features, Fit
from deltaproof.measure.specs import Behaviour, Directions, Examples, Scale, Spectra, Training
from deltaproof.resampling import RESAMPLES
from deltaproof.train.data import Pairs, goal
from deltaproof.train.probes import Accuracy, AccuracyRecord, Footprint, FootprintRecord
from deltaproof.train.recipes import Recipe
from fixtures import profiles
from fixtures.paper import METHODS, Paper

LAYERS, BASE_REWARD = 12, 0.647
THIRDS = np.repeat([1.0, 0.0, -1.0], LAYERS // 3)
MIDDLE = np.repeat([-0.5, 1.0, -0.5], LAYERS // 3)
LATE = np.arange(LAYERS) >= LAYERS // 2


def profile(**changes):
    """The paper's grid with SmolLM2 added, so that every claim is covered."""
    paper = profiles.paper()
    protocol = replace(paper.protocol, completions=400)
    return replace(paper, models={**profiles.replica().models, **paper.models}, protocol=protocol, **changes)


MODELS = {model: role for role, model in profile().models.items()}


def published():
    """Each number under the tags that it applies to. Of those that match, the last wins."""
    numbers = {"slope": 0, "slope dpo gpt2": 0.35, "dip": 0, "dip dpo small": 0.2, "peak": 0, "peak dpo": 0.2}
    numbers |= {"drift": 0.0005, "drift dpo": 0.003, "cascade": 0, "cascade dpo": 0.15, "explained": 0.9}
    numbers |= {"gain": 0.181, "gain dpo": 0.341, "gain scaled": 0.181, "gain shuffled": 0}
    numbers |= {"kept": 1, "kept top grpo": 0.848, "kept top k1 dpo": 0.956, "kept top k3 dpo": 0.995}
    numbers |= {"kept tail": 0.6, "kept tail dpo": 0.1, "kept random": 0.01, "kept others": 0.05}
    numbers |= {"common": 0.384, "kin": 0.03, "late_kin": 0.068, "own": 0.1, "kin_features": 1, "overflows": 0}
    # Beyond the paper there are no published numbers, so these are simply ones under which each claim holds.
    numbers |= {"rank": 180, "top1": 0.1, "norm": 0.35, "jaccard": 0.8, "changed": 600, "rank offline_pg": 130}
    numbers |= {"rank online_dpo": 130, "rank offline_dpo": 90, "gain kto": 0.32, "gain process": 0.25, "lasts": 0.9}
    numbers |= {"bytes": 4e9, "bytes ppo": 7e9, "accuracy": 0.8, "growth": 0.1, "growth ipo": 0.01, "flattery": 1.5}
    for method in METHODS:
        rows = {"norm": Paper.norm}
        for role in ("attn", "mlp"):
            rows |= {f"rank {role}": Paper.rank[role], f"top1 {role}": Paper.top1[role]}
        rows |= {f"rank {budget}": Paper.rank_by_budget[budget] for budget in ("short", "long")}
        rows |= {"top1 short": Paper.short_top1, "rank toxicity": Paper.toxicity_rank}
        for size in ("small", "large"):
            rows |= {f"rank {size}": Paper.q_rank[f"qwen-{size}"], f"top1 {size}": Paper.q_top1[f"qwen-{size}"]}
        for task in ("sentiment", "toxicity"):
            rows |= {f"jaccard {task}": Paper.jaccard[task], f"changed {task}": Paper.changed[task]}
        numbers |= {f"{name} {method}": getattr(row, method) for name, row in rows.items()}
    return numbers | {"rank shuffled": 250}


def tags(recipe):
    sampled = isinstance(recipe.data, Pairs)
    marks = {
        "no_dropout": not (sampled or recipe.dropout),
        "shuffled": recipe.shuffled,
        "unfiltered": sampled and not recipe.data.widest,
        "other_pairs": sampled and recipe.data.drafts.seed,
        "stopped": recipe.stop_at,
        "bf16": recipe.master_weights == "bf16",
        "short": recipe.steps == 50,
        "long": recipe.steps == 500,
        "toxicity" if goal(recipe.data) == "toxic" else "sentiment": True,
    }
    return {recipe.method, *MODELS[recipe.origin].split("-"), *filter(marks.get, marks)}


def ancestry(model):
    """The runs that led to a model, the latest first."""
    return [model, *ancestry(model.base)] if isinstance(model, Recipe) else []


def edit_tags(edit):
    return tags(edit.checkpoint) | {edit.part, f"k{edit.k}"} | ({"scaled"} if edit.scale != 1 else set())


def noise(*key, size=None):
    return np.random.default_rng(zlib.crc32(repr(key).encode())).normal(size=size)


@dataclass
class World:
    changes: dict = field(default_factory=dict)
    jitter: float = 0.003
    """The relative spread over seeds."""

    def __post_init__(self):
        numbers = [*published().items(), *self.changes.items()]
        self.numbers = [(name.split()[0], set(name.split()[1:]), value) for name, value in numbers][::-1]
        self.known = {}

    def value(self, name, tagged, seed=None):
        found = next(value for its, needs, value in self.numbers if its == name and needs <= tagged)
        return found if seed is None else found * (1 + self.jitter * noise(name, sorted(tagged), seed))

    def gather(self, stages):
        self.gathered = set(stages)

    def pin(self, stage):
        facts = {"conditions": {"arithmetic": "bf16"}, "needs": {}, "seconds": 1, "device": "none", "versions": {}}
        return Pin(label="", entry="planted/0", content="", portable=False, **facts)

    def read(self, stage):
        assert stage in self.gathered, f"the claim reads {stage.label} without having asked for it"
        if stage not in self.known:
            self.known[stage] = self.measure(stage)
        return self.known[stage]

    def measure(self, stage):
        match stage:
            case Spectra(checkpoint=recipe):
                return self.spectra(tags(recipe), recipe.seed)
            case Behaviour():
                return self.behaviour(stage)
            case Features(tuned=tuned):
                (edit,) = tuned.variant.edits
                return self.features(
                    edit_tags(edit) | ({"per_token"} if tuned.per_token else set()), edit.checkpoint.seed
                )
            case Directions(factors=factors):
                return self.directions(tags(factors.checkpoint), factors.checkpoint.seed)
            case Cosine(variant=variant):
                recipe = variant.edits[0].checkpoint
                return records.CosineRecord(np.full(LAYERS, 1 - self.value("drift", tags(recipe), recipe.seed)))
            case Fit():
                return records.FitRecord(*np.outer([self.value("explained", set()), 50, 0.1, 32], np.ones(LAYERS)))
            case Training(checkpoint=recipe):
                margins = np.arange(8) * self.value("growth", tags(recipe), recipe.seed)
                norms = np.where(np.arange(8) < self.value("overflows", tags(recipe)), records.OVERFLOWED, 1e19)
                steps = [{"margin": margin, "grad_norm": norm} for margin, norm in zip(margins, norms, strict=True)]
                return records.TrainingRecord(steps, offloaded=False)
            case Footprint(recipe=recipe):
                return FootprintRecord(self.value("bytes", tags(recipe)))
            case Accuracy(model=model):
                return AccuracyRecord(1.0 * (noise(model.seed, size=400) < ndtri(self.value("accuracy", set()))))
            case Scale():
                return records.ScaleRecord(0.5, 0.8, matched=True)
            case Examples():
                return records.ExamplesRecord(["A prompt"], ["and its completion"])

    def spectra(self, its, seed):
        shape = 1 + self.value("slope", its, seed) * THIRDS - self.value("dip", its, seed) * MIDDLE
        norms = np.tile(self.value("norm", its, seed) * (1 + self.value("peak", its, seed) * MIDDLE), 2) / 2**0.5
        ranks = np.concatenate([self.value("rank", its | {role}, seed) * shape for role in ("attn", "mlp")])
        top1 = np.repeat([self.value("top1", its | {role}, seed) for role in ("attn", "mlp")], LAYERS)
        roles, layers = ["attn"] * LAYERS + ["mlp"] * LAYERS, np.tile(np.arange(LAYERS), 2)
        return records.SpectraRecord(roles, roles, layers, norms, ranks, ranks, (norms * top1**0.5)[:, None], 0.0)

    def behaviour(self, stage):
        seed, merged = stage.trial.seed, {"merged"} if len(stage.variant.edits) > 1 else set()
        mean = BASE_REWARD
        for edit in stage.variant.edits:
            # A learned reward, whose label is "reward", stands in for sentiment and flatters what trained on it.
            if goal(edit.checkpoint.data) in (stage.reward.label, "reward"):
                its = edit_tags(edit) | merged
                flattery = self.value("flattery", its) if stage.reward.label == "reward" else 1
                mean += self.value("gain", its) * self.value("kept", its, seed) * flattery
        for later, earlier in enumerate(ancestry(stage.variant.base), len(stage.variant.edits)):
            if goal(earlier.data) == stage.reward.label:
                mean += self.value("gain", tags(earlier)) * (self.value("lasts", set()) if later else 1)
        wobble = 0.002 * noise(stage.variant.label, seed, size=stage.stop - stage.start)
        return records.BehaviourRecord(np.clip(mean + wobble, 0, 1), np.ones(len(wobble) * stage.kl), prompts=10_000)

    def features(self, its, seed):
        """A run swaps the base's last features for its own, which the online methods may have in common."""
        base = np.tile(np.arange(1000), (LAYERS, 1))
        overlap = self.value("jaccard", its, seed) + self.value("cascade", its, seed) * THIRDS
        kept = np.round(2000 * overlap / (1 + overlap))[:, None]
        group = "dpo" in its if self.value("kin_features", its) else "rloo" in its
        top = np.where(base < kept, base, base + 1000 * (1 + group))
        changed = round(self.value("changed", its, seed))
        resampled = np.round(changed * (1 + 0.03 * noise(sorted(its), size=RESAMPLES)))
        return records.FeaturesRecord(top, base, np.full(LAYERS, changed), resampled)

    def directions(self, its, seed):
        """Each direction is a mix of axes: one for all runs, one for the online ones, one for DPO, and its own."""
        online, run = "dpo" not in its, zlib.crc32(repr((sorted(its), seed)).encode())
        shares = np.zeros((LAYERS, 4))
        shares[:, 0] = self.value("common", its, seed)
        shares[:, 1] = online * (self.value("kin", its, seed) + LATE * self.value("late_kin", its, seed))
        shares[:, 2] = (not online) * self.value("own", its, seed)
        shares[:, 3] = 1 - np.abs(shares).sum(1)
        axes = np.linalg.qr(np.random.default_rng(1).normal(size=(3000, 15))).Q.T.reshape(3, 5, -1)
        private = np.random.default_rng(run).normal(size=(LAYERS, 5, 3000)) / 3000**0.5
        mix = np.sign(shares) * np.abs(shares) ** 0.5
        mix[:, 1] = (
            np.abs(mix[:, 1]) if "rloo" in its else mix[:, 1]
        )  # a negative share sets the two against each other
        vectors = np.einsum("la,akw->lkw", mix[:, :3], axes) + mix[:, 3, None, None] * private
        return records.DirectionsRecord(vectors, vectors)
