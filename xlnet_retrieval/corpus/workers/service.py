"""What a worker process does: take a file, parse it against the clock, and send back the result.

The caller sends a `ParseJob`, and then, unless that names a path, the file's bytes in pieces and an
empty piece.
"""

import faulthandler
import os
import pickle
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

TIMED_OUT = 1  # the exit status with which faulthandler ends a process
_BYTES_FOR_EACH_TIMEOUT = 10_000_000
_SPOOLED_BYTES = 1 << 24
_LONGEST_TIMEOUT = 2_000_000  # seconds; Windows cannot wait much longer

_timeout: float | None = None  # set in a worker only


@dataclass(frozen=True)
class ParseJob:
    function: str  # as MODULE:NAME. It is called with the open file and the arguments
    arguments: bytes  # pickled apart, since they may need `import_path`
    path: str | None
    timeout: float
    environment: dict[str, str]
    import_path: list[str]


def is_worker() -> bool:
    return _timeout is not None


def restart_clock(timeouts: float = 1) -> None:
    """Give the parser its whole time limit again. A parser calls this for each page."""
    if _timeout is not None:
        # This timer runs outside the interpreter, so it fires even if native code holds the GIL.
        seconds = min(_timeout * timeouts, _LONGEST_TIMEOUT)
        faulthandler.dump_traceback_later(seconds, exit=True)


def answer(job: ParseJob, next_piece: Callable[[], bytes]) -> Any:
    global _timeout
    _timeout = job.timeout
    sys.path[:] = job.import_path
    os.environ.clear()
    os.environ.update(job.environment)
    try:
        with _opened(job.path, next_piece) as file:
            function = pkgutil.resolve_name(job.function)
            arguments = pickle.loads(job.arguments)
            restart_clock(max(1, file.seek(0, os.SEEK_END) / _BYTES_FOR_EACH_TIMEOUT))
            file.seek(0)
            return function(file, *arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _opened(path: str | None, next_piece: Callable[[], bytes]) -> Iterator[IO[bytes]]:
    if path is not None:
        with Path(path).open("rb") as file:
            yield file
        return
    with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as copy:
        pieces = iter(next_piece, b"")
        try:
            for piece in pieces:
                copy.write(piece)
        finally:
            for _ in pieces:  # after a full disk, the rest must not be taken for a request
                pass
        yield copy
