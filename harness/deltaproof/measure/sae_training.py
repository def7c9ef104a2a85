"""Training an SAE for each block with SAELens, on the base model's own samples."""

import io
import json
from collections.abc import Iterator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.saes.sae import SAEMetadata
from sae_lens.training.sae_trainer import SAETrainer
from torch import Tensor

from deltaproof import progress
from deltaproof.cache.stage import Workshop
from deltaproof.hardware import Hardware, detect
from deltaproof.lm.policy import Policy
from deltaproof.lm.prompts import cycle, load_prompts
from deltaproof.lm.sampling import Stream, sample
from deltaproof.measure.activations import token_streams
from deltaproof.measure.feature_specs import TrainedSAEs
from deltaproof.measure.saes import hook_name


def train_saes(spec: TrainedSAEs, shop: Workshop, out: Path) -> None:
    hardware = detect(shop.device)
    policy = Policy.load(shop.folder(spec.base), hardware)
    torch.manual_seed(spec.seed)
    count = -(-spec.tokens // spec.sequence_tokens)
    prompts = list(cycle(load_prompts(shop, spec.prompts, policy.tokenizer), 0, count))
    samples = sample(policy, prompts, max(1, spec.sequence_tokens - spec.prompts.tokens), Stream("saes", spec.seed))
    sequences = [prompt + one.tokens for prompt, one in zip(prompts, samples, strict=True)]
    batches = [streams.bfloat16().cpu() for streams, _ in token_streams(policy, sequences)]  # half the memory
    for layer in progress.track(range(len(batches[0])), spec.label):
        streams = torch.cat([batch[layer] for batch in batches]).to(hardware.device, torch.float32)
        sae = train_sae(spec, streams - streams.mean(1, keepdim=True), hardware)
        sae.cfg.metadata = SAEMetadata(
            hook_name=hook_name(layer), prepend_bos=True, model_from_pretrained_kwargs={"center_writing_weights": True}
        )
        _, config = sae.save_inference_model(out / hook_name(layer))
        # SAELens orders the keys anew in each process, which would give equal SAEs unequal hashes.
        config.write_text(json.dumps(json.loads(config.read_bytes()), sort_keys=True))


def train_sae(spec: TrainedSAEs, streams: Tensor, hardware: Hardware) -> Any:
    width, device = streams.shape[1], str(hardware.device)
    config = TopKTrainingSAEConfig(
        d_in=width,
        d_sae=spec.expansion * width,
        k=spec.k,
        device=device,
        normalize_activations="expected_average_only_in",
        rescale_acts_by_decoder_norm=False,
        aux_loss_coefficient=0.0,
        decoder_init_norm=1.0,
    )
    sae = TopKTrainingSAE(config)
    steps = max(1, spec.epochs * len(streams) // spec.batch)
    settings = SAETrainerConfig(
        total_training_samples=steps * spec.batch,
        train_batch_size_samples=spec.batch,
        lr=spec.learning_rate,
        lr_end=0.0,
        lr_decay_steps=steps // 3,
        device=device,
        autocast=hardware.arithmetic == "bf16",
    )
    trainer = SAETrainer(settings, sae, _endless(streams, spec.batch))
    trainer.activation_scaler.scaling_factor = scale = width**0.5 / streams.norm(dim=1).mean().item()
    with torch.no_grad():
        sae.b_dec.copy_(scale * streams.mean(0))
        sae.W_enc.mul_(0.3)
    with redirect_stderr(io.StringIO()):  # SAELens has no switch for its own progress bar
        return trainer.fit()


def _endless(streams: Tensor, size: int) -> Iterator[Tensor]:
    while True:
        for rows in torch.randperm(len(streams)).split(size):
            yield streams[rows]
