"""A whole transplant: fit the changes, fit the head, and write what the package ships."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xlnet_retrieval.encoder.bundle import load_transplant, write_profile
from xlnet_retrieval.encoder.engine import with_fitted_head
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.checkpoint import write_tensors
from xlnet_retrieval.model.files import digest, file_digest, write_json
from xlnet_retrieval.model.folder import WalkSettings, weight_files
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.run_folder import claim
from xlnet_retrieval.train.loop.runtime import Runtime, open_runtime
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import MicroBatch, Task
from xlnet_retrieval.train.loop.trainer import Progress, train
from xlnet_retrieval.train.transplant.fit import TEXT_SEGMENT, Transplant, TransplantConfig, Windows

logger = logging.getLogger(__name__)

DONOR_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_HEAD_TEXTS_A_SOURCE, _HEAD_TEXT_CHARACTERS = 25, 2000
_CHECKPOINT_EVERY = 100


class _TransplantTask(Task):
    module: Transplant

    def __init__(
        self, transplant: Transplant, windows: Windows, config: TransplantConfig, runtime: Runtime
    ) -> None:
        self.module, self._windows = transplant, windows
        self._config, self._runtime = config, runtime

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.module.parameter_groups(self._config)

    def micro_batches(self, step: int) -> list[MicroBatch]:
        config, runtime = self._config, self._runtime
        whole = self._windows.batch(np.random.default_rng([config.seed, step]), config.batch_tokens)
        ids = whole.ids[runtime.rank :: runtime.processes]
        if not len(ids):  # more processes than windows; each must still join the backward pass
            return [MicroBatch(whole, 0, share=0.0)]
        return [MicroBatch(replace(whole, ids=ids), ids.numel(), len(ids) / len(whole.ids))]


def fit_changes(
    donor: Path,
    sources: Sequence[Sequence[str]],
    config: TransplantConfig,
    output: Path | None = None,
    *,
    device: str = "cpu",
    precision: str = "fp32",
    progress: Progress | None = None,
) -> dict[str, torch.Tensor]:
    """Fit the changes that make the converted donor behave like the donor on `sources`.

    With an `output` folder it keeps its log and checkpoints there, and resumes from them.
    """
    settings = LoopSettings(
        steps=config.steps,
        seed=config.seed,
        warmup_share=1 / 40,
        weight_decay=0.0,
        adam_beta2=0.98,
        adam_epsilon=1e-8,
        checkpoint_every=_CHECKPOINT_EVERY,
    )
    with ExitStack() as stack:
        runtime, checkpoints = stack.enter_context(open_runtime(device, precision)), None
        torch.manual_seed(config.seed)
        transplant = Transplant(donor, config.rank)
        task = _TransplantTask(transplant, Windows(sources, transplant.tokenizer), config, runtime)
        if output is not None:
            work = stack.enter_context(claim(output, "transplant", runtime))
            weights = digest(*map(file_digest, weight_files(donor)))
            identity = {"donor": weights[:16], "text": digest(sources)[:16], **asdict(config)}
            checkpoints = Checkpoints(work, identity, runtime)
        train(task, settings, runtime, checkpoints, progress or log_progress)
    changes = transplant.changes.tensors()
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in changes.items()}


def log_progress(metrics: dict[str, float]) -> None:
    """Log every fiftieth step's loss."""
    if metrics["step"] % 50 == 0:
        logger.info("Step %d: loss %.3f", metrics["step"], metrics["loss"])


def write_changes(
    folder: Path, repository: str, donor: Path, changes: dict[str, torch.Tensor]
) -> None:
    """Write the changes, and which donor they apply to.

    `donor` is the repository's snapshot in the hub cache, which is named by its revision.
    """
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
