"""The pool of worker processes: one for each thread that is parsing, reused from file to file.

Workers are plain subprocesses. multiprocessing would import the user's script again in each.
"""

import atexit
import functools
import io
import logging
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from xlnet_retrieval.corpus.compression import chunks, random_access
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where, input_error
from xlnet_retrieval.corpus.source import Reader, Source
from xlnet_retrieval.corpus.workers import service
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

_IDLE_SECONDS = 30
_PIPE_ERRORS = (EOFError, OSError, pickle.UnpicklingError)
# The corpus package is entered without running its __init__, which imports every reader.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from importlib.util import find_spec, module_from_spec
sys.modules["xlnet_retrieval.corpus"] = module_from_spec(find_spec("xlnet_retrieval.corpus"))
from xlnet_retrieval.corpus.workers.service import serve
serve()
"""


def in_worker(reader: Reader) -> Reader:
    """Make a reader run in a worker. A file's documents come back together, once all are read."""
    return functools.partial(_read_in_worker, reader)


def _read_in_worker(
    reader: Reader, source: Source, stream: BinaryIO
) -> Iterator[Document | InputError]:
    sendable = replace(source, spool=None)
    function = f"{__name__}:_read_whole"
    items, error = parse_in_worker(function, stream, source.path, source.limits, reader, sendable)
    yield from items
    if error is not None:
        raise error


def _read_whole(
    file: BinaryIO, reader: Reader, source: Source
) -> tuple[list[Document | InputError], Exception | None]:
    items = []
    try:
        for item in reader(source, file):
            items.append(item)
            service.restart_clock()
    except Exception as error:
        return items, service.portable(error)
    return items, None


def parse_in_worker(
    function: str, stream: BinaryIO, place: Where, limits: Limits, *arguments: Any
) -> Any:
    """Call `function`, named as MODULE:NAME, in a worker, with a file and the arguments.

    What it returns, raises and logs is returned, raised and logged here. If it crashes or runs
    out of time, an InputError names `place`.
    """
    if service.is_worker() or getattr(sys, "frozen", False):  # a frozen program has no Python
        with random_access(stream) as file:
            return pkgutil.resolve_name(function)(file, *arguments)
    timeout = limits.parse_timeout
    call = pickle.dumps(arguments)
    path, environment = _path_of(stream), dict(os.environ)
    request = service.Request(function, call, path, timeout, environment, _import_path())
    worker = _pool.take() or _Worker(place)
    try:
        reply = worker.ask(request, stream, place, limits)
    except BaseException:  # Ctrl-C too
        worker.end()
        raise
    _pool.give_back(worker)
    for name, level, message in reply.messages:
        logging.getLogger(name).log(level, message)
    if reply.error is not None:
        raise reply.error
    return reply.value


def _import_path() -> list[str]:
    """Where this process finds modules, and where it found this package."""
    return [str(Path(folder).absolute()) for folder in (*sys.path, str(Path(__file__).parents[3]))]


def _path_of(stream: BinaryIO) -> str | None:
    """Where a worker can open the stream for itself, if it is a plain file."""
    raw = stream.raw if isinstance(stream, io.BufferedReader) else None
    if isinstance(raw, io.FileIO) and isinstance(raw.name, str | Path):
        with suppress(OSError):
            path = Path(str(raw.name)).resolve()
            # /dev/fd/3 names another file in another process.
            if path.parts[1] != "dev" and os.path.samestat(path.stat(), os.fstat(raw.fileno())):
                return str(path)
    return None


class _Worker:
    """One worker process and its pipes."""

    def __init__(self, place: Where) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *_import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=Path(sys.executable).parent,  # Windows cannot delete a folder that a process is in
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the worker
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        try:
            with cast(IO[bytes], self._process.stderr) as errors:
                complaint = errors.read()  # the worker closes it once it has started
            self._await_start(place, complaint.decode(errors="replace"))
        except BaseException:
            self.end()
            raise

    def _await_start(self, place: Where, complaint: str) -> None:
        greeting = pickle.dumps(True, pickle.HIGHEST_PROTOCOL)
        seen = b""
        while not seen.endswith(greeting):  # a sitecustomize module may have printed first
            if not (byte := self._replies.read(1)):
                cause = complaint.strip().rpartition("\n")[2] or "it ended at once"
                raise input_error(place, f"its parser's process could not start: {cause}")
            seen += byte

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self, request: service.Request, stream: BinaryIO, place: Where, limits: Limits
    ) -> service.Reply:
        began = time.monotonic()
        self._send(request)
        if request.path is None:
            for piece in chunks(stream, 1 << 20):
                self._send(piece)
            self._send(b"")
        with suppress(*_PIPE_ERRORS):
            return cast(service.Reply, pickle.load(self._replies))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self.end()
        if status == service.TIMED_OUT and time.monotonic() - began >= request.timeout:
            raise limits.too_slow(place)
        raise input_error(
            place,
            f"its parser crashed or was killed ({_spelled(status)}). "
            "If it is damaged, export it again; if it is huge, split it",
        )

    def _send(self, message: object) -> None:
        with suppress(OSError):  # a worker that has died is found out when its reply is due
            service.send(self._requests, message)

    def end(self) -> int:
        """Kill the worker, with any program that it runs, and return its exit status."""
        if self.is_alive():
            with suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
        self.close_pipes()
        return self._process.wait()

    def close_pipes(self) -> None:
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


def _spelled(status: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


class _Pool:
    """The idle workers. Each is ended after a while, so that a notebook or server keeps none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[_Worker, threading.Timer] = {}

    def take(self) -> _Worker | None:
        with self._lock:
            while self._idle:
                worker, timer = self._idle.popitem()
                timer.cancel()
                if worker.is_alive():
                    return worker
                worker.end()
        return None

    def give_back(self, worker: _Worker) -> None:
        timer = threading.Timer(_IDLE_SECONDS, self._retire, [worker])
        timer.daemon = True
        with self._lock:
            self._idle[worker] = timer
            timer.start()

    def _retire(self, worker: _Worker) -> None:
        with self._lock:
            if self._idle.pop(worker, None):
                worker.end()

    def close(self) -> None:
        while worker := self.take():
            worker.end()

    def disown(self) -> None:
        """In a forked child, let go of the workers, which are its parent's."""
        for worker in self._idle:
            worker.close_pipes()
            worker.is_alive()  # which learns that it is no child of ours, and so never warns
        self._lock, self._idle = threading.Lock(), {}


_pool = _Pool()
atexit.register(_pool.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.disown)
