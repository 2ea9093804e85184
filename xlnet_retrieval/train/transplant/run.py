"""A whole transplant: fit the changes and the head, write the model, and measure it."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from xlnet_retrieval.encoder.bundle import Bundle, load_transplant, write_profile
from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.encoder.engine import with_fitted_head
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.files import staged_folder
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.checkpoint import write_tensors
from xlnet_retrieval.model.files import digest, file_digest, write_json
from xlnet_retrieval.model.folder import WalkSettings, weight_files
from xlnet_retrieval.model.weights import Weights
from xlnet_retrieval.train.corpus import CorpusSource, corpus_of, require_text, sample_corpus
from xlnet_retrieval.train.export import head_sample
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.run_folder import claim, require_usable, start_run, write_record
from xlnet_retrieval.train.loop.runtime import Runtime, memory_advice, open_runtime
from xlnet_retrieval.train.loop.settings import LoopSettings
from xlnet_retrieval.train.loop.task import MicroBatch, Task
from xlnet_retrieval.train.loop.trainer import Progress, train
from xlnet_retrieval.train.transplant.closeness import closeness
from xlnet_retrieval.train.transplant.embedder import Embedder, read_embedder
from xlnet_retrieval.train.transplant.fit import Transplant
from xlnet_retrieval.train.transplant.settings import TransplantConfig
from xlnet_retrieval.train.transplant.student import TEXT_SEGMENT
from xlnet_retrieval.train.transplant.windows import MOST_CHARACTERS, Windows, sources_at_hand

logger = logging.getLogger(__name__)

DONOR_FILES = ("config.json", "model.safetensors", "tokenizer.json")
KIND = "transplant"
WALK: dict[str, Any] = {
    "segment_length": 64,
    "memory_length": 64,
    "passage_length": 64,
    "part_length": 1536,
}
_HEAD_TEXTS_A_SOURCE, _HEAD_TEXT_CHARACTERS = 25, 2000
_LEAST_HELD_OUT, _MOST_HELD_OUT = 2, 100  # excerpts
# The most words that are swapped: in the text at hand, and in a user's.
_SWAPPED_AT_HAND, _SWAPPED = 0.7, 0.2
_CHECKPOINT_EVERY = 100
_SPREAD_BATCHES = 6
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def transplant(
    donor: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    text: CorpusSource | None = None,
    pooling: str | None = None,
    query_prefix: str | None = None,
    document_prefix: str | None = None,
    steps: int = TransplantConfig.steps,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress | None = None,
) -> dict[str, float]:
    """Make a model for long documents of the BERT-shaped embedder `donor`, and save it in `output`.

    `donor` is a folder or a hub name. `pooling` (`mean` or `cls`) and the prefixes are as it
    declares them, unless given. The fit reads the corpus `text`, or else English that is at hand.
    The same call again resumes. Returns how closely the model matches the donor on held-out text.

    >>> donor = "sentence-transformers/all-MiniLM-L6-v2"
    >>> metrics = transplant(donor, "my-model", text="papers/")  # doctest: +SKIP
    """
    config, folder = TransplantConfig(steps=steps, seed=seed), Path(output).expanduser()
    require_usable(folder, KIND)
    sources = sources_at_hand() if text is None else [_excerpts(text, folder)]
    embedder = read_embedder(
        donor, pooling=pooling, query_prefix=query_prefix, document_prefix=document_prefix
    )
    _log_usage(embedder, asked=(query_prefix, document_prefix) != (None, None))
    counts = [min(max(len(texts) // 5, _LEAST_HELD_OUT), _MOST_HELD_OUT) for texts in sources]
    held_out = [each for texts, n in zip(sources, counts, strict=True) for each in texts[:n]]
    sources = [texts[n:] for texts, n in zip(sources, counts, strict=True)]
    windows = Windows(sources, embedder, _SWAPPED_AT_HAND if text is None else _SWAPPED)

    with open_runtime(device, precision) as runtime, claim(folder, KIND, runtime) as work:
        fitted = fit_transplant(embedder, windows, config, runtime, work, progress)

        def finish() -> dict[str, float]:
            _write_model(folder, fitted, head_sample([t for texts in sources for t in texts]))
            encoder = Encoder.load(folder, device="cpu", precision="fp32")
            metrics = closeness(encoder, embedder, held_out)
            write_record(work / "closeness.json", {"donor": embedder.name, **metrics})
            return metrics

        return runtime.broadcast(runtime.on_main(finish)) or {}


def _excerpts(text: CorpusSource, output: Path) -> list[str]:
    skipped: list[InputError] = []
    excerpts = sample_corpus(corpus_of(text, output, skipped), MOST_CHARACTERS).excerpts
    require_text(skipped, any_text=bool(excerpts))
    return excerpts


def _log_usage(donor: Embedder, asked: bool) -> None:
    dense = f", projected to {len(donor.dense.bias)} dimensions" if donor.dense else ""
    logger.info(
        "%s: %s pooling%s, query prefix %r, document prefix %r",
        *(donor.name, donor.pooling, dense, donor.query_prefix, donor.document_prefix),
    )
    if not (asked or donor.query_prefix or donor.document_prefix):
        logger.info(
            "It declares no prefixes. If its model card asks for some, as those of e5 and bge do, "
            "give --query-prefix and --document-prefix."
        )


class _TransplantTask(Task):
    module: Transplant

    def __init__(
        self, transplant: Transplant, windows: Windows, config: TransplantConfig, runtime: Runtime
    ) -> None:
        self.module, self._windows = transplant, windows
        self._config, self._runtime = config, runtime

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.module.parameter_groups(self._config)

    def carried(self) -> dict[str, torch.Tensor]:
        return {"readout": self.module.readout.moments} if self.module.readout else {}

    def micro_batches(self, step: int) -> list[MicroBatch]:
        config, runtime = self._config, self._runtime
        whole = self._windows.batch(config.seed, step, config.batch_tokens)
        ids = whole.ids[runtime.rank :: runtime.processes]
        if not len(ids):  # more processes than windows; each must still join the backward pass
            return [MicroBatch(whole, 0, share=0.0)]
        return [MicroBatch(replace(whole, ids=ids), ids.numel(), len(ids) / len(whole.ids))]


def fit_transplant(
    donor: Embedder,
    windows: Windows,
    config: TransplantConfig,
    runtime: Runtime,
    work: Path | None = None,
    progress: Progress | None = None,
) -> Transplant:
    """Fit the changes that make the converted donor behave like the donor on `windows`.

    With a `work` folder from `claim`, it keeps its log and checkpoints there, and resumes.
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
    checkpoints = None
    if work is not None:
        weights = digest(*map(file_digest, weight_files(donor.folder)))
        identity = {"donor": weights[:16], **donor.usage(), **windows.identity, **asdict(config)}
        checkpoints = Checkpoints(work, identity, runtime)
        done, remedy = checkpoints.last_step, "this one stays as it is"
        runtime.on_main(lambda: start_run(work.parent, done, settings, remedy))
    torch.manual_seed(config.seed)
    with memory_advice("Use a smaller donor, or a machine with more memory."):
        student = Transplant(donor, config.rank, _DTYPES[runtime.precision]).to(runtime.device)
        batches = [
            windows.batch(config.seed, n, config.batch_tokens) for n in range(_SPREAD_BATCHES)
        ]
        with runtime.accelerator.autocast():
            student.measure_spread(batches)
        task = _TransplantTask(student, windows, config, runtime)
        train(task, settings, runtime, checkpoints, progress or log_progress)
    return student.cpu()


def _write_model(folder: Path, fitted: Transplant, sample: Sequence[str]) -> None:
    donor, model = fitted.donor.embedder, fitted.merged()
    walk = WalkSettings(
        layer=model.config.n_layer,
        text_segment=TEXT_SEGMENT,
        query_prefix=donor.query_prefix.strip(),
        **WALK,
    )
    bundle = Bundle(
        name=str(folder),
        weights=Weights.of(model),
        tokenizer=donor.tokenizer,
        weights_digest="",  # it is taken from the files when they are loaded
        walk=walk,
        tuned=True,
    )
    bundle = with_fitted_head(bundle, sample)
    if bundle.head and (output := fitted.output()):
        made = digest(bundle.head_digest, [array.tolist() for array in vars(output).values()])
        bundle = replace(bundle, head=replace(bundle.head, output=output), head_digest=made)
    with staged_folder(folder) as scratch:
        bundle.weights.save(scratch)
        bundle.tokenizer.save(scratch)
        write_profile(bundle, scratch)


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


def write_head(folder: Path, sources: Sequence[Sequence[str]], **walk: Any) -> None:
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
