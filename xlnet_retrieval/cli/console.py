"""Tables, and the warnings and progress that go to stderr."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import zip_longest

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 15

Report = Callable[[float, float], None]


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return _CONTROL.sub("\ufffd", text)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"Warning: {message}")


def print_table(rows: list[list[str]]) -> None:
    """To stdout, in aligned columns. A row may stop short."""
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    for row in rows:
        print("  ".join(map(str.ljust, map(printable, row), widths)).rstrip())


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


def show_log() -> None:
    logger = logging.getLogger("xlnet_retrieval")
    logger.handlers = [_ToStderr()]
    logger.setLevel(logging.INFO)
    # Its warnings about retries would only come before our own message.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


@contextmanager
def progress(label: str, unit: str) -> Iterator[Report]:
    """Yield a function that takes the share done and the units done so far.

    A terminal gets a bar, and a log file a line now and then.
    """
    began = said = time.monotonic()

    def status(share: float, units: float) -> str:
        elapsed = max(time.monotonic() - began, 1e-9)
        left = timedelta(seconds=round(elapsed * max(1 - share, 0) / share)) if share else "?"
        return f"{share:4.0%}  {units / elapsed:,.0f} {unit}/s  {left} left"

    def log_line(share: float, units: float) -> None:
        nonlocal said
        if time.monotonic() - said >= _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            note(f"{label} {status(share, units)}")

    if not sys.stderr.isatty():
        yield log_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = (label, BarColumn(), "{task.description}")
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, units: bar.update(
            task, completed=share, description=status(share, units)
        )
