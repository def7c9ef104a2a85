"""The trl engine: TRL's own trainers, through public arguments, with every setting that affects the weights named."""

import logging
import os
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import trl
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.dpo_trainer import DataCollatorForPreference

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.lm.hardware import Hardware
from deltaproof.lm.loading import Network, load_tokenizer
from deltaproof.train import feed
from deltaproof.train.loop import AfterStep
from deltaproof.train.objectives import CLIP
from deltaproof.train.optimizer import make_optimizer
from deltaproof.train.recipes import Recipe, Rollouts

STATS = {"loss": "loss", "grad_norm": "grad_norm", "reward": "reward", "kl": "kl"}
STATS |= {"rewards/margins": "margin", "rewards/accuracies": "accuracy", "clip_ratio/region_mean": "clipped"}

ONLINE: dict[str, Any] = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "repetition_penalty": 1.0,
    "num_iterations": 1,
    "epsilon": CLIP,
    "mask_truncated_completions": False,
    "shuffle_dataset": False,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "dpo": {"loss_type": ["sigmoid"], "label_smoothing": 0.0, "max_length": None},
    "grpo": ONLINE
    | {
        "loss_type": "dapo",
        "scale_rewards": "group",
        "importance_sampling_level": "token",
        "use_bias_correction_kl": False,  # TRL 0.29's default; later releases turn it on
    },
    "rloo": ONLINE | {"normalize_advantages": False, "reward_clip_range": None},
}


def fit(
    recipe: Recipe, network: Network, shop: Workshop, hardware: Hardware, after_step: AfterStep, **overrides: Any
) -> None:
    with TemporaryDirectory() as scratch:
        trainer = make_trainer(recipe, network, shop, hardware, scratch, **overrides)
        trainer.add_callback(_Relay(after_step))
        trainer.train()


def make_trainer(
    recipe: Recipe, network: Network, shop: Workshop, hardware: Hardware, scratch: str, **overrides: Any
) -> Any:
    """`overrides` go to TRL's config, and are for settings that change the speed alone."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    datasets.disable_progress_bars()
    logging.getLogger("trl").setLevel(logging.ERROR)
    prompts = recipe.micro_batch or recipe.batch
    settings = SETTINGS[recipe.method] | {
        "output_dir": scratch,
        "max_steps": recipe.steps,
        "learning_rate": recipe.learning_rate,
        "lr_scheduler_type": "linear",
        "warmup_steps": 0,
        "max_grad_norm": recipe.max_grad_norm,
        "beta": recipe.beta,
        "disable_dropout": not recipe.dropout,
        "seed": recipe.seed,
        "gradient_accumulation_steps": recipe.batch // prompts,
        "train_sampling_strategy": "sequential",
        "pad_to_multiple_of": None,
        "bf16": hardware.arithmetic == "bf16",
        "use_cpu": hardware.device.type == "cpu",
        "model_init_kwargs": {"dtype": "float32", "device_map": None},  # for the reference, which TRL loads by name
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    tokenizer = load_tokenizer(shop.folder(recipe.base))
    optimizer = make_optimizer(network.to(hardware.device).parameters(), recipe.learning_rate, hardware)
    arguments = {"model": network, "processing_class": tokenizer, "optimizers": (optimizer, None)}
    if isinstance(recipe.data, Rollouts):
        settings |= {
            "per_device_train_batch_size": prompts * recipe.data.samples,
            "num_generations": recipe.data.samples,
            "max_completion_length": recipe.data.completion_tokens,
        }
        arguments |= _online_data(recipe, recipe.data, shop, hardware)
    else:
        settings |= {"per_device_train_batch_size": prompts, "remove_unused_columns": False}
        arguments |= _pair_data(feed.pair_schedule(recipe, shop.read(recipe.data)), tokenizer)
    name = recipe.method.upper()
    config = getattr(trl, f"{name}Config")(**settings | overrides)
    require(
        config.n_gpu <= 1,
        "TRL would spread a run over every visible GPU and multiply its batch; set CUDA_VISIBLE_DEVICES to one.",
    )
    trainer = getattr(trl, f"{name}Trainer")(args=config, **arguments)
    trainer.remove_callback(PrinterCallback)
    return trainer


def _online_data(recipe: Recipe, data: Rollouts, shop: Workshop, hardware: Hardware) -> dict[str, Any]:
    schedule = feed.prompt_schedule(recipe, data, shop)
    feed.require_equal_lengths(schedule, data.prompts)
    score = feed.rewarder(recipe, data, shop, hardware)

    def reward(tokens: list[list[int]], completion_ids: list[list[int]], **_: Any) -> list[float]:
        return score([prompt + ids for prompt, ids in zip(tokens, completion_ids, strict=True)]).tolist()

    texts = load_tokenizer(shop.folder(recipe.base)).batch_decode(schedule)
    return {"reward_funcs": reward, "train_dataset": datasets.Dataset.from_dict({"prompt": texts, "tokens": schedule})}


def _pair_data(schedule: list[feed.Pair], tokenizer: Any) -> dict[str, Any]:
    """TRL tokenizes joined text, which need not give the tokens that were sampled, so the collator restores them."""
    collate = DataCollatorForPreference(pad_token_id=tokenizer.pad_token_id)
    rows = [
        {"prompt": "a", "chosen": " b", "rejected": " c", "tokens": [prompt, *completions]}
        for (prompt, completions), _ in schedule
    ]

    def collator(examples: list[dict[str, Any]]) -> Any:
        columns = "prompt_ids", "chosen_ids", "rejected_ids"
        return collate([example | dict(zip(columns, example["tokens"], strict=True)) for example in examples])

    return {"data_collator": collator, "train_dataset": datasets.Dataset.from_list(rows)}


class _Relay(TrainerCallback):  # type: ignore[misc]
    def __init__(self, after_step: AfterStep) -> None:
        self.after_step = after_step

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs and self.after_step({ours: float(logs[key]) for key, ours in STATS.items() if key in logs}):
            control.should_training_stop = True
