"""Worker processes that answer pickled messages on their standard input and output.

One ends when its pipe closes, so it never outlives its caller. They are plain subprocesses, since
multiprocessing would import the user's script again in each. loky does not, but it imports modules
from the working folder, and cannot start inside a worker of `multiprocessing.Pool`.
"""

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from xlnet_retrieval.errors import RetrievalError

_PROGRAM = """
import pkgutil, sys
sys.path[:] = sys.argv[2:]
from xlnet_retrieval.subprocesses import serve
serve(pkgutil.resolve_name(sys.argv[1]))
"""
_GREETING = b"xlnet-retrieval worker\n"


class WorkerEnded(Exception):
    """A worker ended, or never started. The message says how."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


@dataclass
class Reply:
    value: Any = None
    error: Exception | None = None
    messages: list[tuple[str, int, str]] = field(default_factory=list)  # logger, level and text

    def result(self) -> Any:
        """Log here what the worker logged, and return or raise what it did."""
        for name, level, message in self.messages:
            logging.getLogger(name).log(level, message)
        if self.error is not None:
            raise self.error
        return self.value


def can_start_workers() -> bool:
    return not getattr(sys, "frozen", False)  # a frozen program has no Python


def import_path() -> list[str]:
    """List the folders in which a worker must look for modules, to find the same ones."""
    return [str(Path(folder).absolute()) for folder in (*sys.path, str(Path(__file__).parents[1]))]


class Subprocess:
    """One worker and its pipes. One thread at a time may use it."""

    def __init__(self, answer: str, folder: Path | None = None) -> None:
        """Start a worker in `folder` that runs `serve` with the function `answer`, MODULE:NAME."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, answer, *import_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,  # a launcher may hold a pipe open, so none is read to its end
            cwd=folder,
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the worker
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        try:
            said = b"it ended at once"
            for said in self._replies:  # a sitecustomize module may print before the greeting
                if said.endswith(_GREETING):
                    return
            raise WorkerEnded(said.decode(errors="replace").strip())
        except BaseException:
            self.end()
            raise

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        with suppress(OSError):  # a worker that has died is found out when its reply is due
            _send(self._requests, message)

    def receive(self) -> Reply:
        """Wait for the next reply, or raise `WorkerEnded`."""
        with suppress(Exception):  # what a dying launcher prints can fail to unpickle in any way
            return cast(Reply, pickle.load(self._replies))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self.end()
        raise WorkerEnded(_spelled(status), status)

    def kill(self) -> None:
        """Kill the worker, with any program that it runs. Any thread may."""
        if self.is_alive():
            with suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)

    def end(self) -> int:
        """Kill the worker, and return its exit status."""
        self.kill()
        self.close_pipes()
        return self._process.wait()

    def close_pipes(self) -> None:
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


class IdleWorkers:
    """Workers that wait for reuse. Each is ended after `seconds`, so a quiet program has none."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        self._idle: dict[Subprocess, threading.Timer] = {}

    def take(self) -> Subprocess | None:
        with self._lock:
            while self._idle:
                worker, timer = self._idle.popitem()
                timer.cancel()
                if worker.is_alive():
                    return worker
                worker.end()
        return None

    def give_back(self, worker: Subprocess) -> None:
        timer = threading.Timer(self._seconds, self._retire, [worker])
        timer.daemon = True
        with self._lock:
            self._idle[worker] = timer
            timer.start()

    def _retire(self, worker: Subprocess) -> None:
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
            worker.is_alive()  # Popen then knows that it is not our child, and does not warn
        self._lock, self._idle = threading.Lock(), {}


def _spelled(status: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-status).name
    return f"exit status {status}"


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve(answer: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """In a worker, reply to each message. `answer` gets it, and a function that reads another."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):  # a library that prints must not disturb the messages
        os.dup2(nowhere, standard)
    inbox: queue.Queue[Any] = queue.Queue(maxsize=2)
    threading.Thread(target=_receive, args=(requests, inbox), daemon=True).start()
    replies.write(_GREETING)
    replies.flush()
    while True:
        message, reply = inbox.get(), Reply()
        logging.getLogger("xlnet_retrieval").handlers = [Collector(reply.messages.append)]
        try:
            reply.value = answer(message, inbox.get)
        except Exception as error:
            reply.error = _picklable(error)
        _send(replies, reply)


def _receive(requests: IO[bytes], inbox: "queue.Queue[Any]") -> None:
    """Pass messages on. The pipe closes when the caller ends, and then so does this process."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def _picklable(error: Exception) -> Exception:
    """Replace a library's own error, which might not survive pickling, by a plain one."""
    is_known = isinstance(error, RetrievalError) or type(error).__module__ == "builtins"
    return error if is_known else RuntimeError(repr(error))


class Collector(logging.Handler):
    """Passes on each record as `Reply.messages` holds it."""

    def __init__(self, keep: Callable[[tuple[str, int, str]], object]) -> None:
        super().__init__()
        self._keep = keep

    def emit(self, record: logging.LogRecord) -> None:
        self._keep((record.name, record.levelno, record.getMessage()))
