"""The `transplant` command."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from click import IntRange

from xlnet_retrieval.cli.console import note, print_json, print_table
from xlnet_retrieval.cli.options import PATH, json_option, option, seed_option
from xlnet_retrieval.cli.train.options import TrainingConsole, hardware_options, is_main_process
from xlnet_retrieval.train.transplant.settings import POOLINGS, TransplantConfig

_KINDS = {"query": "queries", "passage": "passages", "long_text": "long texts"}


@click.command()
@click.argument("donor")
@click.option(
    "--output", required=True, type=PATH, metavar="DIR", help="For the model and its checkpoints."
)
@click.option(
    "--text",
    multiple=True,
    type=PATH,
    metavar="CORPUS",
    help="Text to fit on, like what you will search. May be repeated.  [default: some English]",
)
@click.option(
    "--pooling",
    type=click.Choice(POOLINGS),
    help="How the donor pools its tokens.  [default: its own, or mean]",
)
@click.option("--query-prefix", help="What the donor expects before a query.  [default: its own]")
@click.option("--document-prefix", help="The same for a document.  [default: its own]")
@option("--steps", type=IntRange(1), default=TransplantConfig.steps, help="Optimiser updates.")
@seed_option
@json_option
@hardware_options
def transplant(
    donor: str, output: Path, text: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Make a model for long documents from DONOR, a BERT-shaped embedder.

    DONOR is a hub name or a folder. At the end it prints how closely the model matches the donor
    on held-out text. The same command again resumes from the last checkpoint.

    Example: xlnet-retrieve transplant sentence-transformers/all-MiniLM-L12-v2 --output my-donor
    """
    # transformers would report on loading the donor, among our own lines.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    from xlnet_retrieval import transplant

    with TrainingConsole(options["steps"]) as console:
        metrics = transplant(donor, output, text=text or None, progress=console.show, **options)
    if not is_main_process():
        return
    if as_json:
        print_json(metrics)
    else:
        _print_closeness(metrics)
    note(f"The model is in {output}. Use it with: xlnet-retrieve index CORPUS --model {output}")


def _print_closeness(metrics: dict[str, float]) -> None:
    rows = [
        [label, *(f"{metrics[f'{kind}_{name}']:.3f}" for name in ("cosine", "centred_cosine"))]
        for kind, label in _KINDS.items()
    ]
    print_table(
        [[f"With the donor, on {metrics['texts']} held-out texts", "cosine", "centred"], *rows]
    )
    share, count = metrics["overlap"], metrics["neighbours"]
    click.echo(f"They agree on {share:.0%} of the top {count} passages for a query.")
