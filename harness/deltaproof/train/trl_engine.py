"""The trl engine: TRL's own trainers, through public arguments, with every setting that affects the weights named."""

import logging
import warnings
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import huggingface_hub.constants
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.utils import disable_dropout_in_model

from deltaproof.cache.stage import Workshop
from deltaproof.errors import require
from deltaproof.hardware import Hardware
from deltaproof.lm.loading import Network, load_tokenizer, without_loader_threads
from deltaproof.train import feed, trl_data
from deltaproof.train.data import Rollouts
from deltaproof.train.loop import AfterStep
from deltaproof.train.objectives import CLIP, SIMPO_MARGIN
from deltaproof.train.optimizer import drop_overflow, linear_decay, make_optimizer
from deltaproof.train.recipes import Recipe
from deltaproof.train.state import State

STATS = {name: name for name in ("loss", "grad_norm", "reward", "kl", "margin", "accuracy")}
STATS |= {"rewards/margins": "margin", "rewards/accuracies": "accuracy", "clip_ratio/region_mean": "clipped"}

# For the reference, which TRL loads by name.
REFERENCE: dict[str, Any] = {"model_init_kwargs": {"dtype": "float32", "device_map": None}}
ONLINE = REFERENCE | {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "repetition_penalty": 1.0,
    "num_iterations": 1,
    "epsilon": CLIP,
    "mask_truncated_completions": False,
    "shuffle_dataset": False,
    "pad_to_multiple_of": None,
}
UNCUT: dict[str, Any] = {"max_length": None, "pad_to_multiple_of": None}
GRPO = {
    "loss_type": "dapo",
    "scale_rewards": "group",
    "importance_sampling_level": "token",
    "use_bias_correction_kl": False,  # TRL 0.29's default; later releases turn it on
}
TRAINERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "dpo": ("trl", "DPO", REFERENCE | UNCUT | {"loss_type": ["sigmoid"], "label_smoothing": 0.0}),
    "ipo": ("trl", "DPO", REFERENCE | UNCUT | {"loss_type": ["ipo"]}),
    "grpo": ("trl", "GRPO", ONLINE | GRPO),
    "rloo": ("trl", "RLOO", ONLINE | {"normalize_advantages": False, "reward_clip_range": None}),
    "sft": ("trl", "SFT", UNCUT | {"loss_type": "nll", "packing": False, "shuffle_dataset": False}),
    "bradley_terry": ("trl", "Reward", UNCUT),
    "kto": ("trl", "KTO", REFERENCE | UNCUT | {"loss_type": "kto", "desirable_weight": 1.0, "undesirable_weight": 1.0}),
    "orpo": ("trl.experimental.orpo", "ORPO", {}),
    "simpo": (
        "trl.experimental.cpo",
        "CPO",
        {"loss_type": "simpo", "cpo_alpha": 0.0, "simpo_gamma": SIMPO_MARGIN, "label_smoothing": 0.0},
    ),
}
"""By loss: the trainer's module and name, and its settings."""


def fit(
    recipe: Recipe,
    network: Network,
    shop: Workshop,
    hardware: Hardware,
    after_step: AfterStep,
    state: State | None = None,
    **overrides: Any,
) -> None:
    """`overrides` go to TRL's config, and are for settings that change the speed alone."""
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable of that name is read only on import
    datasets.disable_progress_bars()
    logging.getLogger("trl").setLevel(logging.ERROR)
    state, tokenizer = state or State(), load_tokenizer(shop.folder(recipe.base))
    optimizer = make_optimizer(network.to(hardware.device).parameters(), recipe.learning_rate, hardware)
    state.attach(optimizer)
    home, name, settings = TRAINERS[str(recipe.kind.loss)]
    with warnings.catch_warnings(action="ignore"):  # that a trainer is experimental
        module = import_module(home)
    if isinstance(recipe.data, Rollouts):
        data = trl_data.online(recipe, recipe.data, shop, hardware, state.done)
    else:
        schedule = feed.stored_schedule(recipe, recipe.data, shop)[state.done * recipe.batch :]
        data = trl_data.stored(name, schedule, tokenizer.pad_token_id)
    if name == "SFT" and not recipe.dropout:  # its config has no such setting
        disable_dropout_in_model(network)
    with TemporaryDirectory() as scratch, without_loader_threads():
        settings = settings | _settings(recipe, name, hardware, state.done) | overrides
        config = getattr(module, f"{name}Config")(output_dir=scratch, **settings)
        require(
            config.n_gpu <= 1,
            "TRL would spread a run over every visible GPU and multiply its batch; set CUDA_VISIBLE_DEVICES to one.",
        )
        trainer = getattr(module, f"{name}Trainer")(
            model=network,
            args=config,
            processing_class=tokenizer,
            optimizers=(optimizer, linear_decay(optimizer, recipe.steps, state.done)),
            callbacks=[_Relay(after_step, state)],
            **data,
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def _settings(recipe: Recipe, trainer: str, hardware: Hardware, done: int) -> dict[str, Any]:
    """A resumed run is a shorter one, with the rest of the data and of the schedule."""
    prompts, data = recipe.micro_batch or recipe.batch, recipe.data
    settings: dict[str, Any] = {
        "max_steps": recipe.steps - done,
        "max_grad_norm": recipe.max_grad_norm,
        "seed": recipe.seed,
        "per_device_train_batch_size": prompts,
        "gradient_accumulation_steps": recipe.batch // prompts,
        "train_sampling_strategy": "sequential",
        "remove_unused_columns": False,
        "bf16": hardware.arithmetic == "bf16",
        "use_cpu": hardware.device.type == "cpu",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    if trainer != "SFT":
        beta = "center_rewards_coefficient" if trainer == "Reward" else "beta"
        settings |= {beta: recipe.beta, "disable_dropout": not recipe.dropout}
    if isinstance(data, Rollouts):
        settings |= {
            "per_device_train_batch_size": prompts * data.samples,
            "num_generations": data.samples,
            "max_completion_length": data.completion_tokens,
        }
    return settings


class _Relay(TrainerCallback):  # type: ignore[misc]
    def __init__(self, after_step: AfterStep, state: State) -> None:
        self.after_step, self.progress = after_step, state

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.progress.restore_randomness()

    def on_pre_optimizer_step(self, *_: Any, optimizer: Any, **__: Any) -> None:
        drop_overflow(optimizer)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs and self.after_step({ours: float(logs[key]) for key, ours in STATS.items() if key in logs}):
            control.should_training_stop = True
