"""The tasks that run on a Ray cluster. They keep nothing that a lost worker could take with it."""

import logging
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from xlnet_retrieval.corpus.corpus import read_source
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.ray.model import SharedModel
from xlnet_retrieval.records import Document, Encoded
from xlnet_retrieval.subprocesses import Collector

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier, Engine

# Ray gives a worker process one task after another, so each loads the model once.
_engines: dict[tuple[str, str, str], "Engine"] = {}


@dataclass
class FileRead:
    items: list[Document | InputError] = field(default_factory=list)
    messages: list[tuple[str, int, str]] = field(default_factory=list)  # what its reader logged


def encode_documents(
    model: SharedModel,
    device: str,
    precision: str,
    documents: list[Document],
    earlier: "list[Earlier | None]",
) -> list[Encoded]:
    if (key := (model.fingerprint, device, precision)) not in _engines:
        limit_threads(1)  # there is a worker for each CPU
        _engines.clear()
        _engines[key] = model.load(device, precision).engine
    return _engines[key].encode_documents(documents, earlier=earlier)


def read_files(sources: list[Source], directory: str) -> list[FileRead | None]:
    """None stands for a file that this machine does not have just as the caller sees it."""
    log.setLevel(logging.INFO)
    with suppress(OSError), chdir(directory):
        return [_read(source) if _is_here(source) else None for source in sources]
    return [None] * len(sources)


def _is_here(source: Source) -> bool:
    with suppress(OSError):
        status = source.path.stat()
        return (status.st_size, status.st_mtime) == (source.size, source.modified)
    return False


def _read(source: Source) -> FileRead:
    result = FileRead()
    log.addHandler(handler := Collector(result.messages.append))
    try:
        result.items += read_source(source)
    finally:
        log.removeHandler(handler)
    return result
