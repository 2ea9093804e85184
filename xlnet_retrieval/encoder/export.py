"""Writing a corpus's vectors for use elsewhere, with no index."""

import logging
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_retrieval.encoder.export_files import Row, vector_file
from xlnet_retrieval.encoder.plan import overlong_run_error
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document, is_blank

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

logger = logging.getLogger(__name__)

BATCH_CHARACTERS, BATCH_DOCUMENTS = 100_000, 1000


def write_embeddings(
    path: str | os.PathLike[str],
    documents: Iterable[Document],
    encoder: "Encoder | None" = None,
    *,
    passages: bool = False,
    on_skip: Callable[[InputError], object] | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> int:
    """Write a vector for each document, or each passage, and return how many there are.

    `NAME.parquet` holds the ids too. Beside `NAME.npy` they go to `NAME.ids.jsonl`, a line for
    each row. Documents are streamed, and an existing file is replaced only by a complete one.
    A document that is empty, or has a million characters with no space, goes to `on_skip` or else
    is logged. `progress` is as for `Index.add`.

    >>> import numpy as np
    >>> documents = [Document("ferry", "The ferry leaves at six."), Document("tide", "High tide.")]
    >>> write_embeddings("vectors.npy", documents)
    2
    >>> np.load("vectors.npy").shape
    (2, 384)
    """
    skip = on_skip or (lambda error: logger.warning("skipped %s", error))
    count = 0
    with vector_file(Path(path).expanduser(), passages) as file:
        for batch in _batches(documents, skip):
            # Here, so that a bad path or an empty corpus is refused before a model is loaded.
            from xlnet_retrieval.encoder.encoder import Encoder

            encoder = encoder or Encoder.load()
            encoded = encoder.engine.read(batch, progress)
            for document, pooled in zip(batch, encoded, strict=True):
                if not len(pooled.offsets):  # control characters have no tokens
                    skip(_empty(document))
                    continue
                vectors = pooled.vectors if passages else pooled.vector[None]
                spans = pooled.offsets.tolist()
                rows = [_row(document, *s) for s in spans] if passages else [{"id": document.id}]
                file.write(rows, vectors, encoder)
                count += len(rows)
        if not count:
            raise InputError(f"there are no documents with text, so {path} was not written")
    return count


def _row(document: Document, start: int, end: int) -> Row:
    page, text = bisect_right(document.page_starts, start) or None, document.text[start:end]
    return {"id": document.id, "start": start, "end": end, "page": page, "text": text}


def _empty(document: Document) -> InputError:
    return InputError(f"{document.id!r}: it is empty")


def _batches(
    documents: Iterable[Document], skip: Callable[[InputError], object]
) -> Iterator[list[Document]]:
    batch, size = [], 0
    for number, document in enumerate(documents):
        if not isinstance(document, Document):
            raise InputError(f"item {number} is {type(document).__name__}; give Document objects")
        if error := _empty(document) if is_blank(document) else overlong_run_error(document):
            skip(error)
            continue
        batch.append(document)
        size += len(document.title) + len(document.text)
        if size >= BATCH_CHARACTERS or len(batch) == BATCH_DOCUMENTS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
