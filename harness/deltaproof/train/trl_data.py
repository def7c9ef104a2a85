"""A run's data in the form that each of TRL's trainers takes.

TRL tokenizes joined text, which need not give the tokens that were sampled. So the trainers get stand-in text, and a
collator puts the real tokens in its place.
"""

from collections.abc import Callable
from typing import Any

import datasets
from trl.trainer import dpo_trainer, kto_trainer, reward_trainer
lazy from trl.experimental.utils import DPODataCollatorWithPadding

from deltaproof.cache.stage import Workshop
from deltaproof.hardware import Hardware
from deltaproof.lm.loading import load_tokenizer
from deltaproof.lm.sampling import Tokens
from deltaproof.train import feed
from deltaproof.train.data import Rollouts
from deltaproof.train.feed import Item
from deltaproof.train.recipes import Recipe

Row = dict[str, Any]
IGNORED = -100


def online(recipe: Recipe, data: Rollouts, shop: Workshop, hardware: Hardware, done: int) -> dict[str, Any]:
    schedule = feed.prompt_schedule(recipe, data, shop)
    feed.require_equal_lengths(schedule)
    schedule, score = schedule[done * recipe.batch :], feed.rewarder(recipe, data, shop, hardware, done)

    def reward(tokens: list[Tokens], completion_ids: list[Tokens], **_: Any) -> list[float]:
        return score(tokens, completion_ids).tolist()

    texts = load_tokenizer(shop.folder(recipe.base)).batch_decode(schedule)
    return {"reward_funcs": reward, "train_dataset": datasets.Dataset.from_dict({"prompt": texts, "tokens": schedule})}


def stored(trainer: str, schedule: list[Item], padding: int) -> dict[str, Any]:
    if trainer == "SFT":  # it takes tokens as they are
        return {"train_dataset": datasets.Dataset.from_list([_labelled(item, 0) for item in schedule])}
    shape, collate = FORMS[trainer]
    texts = {"completion": " b", "label": True} if trainer == "KTO" else {"chosen": " b", "rejected": " c"}
    rows = datasets.Dataset.from_list([{"prompt": "a", "place": place} | texts for place in range(len(schedule))])

    def collator(examples: list[Row]) -> Any:
        items = [schedule[example["place"]] for example in examples]
        kept = ({name: value for name, value in example.items() if name.startswith("ref_")} for example in examples)
        return collate(pad_token_id=padding)([its | shape(items, place) for place, its in enumerate(kept)])

    # KTO shuffles any data set that it can index.
    return {"data_collator": collator, "train_dataset": rows.to_iterable_dataset() if trainer == "KTO" else rows}


def _labelled(item: Item, row: int) -> Row:
    ids = item.prompt + item.completions[row]
    labels = [IGNORED] * len(item.prompt) + item.completions[row]
    return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}


def _pair(items: list[Item], place: int) -> Row:
    prompt, (chosen, rejected) = items[place].group
    return {"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}


def _whole_pair(items: list[Item], place: int) -> Row:
    prompt, (chosen, rejected) = items[place].group
    return {"chosen_ids": prompt + chosen[:-1], "rejected_ids": prompt + rejected[:-1]}


def _labelled_pair(items: list[Item], place: int) -> Row:
    sides = {side: _labelled(items[place], row) for row, side in enumerate(("chosen", "rejected"))}
    return {f"{side}_{name}": value for side, its in sides.items() for name, value in its.items()}


def _thumb(items: list[Item], place: int) -> Row:
    item, other = items[place], items[place - 1]
    completions = {"completion_ids": item.completions[0], "KL_completion_ids": other.completions[0]}
    return {"prompt_ids": item.prompt, "label": bool(item.rewards[0])} | completions


def _experimental_collator(pad_token_id: int) -> Any:
    """Naming the class in `FORMS` would import `trl.experimental` for every method."""
    return DPODataCollatorWithPadding(pad_token_id)


FORMS: dict[str, tuple[Callable[[list[Item], int], Row], Any]] = {
    "DPO": (_pair, dpo_trainer.DataCollatorForPreference),
    "Reward": (_whole_pair, reward_trainer.DataCollatorForPreference),
    "KTO": (_thumb, kto_trainer.DataCollatorForUnpairedPreference),
    "ORPO": (_labelled_pair, _experimental_collator),
    "CPO": (_labelled_pair, _experimental_collator),
}
