"""Encoding pending documents on a cluster."""

from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING

from xlnet_retrieval.index.backlog import Progress
from xlnet_retrieval.index.pace import Pace
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.index.ray.model import SharedModel
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.records import Document, Encoded

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Earlier, Engine

JOB_CHARACTERS = 100_000  # a few seconds of one CPU


class ClusterEncoding:
    """The `Encoding` that hands its jobs to a cluster's workers."""

    def __init__(self, cluster: Cluster, core: Shard) -> None:
        self._cluster, self._core = cluster, core

    @property
    def engine(self) -> "Engine":

        return self._encoder.engine

    @property
    def most_jobs(self) -> int:
        return self._cluster.most_jobs

    def job_characters(self, pace: Pace) -> float:
        return JOB_CHARACTERS

    def submit(
        self, documents: list[Document], earlier: "list[Earlier | None]", progress: Progress
    ) -> Future[list[Encoded]]:
        texts = list(map(_for_encoding, documents))
        versions = [version and (_for_encoding(version[0]), version[1]) for version in earlier]
        return self._cluster.submit("encode", texts, self._shared_model, versions)

    def result(self, future: Future[list[Encoded]]) -> list[Encoded]:
        return list(self._cluster.result(future))

    @cached_property
    def _encoder(self) -> "Encoder":
        core = self._core  # whose device is the workers', and may not be here
        return core.loaded_encoder or core.model.load(core.folder, "cpu", "fp32")

    @cached_property
    def _shared_model(self) -> SharedModel:
        return SharedModel.of(self._encoder)


def _for_encoding(document: Document) -> Document:
    """Only what the encoder reads. Metadata may be large, or of a type that workers lack."""
    return Document("-", document.text, document.title, sections=document.sections)
