"""Preference pairs: sampled from the base model, or read from a file."""

from pathlib import Path

import torch

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.lm.hardware import detect
from deltaproof.lm.loading import load_tokenizer
from deltaproof.lm.policy import Policy
from deltaproof.lm.prompts import cycle, load_prompts
from deltaproof.lm.rewards import load_classifier
from deltaproof.lm.sampling import Stream, sample
from deltaproof.lm.scoring import Group, score
from deltaproof.texts import read_pairs
from deltaproof.train.recipes import Completions, Drafts, GivenPairs, Pairs


def draft(spec: Drafts, shop: Workshop) -> Completions:
    """Each draft ends in the end-of-text token, as TRL's DPO has it. Sampling yields the reference log-probs too."""
    policy = Policy.load(shop.folder(spec.base), detect(shop.device))
    pool = load_prompts(shop, spec.prompts, policy.tokenizer)
    prompts = list(cycle(pool, spec.seed * spec.count, (spec.seed + 1) * spec.count))
    repeated = [prompt for prompt in prompts for _ in range(spec.samples)]
    samples = sample(policy, repeated, spec.completion_tokens, Stream("pairs", spec.seed), close=True)
    return Completions(prompts, [one.tokens for one in samples], [one.logprobs for one in samples])


def select(spec: Pairs, shop: Workshop) -> Completions:
    drafts = shop.read(spec.drafts)
    count = len(drafts.prompts) if spec.widest else spec.count
    rows = torch.arange(len(drafts.tokens)).view(-1, spec.drafts.samples)[:count, : spec.among]
    sequences = [drafts.prompts[row // spec.drafts.samples] + drafts.tokens[row] for row in rows.flatten().tolist()]
    texts = load_tokenizer(shop.folder(spec.drafts.base)).batch_decode(sequences, skip_special_tokens=True)
    classifier = load_classifier(spec.reward, shop.folder(spec.reward.model), detect(shop.device))
    rewards, ranking = classifier(texts).view(rows.shape).sort(dim=1, descending=True, stable=True)
    kept = (rewards[:, 0] - rewards[:, -1]).argsort(descending=True, stable=True)[: spec.count].sort().values
    chosen = rows.gather(1, ranking[:, [0, -1]])[kept].flatten().tolist()
    return Completions(
        [drafts.prompts[index] for index in kept.tolist()],
        [drafts.tokens[row] for row in chosen],
        [drafts.logprobs[row] for row in chosen],
    )


def tokenize(spec: GivenPairs, shop: Workshop) -> Completions:
    """Prompt and completions are tokenized apart, since tokens can merge across the prompt's end."""
    policy = Policy.load(shop.folder(spec.base), detect(shop.device))
    policy.check(spec.max_tokens)
    groups = []
    for number, pair in enumerate(read_pairs(Path(spec.file.name), spec.file.remedy), 1):
        prompt = policy.tokenizer(pair.prompt)["input_ids"]
        room = spec.max_tokens - len(prompt)
        require(room > 0, f"The prompt of pair {number} fills all {spec.max_tokens} tokens; raise --max-tokens.")
        completions = policy.tokenizer([pair.chosen, pair.rejected], add_special_tokens=False)["input_ids"]
        closed = [ids if ids[-1:] == policy.stops[:1] else ids + policy.stops[:1] for ids in completions]
        groups.append(Group(prompt, [ids[:room] for ids in closed]))
    tokens = [ids for group in groups for ids in group.completions]
    return Completions([group.prompt for group in groups], tokens, score(policy, groups))
