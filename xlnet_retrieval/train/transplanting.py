"""A whole transplant: fit the changes, fit the head, and write what the package ships."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from xlnet_retrieval.encoder.bundle import load_transplant, write_profile
from xlnet_retrieval.encoder.engine import with_fitted_head
from xlnet_retrieval.encoder.settings import WalkSettings
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.checkpoint import write_tensors
from xlnet_retrieval.model.files import file_digest, write_json
from xlnet_retrieval.train.transplant import TEXT_SEGMENT, Transplant, TransplantConfig, Windows

logger = logging.getLogger(__name__)

DONOR_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_HEAD_TEXTS_A_SOURCE, _HEAD_TEXT_CHARACTERS = 25, 2000


def fit_changes(
    donor: Path, sources: Sequence[Sequence[str]], config: TransplantConfig
) -> dict[str, torch.Tensor]:
    torch.manual_seed(config.seed)
    transplant = Transplant(donor, config.rank)
    windows = Windows(sources, transplant.tokenizer)
    optimiser = torch.optim.AdamW(
        transplant.parameter_groups(config), betas=(0.9, 0.98), weight_decay=0, fused=True
    )
    warm_up = config.steps // 40 + 1
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser,
        lambda step: min(
            (step + 1) / warm_up, (config.steps - step) / max(config.steps - warm_up, 1)
        ),
    )
    for step in range(config.steps):
        batch = windows.batch(np.random.default_rng([config.seed, step]), config.batch_tokens)
        loss = torch.stack(list(transplant(batch).values())).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(transplant.changes.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        if (step + 1) % 50 == 0:
            logger.info("Step %d of %d: loss %.3f", step + 1, config.steps, loss.item())
    return {name: tensor.detach().clone() for name, tensor in transplant.changes.tensors().items()}


def write_changes(
    folder: Path, repository: str, donor: Path, changes: dict[str, torch.Tensor]
) -> None:
    """`donor` is the repository's snapshot in the hub cache, which is named by its revision."""
    folder.mkdir(parents=True, exist_ok=True)
    checksums = {name: file_digest(donor / name) for name in DONOR_FILES}
    record = {"repository": repository, "revision": donor.name, "sha256": checksums}
    write_json(folder / builtin.DONOR, record)
    write_tensors(folder / builtin.CHANGES, changes)


def write_head(folder: Path, sources: Sequence[Sequence[str]], **walk: int) -> None:
    """Fit the token projection to the middles of texts spread evenly through each source."""
    texts = [
        text[len(text) // 2 :][:_HEAD_TEXT_CHARACTERS]
        for source in sources
        for text in source[:: max(1, len(source) // _HEAD_TEXTS_A_SOURCE)][:_HEAD_TEXTS_A_SOURCE]
    ]
    bundle = load_transplant(folder, folder.name)
    settings = WalkSettings(layer=bundle.model.config.n_layer, text_segment=TEXT_SEGMENT, **walk)
    bundle = replace(bundle, walk=settings, tuned=True, ranker=None)
    write_profile(with_fitted_head(bundle, texts), folder)
