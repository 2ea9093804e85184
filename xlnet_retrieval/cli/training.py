"""`pretrain`."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.options import PATH, device_option, threads_option
from xlnet_retrieval.train.loop.configuration import parse_value, to_toml
from xlnet_retrieval.train.loop.settings import PRECISIONS
from xlnet_retrieval.train.pretraining.settings import (
    FROM_SCRATCH_ONLY,
    PRESETS,
    PretrainSettings,
    chosen_values,
)

_SECONDS_BETWEEN_LINES = 15


def _assignments(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    values = {}
    for pair in pairs:
        key, sign, text = pair.partition("=")
        if not sign:
            raise click.BadParameter(f"write {pair!r} as KEY=VALUE, such as learning_rate=1e-3")
        values[key.strip()] = parse_value(text.strip())
    return values


@click.command()
@click.argument("corpus", nargs=-1, type=PATH)
@click.option("--output", type=PATH, metavar="DIR", help="For the model and its checkpoints.")
@click.option("--preset", type=click.Choice(PRESETS), help="The size to build.  [default: tiny]")
@click.option("--from", "from_model", metavar="MODEL", help="Continue this model instead.")
@click.option("--steps", type=click.IntRange(min=1), help="Optimiser updates.")
@click.option("--seed", type=click.IntRange(min=0), help="[default: 0]")
@click.option("--config", type=PATH, metavar="FILE", help="TOML settings, over the preset's.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_assignments,
    help="One setting, over the file's. May be repeated.",
)
@click.option("--print-config", is_flag=True, help="Print all settings as TOML, and stop.")
@device_option
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="auto",
    show_default=True,
    help="The arithmetic of products. Weights stay in fp32.",
)
@threads_option
def pretrain(
    corpus: tuple[Path, ...],
    output: Path | None,
    preset: str | None,
    from_model: str | None,
    steps: int | None,
    seed: int | None,
    config: Path | None,
    settings: dict[str, Any],
    print_config: bool,
    device: str,
    precision: str,
) -> None:
    """Pretrain an XLNet on the text of CORPUS, or continue one.

    CORPUS is whatever `index` reads. The same command again resumes from the last checkpoint.

    Example: xlnet-retrieve pretrain papers/ --output my-model --preset tiny
    """
    if preset and from_model is not None:
        raise click.UsageError("give --preset or --from, not both")
    settings |= {key: n for key, n in (("steps", steps), ("seed", seed)) if n is not None}
    continuing = from_model is not None
    settings = chosen_values(preset, continuing, config, settings)
    if print_config:
        unused = FROM_SCRATCH_ONLY if continuing else ()
        known = {key: value for key, value in settings.items() if key not in unused}
        click.echo(to_toml(PretrainSettings(**known), unused), nl=False)
        return
    if not corpus or output is None:
        raise click.UsageError("give a CORPUS and --output DIR")

    from xlnet_retrieval import pretrain

    with _progress(settings["steps"]) as show:
        figures = pretrain(
            corpus,
            output,
            preset=preset,
            from_model=from_model,
            settings=settings,
            device=device,
            precision=precision,
            progress=show,
        )
    if os.environ.get("RANK", "0") == "0":  # a launcher runs this command once a process
        guess = figures.get("held_out_unigram_loss")
        baseline = f" ({guess:.3f} by token frequencies alone)" if guess else ""
        note(f"Step {figures['step']:,}: {_losses(figures)}{baseline}. The model is in {output}.")


def _losses(figures: dict[str, float]) -> str:
    held_out = f", held out {figures['held_out_loss']:.3f}" if "held_out_loss" in figures else ""
    return f"loss {figures['loss']:.3f}{held_out}"


@contextmanager
def _progress(steps: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """A terminal gets a bar, and a log file a line now and then. Both begin at the first step."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = (BarColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=steps)
    latest: dict[str, float] = {}
    began = said = first_step = 0.0

    def show(figures: dict[str, float]) -> None:
        nonlocal began, said, first_step
        now, step = time.monotonic(), figures["step"]
        if not latest:
            began, first_step = now, step
            if sys.stderr.isatty():
                stack.enter_context(bar)
        latest.update(figures)
        status = f"{step:,}/{steps:,}: {_losses(latest)}"
        status += f", {figures['tokens_per_second']:,.0f} tokens/s"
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
