"""Workers on a Ray cluster. A job whose worker is lost goes to another."""

import logging
import math
import queue
import threading
from collections import Counter
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

from xlnet_retrieval.errors import ConfigError, RetrievalError, StorageError
from xlnet_retrieval.index.ray.connection import connected, last_line
from xlnet_retrieval.index.ray.worker import Worker

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 4  # of one job, and of starting one worker
# Results are committed in order, so a GPU needs many jobs to go on with behind a CPU's.
_JOBS_A_WORKER = {"cpu": 3, "cuda": 100}
_RESOURCES = {"cpu": {"num_cpus": 1}, "cuda": {"num_cpus": 0, "num_gpus": 1}}
_POLL_SECONDS = 0.5
_RECOUNT_SECONDS = 10
_PATIENCE_SECONDS = 60
_GO_ON = "What was committed is safe, and the same command goes on from there."


@dataclass
class _Job:
    method: str
    arguments: tuple[Any, ...]
    future: Future = field(default_factory=Future)
    attempts: int = 0


class _Closed(Exception):
    pass


class Cluster:
    """A worker for each CPU and each GPU, with a thread here that hands it one job at a time.

    A program that is connected to Ray already keeps its connection, whatever `address` is.
    """

    def __init__(
        self, address: str, device: str, precisions: dict[str, str], sharers: int = 1
    ) -> None:
        """Join the cluster, and take one in `sharers` of its CPUs and GPUs.

        `precisions` has one for `cpu` and one for `cuda`.
        """
        if device not in ("auto", "cpu", "cuda"):
            raise ConfigError(f"device is {device!r}; on a cluster, use auto, cpu or cuda")
        self._device, self._precisions, self._sharers = device, precisions, sharers
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._workers, self._ready = Counter[str](), set[int]()
        self._closed, self._counted = threading.Event(), monotonic()
        self._error: BaseException | None = None
        self._connection = ExitStack()
        self._ray = self._connection.enter_context(connected(address))
        try:
            self._actor_class = self._ray.remote(Worker)
            self._add_workers()
        except BaseException:
            self.close()
            raise

    @property
    def most_jobs(self) -> int:
        """How many unfinished jobs keep every worker busy."""
        return sum(_JOBS_A_WORKER[kind] * count for kind, count in self._workers.items())

    def submit(self, method: str, *arguments: Any) -> Future:
        """Have some `Worker` run one of its methods."""
        self._check_workers()
        self._jobs.put(job := _Job(method, arguments))
        return job.future

    def result(self, future: Future) -> Any:
        began: float | None = monotonic()
        while not wait([future], _POLL_SECONDS).done:
            self._check_workers()
            if began and not self._ready and monotonic() - began > _PATIENCE_SECONDS:
                logger.warning("Waiting for the Ray cluster to have a free CPU or GPU")
                began = None
        return future.result()

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:  # a call to Ray after its shutdown would start a new cluster
            thread.join()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_workers(self) -> None:
        if self._error:
            raise self._error
        if monotonic() - self._counted > _RECOUNT_SECONDS:
            self._add_workers()

    def _add_workers(self) -> None:
        """Start a worker for each new CPU and GPU. Asking for one wakes a cluster that scales."""
        self._counted, resources = monotonic(), self._ray.cluster_resources()
        gpus = 0 if self._device == "cpu" else int(resources.get("GPU", 0))
        cpus = 0 if self._device == "cuda" else int(resources.get("CPU", 0)) - gpus
        if self._device == "cuda" and not gpus and not self._workers:
            raise ConfigError("device is 'cuda', but the Ray cluster has no GPU; use auto or cpu")
        if not gpus and not self._workers:
            cpus = max(cpus, 1)
        # Rounded up: a worker that finds no room starts when another sharer has finished.
        cpus, gpus = (math.ceil(count / self._sharers) for count in (cpus, gpus))
        if more := Counter(cpu=cpus, cuda=gpus) - self._workers:
            self._workers += more
            counts = (self._workers["cpu"], self._workers["cuda"])
            logger.info("Ray workers: %d on CPUs, %d on GPUs", *counts)
            for kind in more.elements():
                self._threads.append(
                    threading.Thread(target=self._supervise, args=[kind], daemon=True)
                )
                self._threads[-1].start()

    def _supervise(self, kind: str) -> None:
        """Keep one worker alive and busy. Its replacement gets no job until it has started."""
        failed_starts, me = 0, threading.get_ident()
        try:
            while not self._closed.is_set():
                options = self._actor_class.options(**_RESOURCES[kind])
                actor = options.remote(kind, self._precisions[kind])
                try:
                    self._get(actor.ready.remote())
                    self._ready.add(me)
                    failed_starts = 0
                    self._serve(actor)
                except self._ray.exceptions.RayError as error:
                    if (failed_starts := failed_starts + 1) == MOST_ATTEMPTS:
                        raise ConfigError(
                            f"a Ray worker cannot start: {last_line(error)}. Install this "
                            "release of xlnet-retrieval on every machine of the cluster."
                        ) from None
                finally:
                    self._ready.discard(me)
                    self._ray.kill(actor)
        except _Closed:
            pass
        except BaseException as error:
            self._error = error

    def _serve(self, actor: Any) -> None:
        """Hand jobs to one worker until it is lost."""
        while not self._closed.is_set():
            try:
                job = self._jobs.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            try:
                job.future.set_result(self._get(getattr(actor, job.method).remote(*job.arguments)))
            except self._ray.exceptions.RayTaskError as error:
                raised = error.cause
                if not isinstance(raised, RetrievalError):
                    cause = f"{type(raised).__name__}: {last_line(raised)}"
                    raised = StorageError(f"a Ray worker failed with {cause}. {_GO_ON}")
                job.future.set_exception(raised)
            except self._ray.exceptions.RayError as error:
                self._retry(job, error)
                return

    def _retry(self, job: _Job, error: Exception) -> None:
        job.attempts += 1
        if job.attempts < MOST_ATTEMPTS:
            logger.warning("A Ray worker was lost, so another takes over its work")
            self._jobs.put(job)
            return
        job.future.set_exception(
            StorageError(
                f"{MOST_ATTEMPTS} Ray workers were lost on the same job, which may need more "
                f"memory than they have ({last_line(error)}). {_GO_ON}"
            )
        )

    def _get(self, reference: Any) -> Any:
        while not self._closed.is_set():
            with suppress(self._ray.exceptions.GetTimeoutError):
                return self._ray.get(reference, timeout=_POLL_SECONDS)
        raise _Closed
