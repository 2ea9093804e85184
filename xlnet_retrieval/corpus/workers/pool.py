"""The pool of worker processes: one for each thread that is parsing, reused from file to file."""

import atexit
import io
import os
import pickle
import pkgutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from xlnet_retrieval.corpus.compression import chunks, random_access
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.corpus.workers import service
from xlnet_retrieval.subprocesses import (
    IdleWorkers,
    Subprocess,
    WorkerEnded,
    can_start_workers,
    import_path,
)

_IDLE_SECONDS = 30


def parse_in_worker(
    function: str, stream: BinaryIO, place: Where, limits: Limits, *arguments: Any
) -> Any:
    """Call `function`, named as MODULE:NAME, in a worker, with a file and the arguments.

    What it returns, raises and logs is returned, raised and logged here. If it crashes or runs
    out of time, an InputError names `place`.
    """
    if service.is_worker() or not can_start_workers():
        with random_access(stream) as file:
            return pkgutil.resolve_name(function)(file, *arguments)
    timeout = limits.parse_timeout
    call = pickle.dumps(arguments)
    path, environment = _path_of(stream), dict(os.environ)
    job = service.ParseJob(function, call, path, timeout, environment, import_path())
    worker, began = _pool.take() or _started(place), time.monotonic()
    try:
        worker.send(job)
        if path is None:
            for piece in chunks(stream, 1 << 20):
                worker.send(piece)
            worker.send(b"")
        reply = worker.receive()
    except WorkerEnded as ended:
        if ended.status == service.TIMED_OUT and time.monotonic() - began >= timeout:
            raise limits.too_slow(place) from None
        raise input_error(
            place,
            f"its parser crashed or was killed ({ended}). "
            "If it is damaged, export it again; if it is huge, split it",
        ) from None
    except BaseException:  # Ctrl-C too
        worker.end()
        raise
    _pool.give_back(worker)
    return reply.result()


def _started(place: Where) -> Subprocess:
    try:
        # Windows cannot delete a folder that a process is in.
        return Subprocess(f"{service.__name__}:answer", Path(sys.executable).parent)
    except WorkerEnded as ended:
        raise input_error(place, f"its parser's process could not start: {ended}") from None


def _path_of(stream: BinaryIO) -> str | None:
    """Return a path by which a worker can open the stream, if it is a plain file."""
    raw = stream.raw if isinstance(stream, io.BufferedReader) else None
    if isinstance(raw, io.FileIO) and isinstance(raw.name, str | Path):
        with suppress(OSError):
            path = Path(str(raw.name)).resolve()
            # /dev/fd/3 names another file in another process.
            if path.parts[1] != "dev" and os.path.samestat(path.stat(), os.fstat(raw.fileno())):
                return str(path)
    return None


_pool = IdleWorkers(_IDLE_SECONDS)
atexit.register(_pool.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.disown)
