"""Rewards from a sequence classifier or a verifier."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from deltaproof import progress
from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.hardware import Hardware
from deltaproof.inputs import Reward
from deltaproof.lm.kernels import fix, streamline
from deltaproof.lm.loading import Tokenizer, load_network, load_tokenizer
from deltaproof.lm.sampling import Tokens
from deltaproof.verifiers import TASKS, Verifier

Rewarder = Callable[[list[Tokens], list[Tokens]], Tensor]
"""From prompts and their completions to a reward for each."""


class Classifier:
    def __init__(self, reward: Reward, folder: Path, hardware: Hardware) -> None:
        option = reward.model.origin.remedy
        self.network = load_network(folder, AutoModelForSequenceClassification, option).to(hardware.device)
        self.tokenizer, self.hardware, self.avoid = load_tokenizer(folder, option), hardware, reward.avoid
        streamline(self.network)
        fix(self.network.base_model, hardware.dtype)
        config = self.network.config
        labels = {name.lower(): index for index, name in config.id2label.items()}
        known = ", ".join(config.id2label.values())
        require(
            reward.label.lower() in labels,
            f"{reward.model.label} has no label {reward.label!r}; give one of {known} after the colon in {option}.",
        )
        self.label = labels[reward.label.lower()]
        self.independent = config.problem_type == "multi_label_classification" or len(labels) == 1
        # RoBERTa keeps two of its positions for padding.
        self.limit = min(self.tokenizer.model_max_length, getattr(config, "max_position_embeddings", 514) - 2)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> Tensor:
        """The reward of each text. Texts of like length share a batch, so that little is padding."""
        encoded = self.tokenizer(texts, truncation=True, max_length=self.limit)["input_ids"]
        order = torch.tensor([len(tokens) for tokens in encoded]).argsort(stable=True)
        size = 32 if self.hardware.device.type == "cpu" else 512
        logits = []
        for rows in progress.track(order.split(size), "rewards"):
            texts_ids = {"input_ids": [encoded[row] for row in rows.tolist()]}
            batch = self.tokenizer.pad(texts_ids, padding_side="right", return_tensors="pt")
            with self.hardware.autocast():
                logits.append(self.network(**batch.to(self.hardware.device)).logits.float())
        scores = torch.cat(logits).cpu()[order.argsort()]
        probability = (scores.sigmoid() if self.independent else scores.softmax(1))[:, self.label]
        if not probability.isfinite().all():
            raise FloatingPointError("The reward model gave a value that is not a number.")
        return 1 - probability if self.avoid else probability


load_classifier = lru_cache(maxsize=2)(Classifier)


def load_reward(spec: Reward | Verifier, tokenizer: Tokenizer, shop: Workshop, hardware: Hardware) -> Rewarder:
    """`tokenizer` is the policy's."""

    def decode(sequences: list[Tokens]) -> list[str]:
        return tokenizer.batch_decode(sequences, skip_special_tokens=True)

    if isinstance(spec, Verifier):

        def verify(prompts: list[Tokens], completions: list[Tokens]) -> Tensor:
            checks = map(TASKS[spec.task].check, decode(prompts), decode(completions), strict=True)
            return torch.tensor(list(checks)).float()

        return verify
    classifier = load_classifier(spec, shop.folder(spec.model), hardware)
    return lambda prompts, completions: classifier(decode([a + b for a, b in zip(prompts, completions, strict=True)]))
