"""Running a function in a forked process, which can be killed or measured by itself."""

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


def killed_after(seconds: float, function: Callable[[], object]) -> bool:
    """Whether the kill came before the function's end."""
    child = _FORK.Process(target=function)
    child.start()
    child.join(seconds)
    child.kill()
    child.join()
    if child.exitcode not in (0, -9):
        raise SystemExit("A step failed before it was killed; its error is above.")
    return child.exitcode != 0
