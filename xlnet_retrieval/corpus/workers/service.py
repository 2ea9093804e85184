"""What a worker process does: take a file, parse it against the clock, and send back the result.

Messages are pickles on the worker's standard input and output. The caller sends a `Request`, and
then, unless that names a path, the file's bytes in pieces and an empty piece. The worker sends
`True` once it has started, and a `Reply` for each request.
"""

import faulthandler
import logging
import os
import pickle
import pkgutil
import queue
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from xlnet_retrieval.errors import RetrievalError

TIMED_OUT = 1  # the exit status with which faulthandler ends a process
_BYTES_FOR_EACH_TIMEOUT = 10_000_000
_SPOOLED_BYTES = 1 << 24
_LONGEST_TIMEOUT = 2_000_000  # seconds; Windows cannot wait much longer

_timeout: float | None = None  # set in a worker only


@dataclass(frozen=True)
class Request:
    function: str  # as MODULE:NAME. It is called with the open file and the arguments
    arguments: bytes  # pickled apart, since they may need `import_path`
    path: str | None
    timeout: float
    environment: dict[str, str]
    import_path: list[str]


@dataclass
class Reply:
    value: Any = None
    error: Exception | None = None
    messages: list[tuple[str, int, str]] = field(default_factory=list)  # logger, level and text


def is_worker() -> bool:
    return _timeout is not None


def restart_clock(timeouts: float = 1) -> None:
    """Give the parser its whole time limit again. A parser calls this for each page."""
    if _timeout is not None:
        # This timer runs outside the interpreter, so it fires even if native code holds the GIL.
        seconds = min(_timeout * timeouts, _LONGEST_TIMEOUT)
        faulthandler.dump_traceback_later(seconds, exit=True)


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """Answer requests until the caller has gone."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):  # a library that prints must not disturb the messages
        os.dup2(nowhere, standard)
    inbox: queue.Queue[Any] = queue.Queue(maxsize=2)
    threading.Thread(target=_receive, args=(requests, inbox), daemon=True).start()
    send(replies, True)
    while True:
        send(replies, _answer(inbox.get(), inbox))


def _receive(requests: IO[bytes], inbox: "queue.Queue[Any]") -> None:
    """Pass messages on. The pipe closes when the caller ends, however it ends, and so do we."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


def _answer(request: Request, inbox: "queue.Queue[Any]") -> Reply:
    global _timeout
    _timeout, reply = request.timeout, Reply()
    sys.path[:] = request.import_path
    os.environ.clear()
    os.environ.update(request.environment)
    logging.getLogger("xlnet_retrieval").handlers = [_Collector(reply)]
    try:
        with _opened(request.path, inbox) as file:
            function = pkgutil.resolve_name(request.function)
            arguments = pickle.loads(request.arguments)
            restart_clock(max(1, file.seek(0, os.SEEK_END) / _BYTES_FOR_EACH_TIMEOUT))
            file.seek(0)
            reply.value = function(file, *arguments)
    except Exception as error:
        reply.error = portable(error)
    faulthandler.cancel_dump_traceback_later()
    return reply


def portable(error: Exception) -> Exception:
    """The error, or a stand-in if it is a library's own, which might not survive pickling."""
    is_known = isinstance(error, RetrievalError) or type(error).__module__ == "builtins"
    return error if is_known else RuntimeError(repr(error))


@contextmanager
def _opened(path: str | None, inbox: "queue.Queue[Any]") -> Iterator[IO[bytes]]:
    if path is not None:
        with Path(path).open("rb") as file:
            yield file
        return
    with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as copy:
        pieces = iter(inbox.get, b"")
        try:
            for piece in pieces:
                copy.write(piece)
        finally:
            for _ in pieces:  # after a full disk, the rest must not be taken for a request
                pass
        yield copy


class _Collector(logging.Handler):
    def __init__(self, reply: Reply) -> None:
        super().__init__()
        self._messages = reply.messages

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append((record.name, record.levelno, record.getMessage()))
