"""What runs on a Ray cluster's machines. It keeps nothing that a lost worker could take with it."""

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

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier, Engine


@dataclass
class FileRead:
    items: list[Document | InputError] = field(default_factory=list)
    messages: list[tuple[int, str]] = field(default_factory=list)  # what its reader logged


class _Noting(logging.Handler):
    def __init__(self, messages: list[tuple[int, str]]) -> None:
        super().__init__()
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append((record.levelno, record.getMessage()))


class Worker:
    def __init__(self, device: str, precision: str) -> None:
        self._device, self._precision = device, precision
        self._engine: Engine | None = None
        limit_threads(1)  # there is a worker for each CPU
        log.setLevel(logging.INFO)

    def ready(self) -> None:
        pass

    def read(self, sources: list[Source], directory: str) -> list[FileRead | None]:
        """None for a file that this machine does not have just as the caller sees it."""
        with suppress(OSError), chdir(directory):
            return [_read(source) if _is_here(source) else None for source in sources]
        return [None] * len(sources)

    def encode(
        self,
        documents: list[Document],
        model: SharedModel,
        earlier: "list[Earlier | None] | None" = None,
    ) -> list[Encoded]:

        if self._engine is None:
            self._engine = model.load(self._device, self._precision).engine
        return self._engine.encode_documents(documents, earlier=earlier)


def _is_here(source: Source) -> bool:
    with suppress(OSError):
        status = source.path.stat()
        return (status.st_size, status.st_mtime) == (source.size, source.modified)
    return False


def _read(source: Source) -> FileRead:
    result = FileRead()
    log.addHandler(handler := _Noting(result.messages))
    try:
        result.items += read_source(source)
    finally:
        log.removeHandler(handler)
    return result
