"""The public `finetune`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.devices import Device
from xlnet_retrieval.encoder.bundle import Bundle, load_bundle
from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.evaluation.tables import TableSource
from xlnet_retrieval.files import writing
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.records import Document
from xlnet_retrieval.train.corpus import CorpusSource, corpus_of, require_text, sample_corpus
from xlnet_retrieval.train.export import HEAD_CHARACTERS
from xlnet_retrieval.train.finetuning.batches import Batch, Batches
from xlnet_retrieval.train.finetuning.models import contrastive_loss, export, with_walk_settings
from xlnet_retrieval.train.finetuning.negatives import Mined, judged_questions, mine
from xlnet_retrieval.train.finetuning.questions import Question, Text, tokenised
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings, chosen_settings
from xlnet_retrieval.train.finetuning.task import FinetuneTask
from xlnet_retrieval.train.judgments import Judged, QuerySource, examples_of, line_up
from xlnet_retrieval.train.loop.checkpoints import Checkpoints, saved_identity
from xlnet_retrieval.train.loop.run_folder import (
    WORK,
    claim,
    read_record,
    require_usable,
    start_run,
    write_record,
)
from xlnet_retrieval.train.loop.runtime import Runtime, memory_advice, open_runtime
from xlnet_retrieval.train.loop.trainer import train

logger = logging.getLogger(__name__)

_KIND = "fine-tuning"
_MINED = "mined.json"
_HELD_OUT_ONE_IN, _HELD_OUT_BATCHES = 25, 4
_TUNE_FURTHER = "--model can tune the model there further"
_ADVICE = 'Lower batch_size or window_passages, or set weights = "lora".'


def finetune(
    corpus: CorpusSource,
    output: StrPath,
    *,
    model: StrPath | None = None,
    queries: QuerySource | None = None,
    qrels: TableSource | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Callable[[dict[str, float]], object] | None = None,
) -> dict[str, float]:
    """Train `model` (or the default) to retrieve from a corpus, and write it to `output`.

    With `queries` and `qrels` it learns from those judgments, and without them from pairs that it
    cuts from the corpus. The TOML file `config` overrides the default settings, and `settings`
    overrides that. The same call again resumes. The last step's metrics are returned.

    >>> from pathlib import Path
    >>> from xlnet_retrieval import finetune
    >>> _ = Path("log.txt").write_text(" ".join(f"Ferry {n} left on time." for n in range(50)))
    >>> small = {"steps": 1, "batch_size": 2, "window_passages": 1, "window_queries": 1}
    >>> metrics = finetune("log.txt", "my-retriever", settings=small)
    >>> metrics["step"], Path("my-retriever/model.safetensors").exists()
    (1, True)
    """
    if (queries is None) != (qrels is None):
        raise ConfigError("give both queries and qrels, or neither")
    folder, chosen = Path(output).expanduser(), chosen_settings(config, settings or {})
    require_usable(folder, _KIND)
    documents = _documents(corpus, folder)
    judged = None
    if queries is not None and qrels is not None:
        documents = _one_for_each_id(documents)
        judged = line_up(queries, qrels, {document.id for document in documents})
    source = _source(model, folder, chosen)
    if source.name == str(folder.resolve()):
        raise ConfigError(f"{folder} is the model to tune. Choose a new folder for the result.")
    chosen = chosen.for_model(tuned=source.tuned, width=source.model.config.d_model)
    texts = _tokenised(documents, source)

    found = sample_corpus(documents, HEAD_CHARACTERS)
    labels = judged and (judged.queries, judged.qrels, [document.id for document in documents])
    inputs = {
        "corpus": found.digest,
        "model": source.fingerprint[:16],
        "judgments": digest(labels)[:16] if labels else "none",
    }
    with (
        open_runtime(device, precision) as runtime,
        claim(folder, _KIND, runtime) as work,
        memory_advice(_ADVICE),
    ):
        checkpoints = Checkpoints(work, inputs | chosen.fixed_on_resume(), runtime)
        runtime.on_main(partial(start_run, folder, checkpoints.last_step, chosen, _TUNE_FURTHER))
        questions: Mapping[str, list[Question]] = {}
        if judged:
            mining = partial(_mined, work, inputs, source, documents, judged, runtime)
            mined = runtime.broadcast(runtime.on_main(mining)) or {}
            questions = judged_questions(mined, judged, documents, source)
        batches, held_out = _split(texts, questions, chosen, source.walk.passage_length)

        contrast = contrastive_loss(source, chosen)
        if runtime.is_main:
            logger.info(
                "Fine-tuning %s parameters of %s on %s, on %s in %s",
                f"{sum(value.numel() for value in contrast.values):,}",
                source.name,
                f"{len(questions):,} judged queries" if judged else "pairs cut from the corpus",
                runtime.device,
                runtime.precision,
            )

        def publish() -> None:
            export(folder, source, contrast.weights(), found.excerpts)

        task = FinetuneTask(contrast, batches, held_out, chosen.seed, runtime, publish)
        return train(task, chosen, runtime, checkpoints, progress)


def _source(model: StrPath | None, folder: Path, settings: FinetuneSettings) -> Bundle:
    """Load the model to tune. A run keeps the default and the tokenizer rule that it began with."""
    if begun_with := saved_identity(folder / WORK).get("model"):
        for name in builtin.NAMES if model is None else [model]:
            source = with_walk_settings(load_bundle(name), settings)
            for choice in (source, source.without_comma_rule()):
                if choice.fingerprint[:16] == begun_with:
                    return choice
    name = builtin.DEFAULT_MODEL if model is None else model
    return with_walk_settings(load_bundle(name), settings)


def _documents(corpus: CorpusSource, folder: Path) -> list[Document]:
    skipped: list[InputError] = []
    documents = [d for d in corpus_of(corpus, folder, skipped) if d.text.strip()]
    require_text(skipped, any_text=bool(documents))
    return documents


def _one_for_each_id(documents: Sequence[Document]) -> list[Document]:
    """Keep what an index would: an id stays with its first file, whose last text counts."""
    kept: dict[str, Document] = {}
    for document in documents:
        if kept.get(document.id, document).source == document.source:
            kept[document.id] = document
    if repeated := [name for name, n in Counter(d.id for d in documents).items() if n > 1]:
        logger.warning(
            "%s of the ids have several documents (such as %s); one of each is trained on",
            f"{len(repeated):,}",
            examples_of(repeated),
        )
    return list(kept.values())


def _tokenised(documents: Sequence[Document], source: Bundle) -> list[Text]:
    texts = tokenised(documents, source.tokenizer, source.walk.passage_length)
    total, least = sum(len(text.ids) for text in texts), 4 * source.walk.passage_length
    if total < least:
        raise InputError(f"the corpus has {total:,} tokens; fine-tuning needs at least {least:,}")
    return texts


def _mined(
    work: Path,
    inputs: dict[str, str],
    source: Bundle,
    documents: Sequence[Document],
    judged: Judged,
    runtime: Runtime,
) -> Mined:
    """Mine answers and negatives, or read them if an earlier start has."""
    record = read_record(work / _MINED)
    if not record or record.get("inputs") != inputs:
        encoder = Encoder(Engine(source, Device.of(runtime.device), "fp32"))
        mined = mine(work / f"index-{digest(inputs)[:8]}", encoder, documents, judged)
        with writing(work):
            write_record(work / _MINED, record := {"inputs": inputs, "queries": mined})
    return dict(record["queries"])


def _split(
    texts: Sequence[Text],
    questions: Mapping[str, list[Question]],
    settings: FinetuneSettings,
    passage_length: int,
) -> tuple[Batches, list[Batch]]:
    """Hold out one query in 25, or without judgments one document in 25."""

    def parts(items: list[Any]) -> tuple[list[Any], list[Any]]:
        order, held = (
            np.random.default_rng(0).permutation(len(items)),
            len(items) // _HELD_OUT_ONE_IN,
        )
        return [items[at] for at in order[held:]], [items[at] for at in order[:held]]

    batches = partial(Batches, texts, settings=settings, passage_length=passage_length)
    numbers = [number for number, text in enumerate(texts) if len(text.ids)]
    if questions:
        kept, held = ([q for group in part for q in group] for part in parts([*questions.values()]))
        training, testing = batches(numbers, kept), batches([], held)
    else:
        kept, held = parts(numbers)
        training, testing = batches(kept, []), batches(held, [])
    count = _HELD_OUT_BATCHES if held else 0
    drawn = (testing.draw(np.random.default_rng(seed)) for seed in range(count))
    # With no wrong passage to pick, as in one short document, any model's loss is 0.
    return training, [batch for batch in drawn if not (batch.positive | batch.ignored).all()]
