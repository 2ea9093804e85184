"""Encoding on a cluster. The model is sent to its machines, so that none downloads it."""

import logging
import tempfile
from collections.abc import Generator, Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from xlnet_retrieval.devices import limit_threads
from xlnet_retrieval.encoder.encoder import Encoder
from xlnet_retrieval.encoder.engine import Earlier, Engine
from xlnet_retrieval.encoder.plan import Plan
from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.index.ray.cluster import Cluster, Task
from xlnet_retrieval.records import Document, Encoded

if TYPE_CHECKING:
    from xlnet_retrieval.index.encode import Done, Job, Jobs
    from xlnet_retrieval.index.writer import Progress, Writer

logger = logging.getLogger(__name__)

JOB_TOKENS = {"cpu": 25_000, "cuda": 500_000}  # a few seconds of either

# Ray gives a worker process one task after another, so each loads the model once.
_engines: dict[tuple[str, str, str], Engine] = {}


class SharedModel(NamedTuple):
    """A model in Ray's object store. `engine` and `plans` are for the cluster's processes."""

    files: Any  # Ray's reference to their bytes by name, which a machine fetches only if need be
    fingerprint: str

    @classmethod
    def of(cls, cluster: Cluster, encoder: Encoder) -> Self:
        if (files := cluster.models.get(encoder.fingerprint)) is None:
            with tempfile.TemporaryDirectory() as folder:
                encoder.save(folder)
                files = cluster.ray.put({f.name: f.read_bytes() for f in Path(folder).iterdir()})
            cluster.models = {encoder.fingerprint: files}
        return cls(files, encoder.fingerprint)

    def engine(self, device: str, precision: str) -> Engine:
        import ray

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


def encode_on_cluster(
    writer: "Writer", jobs: "Jobs", progress: "Progress"
) -> Generator["Done", None, None]:
    """Yield the finished jobs, a job for each worker at a time, which takes a few seconds."""
    cluster, encoders = writer.cluster, writer.index.head.encoders
    assert cluster
    device = cluster.device_for(encoders.device)
    kind = "GPUs" if device == "cuda" else "CPUs"
    logger.info("Encoding on the Ray cluster's %s: %d", kind, cluster.workers(device))
    model = (SharedModel.of(cluster, writer.encoder), device, encoders.precisions[device])

    def task(job: "Job") -> "Task[Job]":
        earlier = [version and (_bare(version[0]), version[1]) for version in job.earlier]
        return Task(job, (*model, list(map(_bare, job.new.values())), earlier), job.characters)

    tasks = map(task, jobs(lambda: JOB_TOKENS[device]))
    with cluster.map(encode_documents, tasks, device) as results:
        while done := list(islice(results, max(cluster.workers(device), 1))):
            for job, encodings in done:
                progress(sum(encoded.tokens for encoded in encodings), job.characters)
            yield done


def encode_documents(
    model: SharedModel,
    device: str,
    precision: str,
    documents: list[Document],
    earlier: list[Earlier | None],
) -> list[Encoded]:
    return model.engine(device, precision).encode_documents(documents, earlier=earlier)


def _bare(document: Document) -> Document:
    """Keep only what the encoder reads. Metadata may be large."""
    return Document("-", document.text, document.title, sections=document.sections)
