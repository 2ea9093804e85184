"""What `pretrain` and `finetune` share: options, progress and the last line."""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import click

from xlnet_retrieval.cli.console import note, warn
from xlnet_retrieval.cli.corpus_options import Reading
from xlnet_retrieval.cli.options import PATH, Command, device_option, threads_option
from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.train.loop.settings import PRECISIONS, parse_value

_MOST_WARNINGS = 20
_SECONDS_BETWEEN_LINES = 15


def assignments(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, sign, text = pair.partition("=")
        if not sign:
            raise click.BadParameter(f"write {pair!r} as KEY=VALUE, such as learning_rate=1e-3")
        values[key.strip()] = parse_value(text.strip())
    return values


_OPTIONS = (
    click.option("--output", type=PATH, metavar="DIR", help="For the model and its checkpoints."),
    click.option("--steps", type=click.IntRange(min=1), help="Optimiser updates."),
    click.option("--seed", type=click.IntRange(min=0), help="[default: 0]"),
    click.option("--config", type=PATH, metavar="FILE", help="TOML settings, over the defaults."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=assignments,
        help="One setting, over the file's. May be repeated.",
    ),
    click.option("--print-config", is_flag=True, help="Print all settings as TOML, and stop."),
    device_option,
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        show_default=True,
        help="The arithmetic of products. Weights stay in fp32.",
    ),
    threads_option,
)


def training_options(command: Command) -> Command:
    """The command finds --steps and --seed among its `settings`."""

    @functools.wraps(command)
    def gathered(**given: Any) -> Any:
        for key in ("steps", "seed"):
            if (value := given.pop(key)) is not None:
                given["settings"][key] = value
        return command(**given)

    decorated = cast(Command, gathered)
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def training_corpus(reading: Reading, paths: Iterable[Path], output: Path) -> Corpus:
    """Training reads a corpus more than once, and warns of each skipped file once."""
    said: set[str] = set()

    def skip(error: InputError) -> None:
        if str(error) not in said and len(said) <= _MOST_WARNINGS and _is_first_process():
            said.add(str(error))
            warn(f"skipped {error}" if len(said) <= _MOST_WARNINGS else "and more like these")

    return reading.corpus(paths, skip, outputs=[output])


def report_training(metrics: dict[str, float], output: Path) -> None:
    if _is_first_process():
        guess = metrics.get("held_out_unigram_loss")
        baseline = f" ({guess:.3f} by token frequencies alone)" if guess else ""
        note(f"Step {metrics['step']:,}: {_losses(metrics)}{baseline}. The model is in {output}.")


def _is_first_process() -> bool:
    """A launcher runs the command once for each process."""
    return os.environ.get("RANK", "0") == "0"


def _losses(metrics: dict[str, float]) -> str:
    held_out = f", held out {metrics['held_out_loss']:.3f}" if "held_out_loss" in metrics else ""
    return f"loss {metrics['loss']:.3f}{held_out}"


@contextmanager
def training_progress(steps: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """A terminal gets a bar, and a log file a line now and then. Both begin at the first step."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = (BarColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=steps)
    latest: dict[str, float] = {}
    began = said = first_step = 0.0

    def show(metrics: dict[str, float]) -> None:
        nonlocal began, said, first_step
        now, step = time.monotonic(), metrics["step"]
        if not latest:
            began, first_step = now, step
            if sys.stderr.isatty():
                stack.enter_context(bar)
        latest.update(metrics)
        status = f"{step:,}/{steps:,}: {_losses(latest)}"
        status += f", {metrics['tokens_per_second']:,.0f} tokens/s"
        if step > first_step:
            seconds = (now - began) / (step - first_step) * (steps - step)
            status += f", {timedelta(seconds=round(seconds))} left"
        if sys.stderr.isatty():
            bar.update(task, completed=step, description=status)
        elif step == first_step or now - said >= _SECONDS_BETWEEN_LINES:
            said = now
            note(f"Step {status}")

    with ExitStack() as stack:
        yield show
