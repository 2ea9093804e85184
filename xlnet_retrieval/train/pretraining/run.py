"""The public `pretrain`."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.encoder.bundle import Bundle, load_bundle
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.model.folder import WEIGHTS
from xlnet_retrieval.model.tokenizer import load_tokenizer
from xlnet_retrieval.train.corpus import (
    CorpusSample,
    CorpusSource,
    corpus_of,
    require_text,
    sample_corpus,
    texts_of,
)
from xlnet_retrieval.train.export import HEAD_CHARACTERS, head_sample
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.run_folder import claim, open_output, start_run
from xlnet_retrieval.train.loop.runtime import Runtime, memory_advice, open_runtime
from xlnet_retrieval.train.loop.trainer import train
from xlnet_retrieval.train.pretraining.examples import Examples
from xlnet_retrieval.train.pretraining.models import (
    export,
    require_fitting_precision,
    starting_model,
    trained_walk,
    with_shape_of,
)
from xlnet_retrieval.train.pretraining.objective import Objective
from xlnet_retrieval.train.pretraining.settings import PretrainSettings, chosen_values
from xlnet_retrieval.train.pretraining.streams import split, unigram_losses
from xlnet_retrieval.train.pretraining.task import HeldOut, PretrainTask
from xlnet_retrieval.train.pretraining.token_cache import TokenCache
from xlnet_retrieval.train.pretraining.vocabulary import train_tokenizer
from xlnet_retrieval.train.topics import MOST_RUNS, RUN_TOKENS, topic_table

logger = logging.getLogger(__name__)

_KIND = "pretraining"


def pretrain(
    corpus: CorpusSource,
    output: StrPath,
    *,
    preset: str | None = None,
    from_model: StrPath | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Callable[[dict[str, float]], object] | None = None,
) -> dict[str, float]:
    """Pretrain an XLNet on files, folders or a `read_corpus`, and write it to the folder `output`.

    It starts from `preset` (by default `tiny`) or continues `from_model`. The TOML file `config`
    overrides their settings, and `settings` overrides that. The same call again resumes.
    `progress` gets each step's metrics, as in the log, and the last step's are returned.

    >>> from pathlib import Path
    >>> from xlnet_retrieval import pretrain
    >>> _ = Path("log.txt").write_text(" ".join(f"Ferry {n} left on time." for n in range(300)))
    >>> small = {"steps": 2, "vocab_size": 48, "n_layer": 1, "batch_size": 2}
    >>> metrics = pretrain("log.txt", "my-model", settings=small)
    >>> metrics["step"], Path("my-model/model.safetensors").exists()
    (2, True)
    """
    values = chosen_values(preset, from_model is not None, config, settings or {})
    folder, begun = open_output(output, _KIND, from_model)
    source = None if from_model is None else load_bundle(from_model)
    chosen = PretrainSettings(**(with_shape_of(source, values) if source else values))
    chosen = chosen.as_begun(begun)
    skipped: list[InputError] = []
    documents = corpus_of(corpus, folder, skipped)

    with open_runtime(device, precision) as runtime, memory_advice(_advice(chosen, runtime)):
        require_fitting_precision(source, runtime.precision)
        if chosen.batch_size < runtime.processes:
            raise ConfigError(
                f"batch_size is {chosen.batch_size}; use at least a row for each of the "
                f"{runtime.processes} processes"
            )
        sampling = partial(_sample, documents, skipped, source, chosen)
        found = runtime.on_main(sampling) or CorpusSample("", [])
        found = replace(found, digest=runtime.broadcast(found.digest))
        with claim(folder, _KIND, runtime) as work:
            start = source.identity[:16] if source else "none"
            identity = {"corpus": found.digest, "from_model": start, **chosen.fixed_on_resume()}
            checkpoints = Checkpoints(work, identity, runtime)
            cache = TokenCache(work / "tokens")
            runtime.on_main(
                partial(_prepare, folder, checkpoints, cache, documents, found, source, chosen)
            )
            task = _task(folder, cache, head_sample(found.excerpts), source, chosen, runtime)
            del found  # the tokenizer's sample can take a gigabyte
            return train(task, chosen, runtime, checkpoints, progress)


def _advice(settings: PretrainSettings, runtime: Runtime) -> str:
    """Say what to lower when memory runs out."""
    rows = -(-settings.batch_size // runtime.processes)
    held = 4 * rows * settings.n_layer * settings.memory_length * settings.d_model / 1e9
    advice = "Lower micro_batch, or set recompute = true."
    if held >= 1:
        advice += (
            f" Each process also holds {held:,.0f} GB of segment memory for its {rows:,} rows: "
            "to lessen that, lower batch_size or use more processes."
        )
    return advice


def _sample(
    documents: Corpus,
    skipped: list[InputError],
    source: Bundle | None,
    settings: PretrainSettings,
) -> CorpusSample:
    found = sample_corpus(documents, HEAD_CHARACTERS if source else settings.tokenizer_sample)
    require_text(skipped, any_text=bool(found.excerpts))
    return found


def _prepare(
    folder: Path,
    checkpoints: Checkpoints,
    cache: TokenCache,
    documents: Corpus,
    found: CorpusSample,
    source: Bundle | None,
    settings: PretrainSettings,
) -> None:
    """Start the run, and make the tokenizer and the tokens unless an earlier start has."""
    start_run(folder, checkpoints.last_step, settings, "--from can continue the model there")
    recipe = (
        source.tokenizer.fingerprint if source else [settings.vocab_size, settings.tokenizer_sample]
    )
    origin = {"corpus": found.digest, "tokenizer": recipe}
    if not cache.holds(origin):
        if source:
            tokenizer = source.tokenizer
        elif (folder / WEIGHTS).exists():
            tokenizer = load_tokenizer(folder)
        else:
            logger.info("Training a tokenizer of %s pieces", f"{settings.vocab_size:,}")
            tokenizer = train_tokenizer(found.excerpts, settings.vocab_size)
        cache.write(origin, texts_of(documents), tokenizer)


def _task(
    folder: Path,
    cache: TokenCache,
    sample: list[str],
    source: Bundle | None,
    settings: PretrainSettings,
    runtime: Runtime,
) -> PretrainTask:
    """Build the model and the data."""
    training, held_out = split(cache.ids(), settings)
    tokenizer, walk = load_tokenizer(cache.folder), trained_walk(source, settings)
    torch.manual_seed(settings.seed)
    counts = training.counts(settings.vocab_size)
    topics = None
    if settings.topics:
        texts = training.documents(tokenizer.document_end_id, MOST_RUNS, RUN_TOKENS)
        table = runtime.on_main(partial(topic_table, texts, settings.vocab_size, settings.d_model))
        topics = torch.from_numpy(runtime.broadcast(table))
    model = starting_model(source, tokenizer, settings, counts, topics)
    if runtime.is_main:
        read = settings.steps * settings.streams * settings.reuse_length
        logger.info(
            "Pretraining %.1fM parameters on %s tokens (%.2f passes, unigram entropy %.3f), "
            "on %s in %s%s",
            sum(weight.numel() for weight in model.parameters()) / 1e6,
            f"{len(training):,}",
            read / len(training),
            counts @ unigram_losses(counts) / counts.sum(),
            runtime.device,
            runtime.precision,
            f", with {runtime.processes} processes" if runtime.processes > 1 else "",
        )
    return PretrainTask(
        Objective(model, settings, topics, walk.layer if settings.topics else 0),
        Examples(training, tokenizer, settings, walk.text_segment),
        HeldOut(held_out, tokenizer, settings, counts, walk.text_segment) if held_out else None,
        runtime,
        partial(export, folder, model, tokenizer, walk, sample),
    )
