"""The public `finetune`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.devices import Device
from xlnet_retrieval.encoder.bundle import Bundle, load_bundle
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.evaluation.runs import Run
from xlnet_retrieval.evaluation.tables import TableSource
from xlnet_retrieval.model import builtin
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.records import Document
from xlnet_retrieval.train.corpus import CorpusSource, corpus_of, require_text, sample_corpus
from xlnet_retrieval.train.export import HEAD_CHARACTERS
from xlnet_retrieval.train.finetuning.data import TrainingData, training_data
from xlnet_retrieval.train.finetuning.models import contrastive_loss, export, with_walk_settings
from xlnet_retrieval.train.finetuning.negatives import mine
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings, chosen_settings
from xlnet_retrieval.train.finetuning.task import FinetuneTask
from xlnet_retrieval.train.finetuning.verdict import announce, dense_run, scratch_index, verdict
from xlnet_retrieval.train.judgments import QuerySource, examples_of, match_judgments
from xlnet_retrieval.train.loop.checkpoints import Checkpoints
from xlnet_retrieval.train.loop.run_folder import (
    WORK,
    claim,
    open_output,
    read_record,
    start_run,
    write_record,
)
from xlnet_retrieval.train.loop.runtime import memory_advice, open_runtime
from xlnet_retrieval.train.loop.trainer import train

logger = logging.getLogger(__name__)

_KIND = "fine-tuning"
_MINED, _VERDICT = "mined.json", "verdict.json"
_TUNE_FURTHER = "--model can tune the model there further"
_ADVICE = 'Lower batch_size or window_passages, or set weights = "lora".'


def finetune(
    corpus: CorpusSource,
    output: StrPath,
    *,
    model: StrPath | None = None,
    queries: QuerySource | None = None,
    qrels: TableSource | None = None,
    encoding: str | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Callable[[dict[str, float]], object] | None = None,
) -> dict[str, float]:
    """Train `model` (or the default) to retrieve from a corpus, and write it to `output`.

    With `queries` and `qrels` it learns from those judgments, and without them from pairs that it
    cuts from the corpus. The TOML file `config` overrides the default settings, and `settings`
    overrides that. The same call again resumes. `progress` gets each step's metrics, with the
    number of `steps`. The last step's are returned, with `ndcg_before`, `ndcg_after` and `ndcg_p`
    for `held_out_queries`, if any could be held out. A result that is no better gets a warning.
    `encoding` names that of the queries' and judgments' files, if they are not Unicode.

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
    chosen = chosen_settings(config, settings or {})
    folder, begun = open_output(output, _KIND, model)
    chosen = chosen.as_begun(begun)
    documents = _documents(corpus, folder)
    judged = None
    if queries is not None and qrels is not None:
        documents = _one_for_each_id(documents)
        judged = match_judgments(queries, qrels, {document.id for document in documents}, encoding)
    source = _source(model, begun, chosen)
    data = training_data(documents, judged, source, chosen)
    chosen = chosen.for_model(
        tuned=source.tuned, width=source.weights.config.d_model, windows=len(data.windows)
    )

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
        identity = inputs | chosen.fixed_on_resume()
        checkpoints, place = Checkpoints(work, identity, runtime), Device.of(runtime.device)
        runtime.on_main(partial(start_run, folder, checkpoints.last_step, chosen, _TUNE_FURTHER))
        searching = partial(_search_before, work, inputs, source, place, data)
        mined = runtime.broadcast(runtime.on_main(searching)) or {}
        batches, held_out = data.batches(mined["queries"], source, chosen)

        contrast = contrastive_loss(source, chosen, data.words())
        if runtime.is_main:
            logger.info(
                "Fine-tuning %s parameters of %s on %s, on %s in %s",
                f"{sum(value.numel() for value in contrast.values):,}",
                source.name,
                f"{len(judged.queries):,} judged queries" if judged else "queries from the text",
                runtime.device,
                runtime.precision,
            )

        def publish() -> None:
            export(folder, source, contrast.weights(), found.excerpts)

        task = FinetuneTask(contrast, batches, held_out, chosen.seed, runtime, publish)
        counted = progress and (lambda metrics: progress(metrics | {"steps": chosen.steps}))
        metrics = train(task, chosen, runtime, checkpoints, counted)
        if not (chosen.held_out_queries and (judged or chosen.cloze)):
            return metrics
        before = mined.get("before", {})
        comparing = partial(_search_after, folder, identity, source, place, data, before)
        return metrics | runtime.broadcast(runtime.on_main(comparing) or {})


def _source(model: StrPath | None, begun: Mapping[str, Any], settings: FinetuneSettings) -> Bundle:
    """Load the model to tune. A resumed run keeps the default model that it began with."""
    if model is None and (begun_with := begun.get("model")):
        for name in (builtin.DEFAULT_MODEL, *builtin.EARLIER_DEFAULTS):
            source = with_walk_settings(load_bundle(name), settings)
            if source.fingerprint[:16] == begun_with:
                return source
    given = builtin.DEFAULT_MODEL if model is None else model
    return with_walk_settings(load_bundle(given), settings)


def _documents(corpus: CorpusSource, folder: Path) -> list[Document]:
    skipped: list[InputError] = []
    documents = [d for d in corpus_of(corpus, folder, skipped) if d.text.strip()]
    require_text(skipped, any_text=bool(documents))
    return documents


def _one_for_each_id(documents: Sequence[Document]) -> list[Document]:
    """Drop repeated ids as an index does: keep the first file's last document with each id."""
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


def _search_before(
    work: Path, inputs: dict[str, str], source: Bundle, device: Device, data: TrainingData
) -> dict[str, Any]:
    """Search with the starting model, unless an earlier start has.

    The result has each judged query's answers and hard negatives as `queries`, and the run of the
    held-out queries as `before`.
    """
    record = read_record(work / _MINED) or {}
    asked = digest(data.held_out.queries)[:16]
    if record.get("inputs") == inputs and record.get("held_out", digest({})[:16]) == asked:
        return record
    record = {"inputs": inputs, "held_out": asked, "queries": {}, "before": {}}
    if data.judged:
        count = f"{len(data.judged.queries):,}"
        logger.info("Indexing the corpus to mine negatives for %s queries", count)
    if data.searched:
        scratch = work / f"index-{digest(inputs, asked)[:8]}"
        with scratch_index(scratch, source, device, data.searched) as index:
            record["queries"] = mine(index, data.judged) if data.judged else {}
            record["before"] = dense_run(index, data.held_out)
    write_record(work / _MINED, record)
    return record


def _search_after(
    folder: Path,
    identity: dict[str, Any],
    source: Bundle,
    device: Device,
    data: TrainingData,
    before: Run,
) -> dict[str, float]:
    """Say whether the model in `folder` finds the held-out queries' answers better."""
    if not data.held_out.queries:
        lack = "judged queries" if data.judged else "sentences"
        logger.warning("there are too few %s to hold any out, so the result is untested", lack)
        return {}
    work, record = folder / WORK, read_record(folder / WORK / _VERDICT) or {}
    if record.get("identity") != identity:
        logger.info("Searching with the tuned model")
        with scratch_index(
            work / "index-tuned", load_bundle(folder), device, data.searched
        ) as index:
            metrics = verdict(before, dense_run(index, data.held_out), data.held_out)
        write_record(work / _VERDICT, record := {"metrics": metrics, "identity": identity})
    announce(record["metrics"], source.name, judged=bool(data.judged))
    return dict(record["metrics"])
