"""Ending a command with one message, not a traceback."""

import errno
from typing import Any

import click

from xlnet_retrieval.errors import RetrievalError
from xlnet_retrieval.text import printable


class Reporting(click.Command):
    """A command that reports our errors, and the system's, in one line and exits with 1."""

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
