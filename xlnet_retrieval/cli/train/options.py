"""What `pretrain` and `finetune` share: options, progress and the last line."""

import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import click

from xlnet_retrieval.cli.console import Report, note, progress, warn
from xlnet_retrieval.cli.options import PATH, Command, device_option, threads_option
from xlnet_retrieval.cli.skips import skip_report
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
    """Add the shared options. The command finds --steps and --seed among its `settings`."""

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


def report_training(metrics: dict[str, float], output: Path) -> None:
    """Print the last step's losses, and where the model is."""
    if _is_main_process():
        guess = metrics.get("held_out_unigram_loss")
        baseline = f" ({guess:.3f} by token frequencies alone)" if guess else ""
        note(f"Step {metrics['step']:,}: {_losses(metrics)}{baseline}. The model is in {output}.")


def _is_main_process() -> bool:
    """Whether this is rank 0. A launcher runs the command once for each process."""
    return os.environ.get("RANK", "0") == "0"


def _losses(metrics: dict[str, float]) -> str:
    held_out = f", held out {metrics['held_out_loss']:.3f}" if "held_out_loss" in metrics else ""
    return f"loss {metrics['loss']:.3f}{held_out}"


@contextmanager
def training_console(steps: int) -> Iterator["TrainingConsole"]:
    """Yield what reports a run of `steps` steps on stderr."""
    with ExitStack() as stack:
        console = TrainingConsole(steps, stack)
        stack.callback(console.report_skips)  # for a run that ends before its first step
        yield console


class TrainingConsole:
    """Reports the skipped files at the first step, and progress from then on."""

    def __init__(self, steps: int, stack: ExitStack) -> None:
        self._steps, self._stack = steps, stack
        self._skipped: dict[str, InputError] = {}
        self._report: Report | None = None
        self._latest: dict[str, float] = {}
        self._tokens = 0.0

    def skip(self, error: InputError) -> None:
        """Note a skipped file once, however often the corpus is read."""
        self._skipped[str(error)] = error

    def report_skips(self) -> None:
        if _is_main_process():
            for line in skip_report(list(self._skipped.values())):
                warn(line)
        self._skipped.clear()

    def show(self, metrics: dict[str, float]) -> None:
        """Show a step's progress, with the newest held-out loss."""
        self._latest |= metrics
        steps = metrics.get("steps", self._steps)  # `finetune` may choose their number
        place = f"{metrics['step']:,}/{steps:,}: {_losses(self._latest)}"
        if self._report is None:
            self.report_skips()
            note(f"Step {place}, {metrics['tokens_per_second']:,.0f} tokens/s")
            self._report = self._stack.enter_context(progress("Training", "tokens"))
        else:
            self._tokens += metrics["tokens"]
        self._report(metrics["step"] / steps, self._tokens, f"step {place}")
