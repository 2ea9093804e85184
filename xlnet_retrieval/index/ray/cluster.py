"""A Ray cluster that this process has joined, and the tasks that run on it."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from xlnet_retrieval.errors import ConfigError, RetrievalError, StorageError

logger = logging.getLogger(__name__)

J = TypeVar("J")

_MOST_ATTEMPTS = 4  # of one task
_TASKS_A_WORKER = 3  # in flight, to keep it busy and to make an autoscaling cluster grow
_BYTES_AHEAD = 1_000_000_000
_RESOURCES = {"cpu": {"num_cpus": 1}, "cuda": {"num_cpus": 0, "num_gpus": 1}}
_PATIENCE_SECONDS = 60
_GO_ON = "What was committed is safe, and the same command goes on from there."


class RayTask(NamedTuple, Generic[J]):
    job: J  # stays here, and comes back with the result
    arguments: tuple[Any, ...]
    size: int  # in bytes, roughly


class Cluster:
    """The cluster of one connection to Ray. `connected` makes it."""

    def __init__(self, ray: Any) -> None:
        self.ray, self._has_answered = ray, False
        self.models: dict[str, Any] = {}  # Ray's reference to a model's files, by fingerprint

    def workers(self, device: str) -> int:
        """Count the CPUs or GPUs as they are now, since machines may join."""
        return int(self.ray.cluster_resources().get("GPU" if device == "cuda" else "CPU", 0))

    def device_for(self, asked: str) -> str:
        """Choose what encodes: the cluster's GPUs if it has any, and else its CPUs."""
        if asked not in ("auto", "cpu", "cuda"):
            raise ConfigError(f"device is {asked!r}; on a cluster, use auto, cpu or cuda")
        if asked == "cuda" and not self.workers("cuda"):
            raise ConfigError("device is 'cuda', but the Ray cluster has no GPU; use auto or cpu")
        return "cuda" if asked != "cpu" and self.workers("cuda") else "cpu"

    @contextmanager
    def map(
        self, function: Callable[..., Any], tasks: Iterable[RayTask[J]], device: str = "cpu"
    ) -> Iterator[Iterator[tuple[J, Any]]]:
        """Yield an iterator of each task's job and result, in order. The workers run ahead of it.

        Ray runs a lost worker's task again. Those left at the block's end are cancelled.
        """
        # Without `max_calls`, Ray would end a GPU's worker after each task.
        options = {"max_retries": _MOST_ATTEMPTS - 1, "max_calls": 0, **_RESOURCES[device]}
        remote, sent = self.ray.remote(**options)(function), deque[tuple[RayTask[J], Any]]()

        def oldest() -> tuple[J, Any]:
            task, answer = sent.popleft()
            if not (self._has_answered or self.ray.wait([answer], timeout=_PATIENCE_SECONDS)[0]):
                logger.warning("Waiting for the Ray cluster to have a free CPU or GPU")
            self._has_answered = True
            try:
                return task.job, self.result(answer)
            except self.ray.exceptions.RayError as error:
                raise StorageError(
                    f"Ray lost a job {_MOST_ATTEMPTS} times, which may need more memory than its "
                    f"workers have ({last_line(error)}). {_GO_ON}"
                ) from None

        def results() -> Iterator[tuple[J, Any]]:
            ahead = 0
            for task in tasks:
                sent.append((task, remote.remote(*task.arguments)))
                ahead += task.size
                most = _TASKS_A_WORKER * max(self.workers(device), 1)
                while ahead > _BYTES_AHEAD or len(sent) > most:
                    ahead -= sent[0][0].size
                    yield oldest()
            while sent:
                yield oldest()

        try:
            yield results()
        finally:
            for _, answer in sent:
                self.ray.cancel(answer)

    def result(self, answer: Any, timeout: float | None = None) -> Any:
        """Wait for a call. A failure raises `RetrievalError`, and a lost worker `RayError`."""
        try:
            return self.ray.get(answer, timeout=timeout)
        except self.ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, RetrievalError):
                raise error.cause from None
            raise StorageError(
                f"a Ray worker failed with {type(error.cause).__name__}: {last_line(error.cause)}. "
                f"Each machine needs this release of xlnet-retrieval. {_GO_ON}"
            ) from None


def last_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [repr(error)])[-1].strip()[:300].rstrip(".")
