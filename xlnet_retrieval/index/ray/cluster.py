"""Reading and encoding as tasks on a Ray cluster. Ray runs a lost worker's task again."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from xlnet_retrieval.corpus.corpus import Corpus, replanned
from xlnet_retrieval.errors import ConfigError, RetrievalError, StorageError
from xlnet_retrieval.index.encode import Executor, Progress
from xlnet_retrieval.index.ray.connection import connected, last_line
from xlnet_retrieval.index.ray.reader import ClusterReader
from xlnet_retrieval.index.ray.tasks import encode_documents
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.records import Document, Encoded

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.engine import Earlier

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 4  # of one task
JOB_CHARACTERS = {"cpu": 100_000, "cuda": 2_000_000}  # a few seconds of either
_JOBS_A_WORKER = 3
_RESOURCES = {"cpu": {"num_cpus": 1}, "cuda": {"num_cpus": 0, "num_gpus": 1}}
_PATIENCE_SECONDS = 60
_GO_ON = "What was committed is safe, and the same command goes on from there."


@contextmanager
def joined(address: str, device: str) -> Iterator["Cluster"]:
    """Join a cluster. The tasks that are unfinished at the block's end are cancelled."""
    if device not in ("auto", "cpu", "cuda"):
        raise ConfigError(f"device is {device!r}; on a cluster, use auto, cpu or cuda")
    with connected(address) as ray:
        cluster = Cluster(ray, device)
        try:
            yield cluster
        finally:
            for task in cluster.tasks.values():
                ray.cancel(task)


class Cluster:
    """A cluster's workers. They encode on its GPUs if it has any, and else on its CPUs."""

    def __init__(self, ray: Any, device: str) -> None:
        self._ray, self.tasks = ray, dict[Future, Any]()
        # Without `max_calls`, Ray would end a GPU's worker after each task.
        self._remote = cache(ray.remote(max_retries=MOST_ATTEMPTS - 1, max_calls=0))
        if device == "cuda" and not self.workers("cuda"):
            raise ConfigError("device is 'cuda', but the Ray cluster has no GPU; use auto or cpu")
        self.device = "cuda" if device != "cpu" and self.workers("cuda") else "cpu"
        self._has_answered = False

    def workers(self, device: str) -> int:
        """Count the CPUs or GPUs as they are now, since machines may join."""
        return int(self._ray.cluster_resources().get("GPU" if device == "cuda" else "CPU", 0))

    def most_jobs(self, device: str = "cpu") -> int:
        """How many unfinished tasks keep every worker busy, or wake a cluster that scales."""
        return _JOBS_A_WORKER * max(self.workers(device), 1)

    def reading(self, corpus: Corpus) -> Corpus:
        """Return the same corpus, with its files parsed on the cluster."""
        return replanned(corpus, new_reader=lambda: ClusterReader(corpus, self))

    def executor(self, index: IndexShards) -> Executor:
        kind = "GPUs" if self.device == "cuda" else "CPUs"
        logger.info("Encoding on the Ray cluster's %s: %d", kind, self.workers(self.device))
        return _ClusterExecutor(self, index)

    def submit(self, function: Callable[..., Any], *arguments: Any, device: str = "cpu") -> Future:
        task = self._remote(function).options(**_RESOURCES[device]).remote(*arguments)
        future: Future = task.future()
        self.tasks[future] = task
        return future

    def result(self, future: Future) -> Any:
        """Wait for a task. Its failure is raised as one of our errors."""
        if not self._has_answered and not wait([future], _PATIENCE_SECONDS).done:
            logger.warning("Waiting for the Ray cluster to have a free CPU or GPU")
        self._has_answered, errors = True, self._ray.exceptions
        error = future.exception()
        del self.tasks[future]
        if isinstance(error, errors.RayTaskError):
            if isinstance(error.cause, RetrievalError):
                raise error.cause from None
            raise StorageError(
                f"a Ray worker failed with {type(error.cause).__name__}: {last_line(error.cause)}. "
                f"Each machine needs this release of xlnet-retrieval. {_GO_ON}"
            )
        if isinstance(error, errors.RayError):
            raise StorageError(
                f"Ray lost a job {MOST_ATTEMPTS} times, which may need more memory than its "
                f"workers have ({last_line(error)}). {_GO_ON}"
            )
        return future.result()


@dataclass
class _ClusterExecutor:
    cluster: Cluster
    index: IndexShards

    @property
    def most_jobs(self) -> int:
        return self.cluster.most_jobs(self.cluster.device)

    def job_characters(self) -> float:
        return JOB_CHARACTERS[self.cluster.device]

    def submit(
        self, documents: list[Document], earlier: "list[Earlier | None]", progress: Progress
    ) -> Future[list[Encoded]]:
        device, texts = self.cluster.device, list(map(_for_encoding, documents))
        versions = [version and (_for_encoding(version[0]), version[1]) for version in earlier]
        model = (self.index.shared_model, device, self.index.head.encoders.precisions[device])
        return self.cluster.submit(encode_documents, *model, texts, versions, device=device)

    def result(self, future: Future[list[Encoded]]) -> list[Encoded]:
        return list(self.cluster.result(future))


def _for_encoding(document: Document) -> Document:
    """Keep only what the encoder reads. Metadata may be large."""
    return Document("-", document.text, document.title, sections=document.sections)
