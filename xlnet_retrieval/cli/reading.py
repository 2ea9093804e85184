"""The options of every command that reads a corpus."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import click

from xlnet_retrieval.cli.options import Command
from xlnet_retrieval.corpus import Corpus, read_corpus
from xlnet_retrieval.errors import InputError


@dataclass(frozen=True)
class Reading:
    """What the options ask for. A command with `reading_options` gets one as `reading`."""

    strict: bool

    def corpus(
        self,
        paths: Iterable[Path],
        on_skip: Callable[[InputError], object],
        *,
        outputs: Iterable[Path] = (),
        missing_ok: bool = False,
    ) -> Corpus:
        """`outputs` are the folders that the command writes, which are never read."""
        return read_corpus(
            paths, on_skip=_stop if self.strict else on_skip, exclude=outputs, missing_ok=missing_ok
        )


def _stop(error: InputError) -> None:
    raise error


def reading_options(command: Command) -> Command:
    @click.option("--strict", is_flag=True, help="Stop at the first file or record that is bad.")
    @functools.wraps(command)
    def gathered(strict: bool, **others: Any) -> Any:
        return command(reading=Reading(strict), **others)

    return cast(Command, gathered)
