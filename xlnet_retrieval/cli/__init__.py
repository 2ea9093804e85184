"""The `xlnet-retrieve` command. Each subcommand parses, calls the library and prints."""

import errno
import io
import sys
from typing import Any

import click

from xlnet_retrieval.cli import evaluating, indexing, pretraining, ranking, searching, tuning
from xlnet_retrieval.cli.console import printable, show_log
from xlnet_retrieval.errors import RetrievalError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RetrievalError as error:
            raise click.ClickException(printable(str(error))) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # as under `| head`; click ends quietly
                raise
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{place}{error.strerror or error}")) from error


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
    indexing.index,
    indexing.delete,
    indexing.info,
    indexing.check,
    searching.search,
    searching.run,
    evaluating.evaluate,
    pretraining.pretrain,
    tuning.finetune,
    ranking.train_ranker,
):
    main.add_command(_command)
