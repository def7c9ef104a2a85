"""The part of a scan that runs the models, with the study's own measurements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deltaproof.cache.store import Store
from deltaproof.inputs import Model, PretrainedSAEs, Prompts, Reward, Texts
from deltaproof.judge.estimates import Estimate
from deltaproof.lm.loading import load_tokenizer
from deltaproof.measure.feature_specs import Activity, Corpus, Cosine, Features, Fit, TrainedSAEs
from deltaproof.measure.records import Array, by_prompt
from deltaproof.measure.specs import Behaviour, Edit, Trial, Variant
from deltaproof.scanning.model import Ablation, Cut, Interval, Scanned
from deltaproof.study import preflight
from deltaproof.study.effects import recovery
from deltaproof.study.evaluation import Gates, rewards
from deltaproof.study.group import finite, paired
from deltaproof.weights.given import Given

RANKS = 1, 3, 5, 10, 20, 50
PROMPT_TOKENS, COMPLETION_TOKENS = 64, 48


@dataclass(frozen=True)
class Examination:
    store: Store
    base: Model
    texts: Texts
    reward: Reward | None
    sae: str | None
    completions: int
    chat: bool

    def extend(self, scanned: Scanned, tuned: Model) -> Scanned:
        given, chat, read = Given(self.base, tuned), self._template_owner(tuned), self.store.read
        whole, prompts = Variant(self.base, (Edit(given),)), Prompts(self.texts, PROMPT_TOKENS, chat=chat)
        corpus, trial = Corpus(self.texts, tokens=PROMPT_TOKENS, chat=chat), Trial(prompts, COMPLETION_TOKENS, seed=0)
        behaviour, cosine = Behaviour(whole, trial, self.reward, 0, self.completions, kl=True), Cosine(whole, corpus)
        saes = TrainedSAEs(self.base, prompts, sequence_tokens=2 * PROMPT_TOKENS)
        activity = Activity(whole, corpus, saes if self.sae == "train" else PretrainedSAEs(self.sae or ""))
        if missing := self.store.missing([behaviour, cosine, *([Features(activity)] if self.sae else [])]):
            preflight.check([given, *missing], self.store)
        notes = [f"The model reads each prompt's first {PROMPT_TOKENS} tokens, and writes up to {COMPLETION_TOKENS}."]
        notes += [f"Prompts are wrapped in the chat template of {chat.label}."] if chat else []
        if any(its.name.endswith(":]") for its in scanned.skipped):
            notes.append("The models are run on the base's vocabulary, without the added tokens.")
        found: dict[str, Any] = {"activation_cosine": read(cosine).by_layer.tolist(), "notes": notes}
        found["kl"] = _interval(paired(np.asarray, [[by_prompt(read(behaviour).kl, read(behaviour).prompts)]]))
        if self.reward:
            found["ablation"] = self._ablation(given, trial, rewards((behaviour,), self.store))
        if self.sae:
            features = read(Features(activity))
            found |= {"jaccard": features.jaccard.tolist(), "changed_features": features.changed.tolist()}
            if fault := Gates().sae_fault(read(Fit(Variant(self.base), corpus, activity.saes))):
                notes.append(f"Do not rely on the feature overlap: {fault}.")
        return scanned.model_copy(update=found)

    def _template_owner(self, tuned: Model) -> Model | None:
        """The tuned model's own tokenizer decides. A trainer's checkpoint or an adapter may have none."""
        owner = tuned if any(self.store.folder(tuned).glob("tokenizer*.json")) else self.base
        return owner if self.chat and load_tokenizer(self.store.folder(owner), owner.remedy).chat_template else None

    def _ablation(self, given: Given, trial: Trial, tuned: Array) -> Ablation:
        def after(*edits: Edit) -> Array:
            stage = Behaviour(Variant(self.base, edits), trial, self.reward, 0, self.completions)
            return rewards((stage,), self.store)

        base, full = after(), after(Edit(given, "matrices"))
        low, high = paired(np.subtract, [[full, base]]).interval
        cuts = []
        for k in RANKS:
            top = after(Edit(given, "top", k))
            kept = _interval(paired(recovery, [[top, full, base]])) if low * high > 0 else None
            cuts.append(Cut(k=k, reward=top.mean(), recovery=kept))
        return Ablation(base_reward=base.mean(), tuned_reward=tuned.mean(), full_rank_reward=full.mean(), cuts=cuts)


def _interval(estimate: Estimate) -> Interval:
    low, high = map(finite, estimate.interval)
    return Interval(estimate=finite(estimate.value), low=low, high=high)
