"""Whether fine-tuning helped: dense search for held-out queries, before and after."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from xlnet_retrieval.devices import Device
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.encoder.engine import Engine
from xlnet_retrieval.evaluation.comparison import compare, format_p
from xlnet_retrieval.evaluation.runs import Run
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.records import Document
from xlnet_retrieval.train.judgments import Judged

logger = logging.getLogger(__name__)

_DEPTH = 20
_CHANCE = 0.05


@contextmanager
def scratch_index(
    folder: Path, model: Bundle, device: Device, documents: Sequence[Document]
) -> Iterator[Index]:
    """Index the documents in `folder`. The index survives an interruption, but not success."""
    with Index.create(folder, Encoder(Engine(model, device, "auto"))) as index:
        index.add(documents)
        yield index
    shutil.rmtree(folder)


def dense_run(index: Index, held_out: Judged) -> Run:
    """Search by vectors alone, which are all that fine-tuning changes."""
    return {
        name: {hit.id: hit.score for hit in index.search(text, _DEPTH, mode="dense", passages=0)}
        for name, text in held_out.queries.items()
    }


def verdict(before: Run, after: Run, held_out: Judged) -> dict[str, float]:
    """Compare the two runs' NDCG@20."""
    old, new = compare({"before": before, "after": after}, held_out.qrels)
    return {
        "held_out_queries": len(held_out.queries),
        "ndcg_before": old.mean,
        "ndcg_after": new.mean,
        "ndcg_p": new.p or 0.0,
    }


def announce(metrics: dict[str, float], source: str, *, judged: bool) -> None:
    """Log a verdict, as a warning unless the tuned model is clearly better."""
    before, after, p = (metrics[f"ndcg_{name}"] for name in ("before", "after", "p"))
    logger.info(
        "NDCG@20 of dense search for %s held-out %s: %.3f before, %.3f after (%s)",
        f"{metrics['held_out_queries']:,}",
        "queries" if judged else "sentences",
        before,
        after,
        format_p(p),
    )
    if after <= before:
        logger.warning(
            "the tuned model is no better (NDCG@20 %.3f before, %.3f after). Keep using %s.",
            before,
            after,
            source,
        )
    elif p >= _CHANCE:
        logger.warning("the gain may be chance. Compare both models on queries of your own.")
