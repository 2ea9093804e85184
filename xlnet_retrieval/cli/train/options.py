"""What `pretrain` and `finetune` share: options, progress and the last line."""

import functools
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import click

from xlnet_retrieval.cli.console import Report, note, progress
from xlnet_retrieval.cli.options import (
    PATH,
    Command,
    device_option,
    option,
    seed_option,
    threads_option,
    together,
    was_given,
)
from xlnet_retrieval.cli.skips import warn_of_skips
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.train.loop.settings import PRECISIONS, parse_value


def assignments(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Parse the KEY=VALUE pairs of `--set`."""
    values = {}
    for pair in pairs:
        key, sign, text = pair.partition("=")
        if not sign:
            raise click.BadParameter(f"write {pair!r} as KEY=VALUE, such as learning_rate=1e-3")
        values[key.strip()] = parse_value(text.strip())
    return values


hardware_options = together(
    device_option,
    option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        help="The arithmetic of products. Weights stay in fp32.",
    ),
    threads_option,
)
_options = together(
    click.option("--output", type=PATH, metavar="DIR", help="For the model and its checkpoints."),
    click.option("--steps", type=click.IntRange(min=1), help="Optimiser updates."),
    seed_option,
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
    hardware_options,
)


def training_options(command: Command) -> Command:
    """Add the shared options. The command finds --steps and --seed among its `settings`."""

    @functools.wraps(command)
    def gathered(**given: Any) -> Any:
        for key in ("steps", "seed"):
            value = given.pop(key)
            if was_given(key):
                given["settings"][key] = value
        return command(**given)

    return _options(cast(Command, gathered))


def report_training(metrics: dict[str, float], output: Path) -> None:
    """Print the last step's losses, and where the model is."""
    if is_main_process():
        guess = metrics.get("held_out_unigram_loss")
        baseline = f" ({guess:.3f} by token frequencies alone)" if guess else ""
        note(f"Step {metrics['step']:,}: {_losses(metrics)}{baseline}. The model is in {output}.")


def is_main_process() -> bool:
    """Whether this is rank 0. A launcher runs the command once for each process."""
    return os.environ.get("RANK", "0") == "0"


def _losses(metrics: dict[str, float]) -> str:
    held_out = f", held out {metrics['held_out_loss']:.3f}" if "held_out_loss" in metrics else ""
    return f"loss {metrics['loss']:.3f}{held_out}"


class TrainingConsole(ExitStack):
    """Reports a run of `steps` steps: the skipped files at the first, and progress from then on."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.callback(self._report_skips)  # for a run that ends before its first step
        self._steps = steps
        self._skipped: dict[str, InputError] = {}
        self._report: Report | None = None
        self._latest: dict[str, float] = {}
        self._tokens = 0.0

    def skip(self, error: InputError) -> None:
        """Note a skipped file once, however often the corpus is read."""
        self._skipped[str(error)] = error

    def _report_skips(self) -> None:
        if is_main_process():
            warn_of_skips(self._skipped.values())
        self._skipped.clear()

    def show(self, metrics: dict[str, float]) -> None:
        """Show a step's progress, with the newest held-out loss."""
        self._latest |= metrics
        steps = metrics.get("steps", self._steps)  # `finetune` may choose their number
        place = f"{metrics['step']:,}/{steps:,}: {_losses(self._latest)}"
        if self._report is None:
            self._report_skips()
            note(f"Step {place}, {metrics['tokens_per_second']:,.0f} tokens/s")
            self._report = self.enter_context(progress("Training", "tokens"))
        else:
            self._tokens += metrics["tokens"]
        self._report(metrics["step"] / steps, self._tokens, f"step {place}")
