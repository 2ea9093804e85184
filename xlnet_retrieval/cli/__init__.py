"""The `xlnet-retrieve` command. Each subcommand parses, calls the library and prints."""

import io
import os
import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting

# Each command, and the module below this package that has it.
_MODULES = {
    "index": "index",
    **dict.fromkeys(("delete", "reencode", "info", "check"), "maintain"),
    "search": "search",
    "run": "run",
    "evaluate": "evaluate",
    "embed": "embed",
    "get": "get",
    "mcp": "mcp",
    "serve": "serve",
    "pretrain": "train.pretrain",
    "finetune": "train.finetune",
    "train-ranker": "train.ranker",
    "experiment": "train.experiment",
    "transplant": "train.transplant",
    "completion": "completion",
}


class _Imported(UserDict[str, Any]):
    """The commands by name. Each is imported when it is asked for, so a search starts sooner."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(command := self.data[name], str):
            return getattr(import_module(f"{__name__}.{command}"), name.replace("-", "_"))
        return command


class _Commands(Reporting, click.Group):
    pass


@click.group(
    cls=_Commands,
    commands=_Imported(_MODULES),
    context_settings={"help_option_names": ["-h", "--help"]},
)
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


if "_XLNET_RETRIEVE_COMPLETE" in os.environ:  # a shell is asking what Tab should offer
    import_module(f"{__name__}.completion")
