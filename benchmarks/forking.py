"""Running a function in a forked process, which can be measured by itself."""

import multiprocessing
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")
_FORK = multiprocessing.get_context("fork")


def in_child(function: Callable[[], Result]) -> Result:
    receiving, sending = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=lambda: sending.send(function()))
    child.start()
    sending.close()
    try:
        return receiving.recv()
    except EOFError:
        raise SystemExit("A step failed; its error is above.") from None
    finally:
        child.join()
