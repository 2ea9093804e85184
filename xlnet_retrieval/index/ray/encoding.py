"""Encoding on a cluster. The model is sent to its machines, so that none downloads it."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.encoder.plan import Plan
from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.records import Document, Encoded

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Earlier, Engine

JOB_TOKENS = {"cpu": 25_000, "cuda": 500_000}  # a few seconds of either

# Ray gives a worker process one task after another, so each loads the model once.
_engines: dict[tuple[str, str, str], "Engine"] = {}


class SharedModel(NamedTuple):
    """A model in Ray's object store. Its methods run on the cluster's workers."""

    files: Any  # Ray's reference to {file name: bytes}, which a machine fetches at first use
    fingerprint: str

    @classmethod
    def of(cls, cluster: Cluster, encoder: "Encoder") -> Self:
        if (files := cluster.models.get(encoder.fingerprint)) is None:
            with tempfile.TemporaryDirectory() as folder:
                encoder.save(folder)
                files = cluster.ray.put({f.name: f.read_bytes() for f in Path(folder).iterdir()})
            cluster.models = {encoder.fingerprint: files}
        return cls(files, encoder.fingerprint)

    def engine(self, device: str, precision: str) -> "Engine":
        import ray

        from xlnet_retrieval.encoder.encoder import Encoder

        if (key := (self.fingerprint, device, precision)) not in _engines:
            limit_threads(1)  # there is a worker for each CPU
            _engines.clear()
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                for name, content in ray.get(self.files).items():
                    Path(folder, name).write_bytes(content)
                encoder = Encoder.load(folder, device=device, precision=precision)
            if encoder.fingerprint != self.fingerprint:
                raise ModelError(
                    "a Ray worker would make other vectors from the index's model. "
                    "Install this release of xlnet-retrieval on every machine of the cluster."
                )
            _engines[key] = encoder.engine
        return _engines[key]

    def plans(self, documents: list[Document]) -> Iterable[Plan]:
        return self.engine("cpu", "fp32").planner.plans(documents)


def encode_documents(
    model: SharedModel,
    device: str,
    precision: str,
    documents: list[Document],
    earlier: "list[Earlier | None]",
) -> list[Encoded]:
    return model.engine(device, precision).encode_documents(documents, earlier=earlier)


def bare(document: Document) -> Document:
    """Keep only what the encoder reads. Metadata may be large."""
    return Document("-", document.text, document.title, sections=document.sections)
