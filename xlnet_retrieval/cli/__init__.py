"""The `xlnet-retrieve` command. Each subcommand parses, calls the library and prints."""

import io
import sys

import click

from xlnet_retrieval.cli import (
    completion,
    embed,
    evaluate,
    index,
    search,
    serve,
)
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.cli.train import finetune, pretrain, ranker


class _Commands(Reporting, click.Group):
    pass


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xlnet-retrieval")
def main() -> None:
    """Search long documents without cutting them short.

    \b
    xlnet-retrieve index papers/
    xlnet-retrieve search "who approved the budget"
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    show_log()


for _command in (
    index.index,
    index.delete,
    index.info,
    index.check,
    search.search,
    search.run,
    evaluate.evaluate,
    embed.embed,
    serve.serve,
    pretrain.pretrain,
    finetune.finetune,
    ranker.train_ranker,
    completion.completion,
):
    main.add_command(_command)
