"""Adding documents that a cluster encodes. They are committed here, in the order given."""

import tempfile
from collections import deque
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from xlnet_retrieval.index.intake import Incoming
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.index.writer import Writer
from xlnet_retrieval.records import Document, Encoded

JOB_CHARACTERS = 100_000  # a few seconds of one CPU


class _Sent(NamedTuple):
    batch: list[Incoming]
    known: dict[bytes, Encoded]
    fresh: list[Incoming]
    future: Future | None  # of the encodings of `fresh`


class ClusterWriter(Writer):
    def __init__(self, cluster: Cluster, *rest: Any) -> None:
        super().__init__(*rest)
        self._cluster = cluster
        self._model: tuple[list[Any], str] | None = None
        self._sent: deque[_Sent] = deque()
        self._ids: set[str] = set()  # of the documents in `_sent`

    def _admit(self, item: Incoming) -> None:
        if item.document.id in self._ids:  # what becomes of it depends on what the store holds
            self._receive(0)
        super()._admit(item)

    def _batch_characters(self) -> float:
        return JOB_CHARACTERS

    def _flush(self) -> None:
        batch, known, places = self._take_batch()
        fresh, future = [batch[at] for at in places], None
        if fresh:
            texts = [_for_encoding(item.document) for item in fresh]
            future = self._cluster.submit("encode", texts, *self._shared_model())
        self._sent.append(_Sent(batch, known, fresh, future))
        self._ids.update(item.document.id for item in batch)
        self._receive(self._cluster.most_jobs)

    def _finish(self) -> None:
        self._flush()
        self._receive(0)

    def _receive(self, most_left: int) -> None:
        """Commit what is ready, and wait for more while over `most_left` jobs are out."""
        sent = self._sent
        try:
            while sent and (len(sent) > most_left or _is_ready(sent[0])):
                jobs = [sent.popleft()]
                while sent and _is_ready(sent[0]):
                    jobs.append(sent.popleft())
                items = [item for job in jobs for item in job.batch]
                encodings: dict[bytes, Encoded] = {}
                for job in jobs:
                    encodings |= job.known | self._encodings(job)
                self._commit(items, encodings)
                self._ids.difference_update(item.document.id for item in items)
        except BaseException:
            sent.clear()  # nothing may be committed out of its turn
            raise
        self._pace.committed()

    def _encodings(self, job: _Sent) -> dict[bytes, Encoded]:
        encoded = self._cluster.result(job.future) if job.future else []
        if self._progress:
            self._progress(sum(e.tokens for e in encoded), sum(i.characters for i in job.fresh))
        return dict(zip((item.content_hash for item in job.fresh), encoded, strict=True))

    def _shared_model(self) -> tuple[list[Any], str]:
        if self._model is None:
            core = self._core  # whose device is the workers', and may not be here
            encoder = core.loaded_encoder or core.model.load(core.folder, "cpu", "fp32")
            with tempfile.TemporaryDirectory() as folder:
                encoder.save(folder)
                files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
            self._model = (self._cluster.share(files), encoder.fingerprint)
        return self._model


def _for_encoding(document: Document) -> Document:
    """Only what the encoder reads. Metadata may be large, or of a type that workers lack."""
    return Document("-", document.text, document.title, sections=document.sections)


def _is_ready(job: _Sent) -> bool:
    """A failed job never is, so that those before it are committed first."""
    return job.future is None or (job.future.done() and not job.future.exception())
