"""Tables, and the warnings and progress that go to stderr."""

import json
import logging
import os
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import zip_longest
from typing import Protocol

import click

from xlnet_retrieval.text import printable

_SECONDS_BETWEEN_LINES = 15
_RECENT_SECONDS = 60


class Report(Protocol):
    def __call__(self, share: float, units: float, remark: str = "") -> None: ...


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"Warning: {message}")


def print_json(value: object) -> None:
    """Print JSON, escaping too the control characters that it allows: a terminal obeys them."""
    text = json.dumps(value, ensure_ascii=False)
    click.echo(re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text))


def print_table(rows: list[list[str]]) -> None:
    """Print rows to stdout, in aligned columns. A row may stop short."""
    rows = [[printable(re.sub(r"[\t\n]", " ", cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


def show_log() -> None:
    logger = logging.getLogger("xlnet_retrieval")
    logger.handlers = [_ToStderr()]
    logger.setLevel(logging.INFO)
    # huggingface_hub's warnings about retries add nothing to our error message.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


@contextmanager
def progress(label: str, unit: str) -> Iterator[Report]:
    """Yield a function that takes the share done, the units done so far and a remark.

    A terminal gets a bar, and a log file a line now and then.
    """
    said = time.monotonic()
    # Only recent speed counts, since a resumed build skips quickly over finished work.
    marks = deque([(said, 0.0, 0.0)])

    def status(share: float, units: float, remark: str) -> str:
        now = time.monotonic()
        while len(marks) > 1 and now - marks[1][0] >= _RECENT_SECONDS:
            marks.popleft()
        then, share_then, units_then = marks[0]
        if now - marks[-1][0] >= 1:
            marks.append((now, share, units))
        elapsed, gain = max(now - then, 1e-9), share - share_then
        seconds = elapsed * max(1 - share, 0) / gain if gain > 1e-9 else None
        left = "?" if seconds is None else timedelta(seconds=round(seconds))
        speed = (units - units_then) / elapsed
        return f"{share:4.0%}  {speed:,.0f} {unit}/s  {left} left  {printable(remark)}".rstrip()

    def log_line(share: float, units: float, remark: str = "") -> None:
        nonlocal said
        line = status(share, units, remark)
        if time.monotonic() - said >= _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            note(f"{label} {line}")

    if not sys.stderr.isatty():
        yield log_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = (label, BarColumn(), TextColumn("{task.description}", markup=False))
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, units, remark="": bar.update(
            task, completed=share, description=status(share, units, remark)
        )


@contextmanager
def stages() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback that opens a new bar for each thing that is counted."""
    bars: dict[str, Report] = {}

    def show(unit: str, done: int, total: int) -> None:
        if unit not in bars:
            stack.close()
            bars[unit] = stack.enter_context(progress("Scoring", unit))
        bars[unit](done / total, done)

    with ExitStack() as stack:
        yield show
