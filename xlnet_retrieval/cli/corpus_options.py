"""The options of every command that reads a corpus."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import click

from xlnet_retrieval import corpus
from xlnet_retrieval.cli.options import Command, checked_by, flag, option, together
from xlnet_retrieval.corpus.decoding import codec_name
from xlnet_retrieval.corpus.formats.registry import READERS
from xlnet_retrieval.corpus.limits import (
    DOCUMENT_SIZE,
    JSON_DEPTH,
    MOST_JSON_DEPTH,
    PARSE_TIMEOUT,
    UNPACKED_RATIO,
    UNPACKED_SIZE,
)
from xlnet_retrieval.corpus.roots import Scope
from xlnet_retrieval.corpus.source import Settings
from xlnet_retrieval.errors import InputError


@dataclass(frozen=True)
class ReadingOptions:
    """What the options ask for. A command with `reading_options` gets one as `reading`."""

    strict: bool
    exclude: tuple[str, ...]
    keywords: dict[str, Any]  # for read_corpus

    def corpus(
        self,
        paths: Iterable[Path],
        on_skip: Callable[[InputError], object],
        *,
        outputs: Iterable[Path] = (),
        missing_ok: bool = False,
    ) -> "corpus.Corpus":
        """List the corpus at `paths`, less `outputs`: the folders that the command writes."""
        return corpus.read_corpus(
            paths,
            on_skip=self.skipping(on_skip),
            exclude=[*self.exclude, *outputs],
            missing_ok=missing_ok,
            **self.keywords,
        )

    def settings(self) -> Settings:
        """Check and return the options that say how a file is read."""
        from xlnet_retrieval.corpus.corpus import settings_of

        return settings_of(**self.keywords)

    def switches(self) -> Scope:
        return Scope(**{name: self.keywords[name] for name in ("follow_links", "no_ignore")})

    def has_options(self) -> bool:
        return bool(self.settings().to_json()) or self.switches() != Scope()

    def skipping(self, on_skip: Callable[[InputError], object]) -> Callable[[InputError], object]:
        return _stop if self.strict else on_skip


def _stop(error: InputError) -> None:
    raise error


class _Size(click.ParamType):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(value).lower())
        if found:
            base = 1024 if found[3] else 1000
            if size := round(float(found[1]) * base ** " kmgt".index(found[2] or " ")):
                return int(size)
        self.fail(f"{value!r} is not a size. Write one like 500KB, 200MB or 2GB", param, ctx)


_ENCODING: dict[str, Any] = {
    "metavar": "NAME",
    "callback": checked_by(codec_name),
    "help": "The encoding of text that is not Unicode, such as cp1250.  [default: detected]",
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "id_field": {"metavar": "NAME", "help": "The field or column that holds a record's id."},
    "text_field": {
        "metavar": "NAME",
        "multiple": True,
        "help": "The field that holds a record's text. Repeat it to join several.",
    },
    "title_field": {"metavar": "NAME", "help": "The field that holds a record's title."},
    "format": {
        "type": click.Choice(list(READERS), case_sensitive=False),
        "metavar": "NAME",
        "help": f"Read every file as this, whatever its suffix. One of: {', '.join(READERS)}.",
    },
    "encoding": _ENCODING,
    "ocr": {"is_flag": True, "help": "Read the scanned pages of PDFs, with Tesseract."},
    "ocr_language": {
        "metavar": "CODES",
        "help": "The scans' languages, such as deu or deu+fra. Implies --ocr.  [default: eng]",
    },
    "hidden_text": {
        "is_flag": True,
        "help": "Also read what a file hides, such as hidden rows, slides and page elements.",
    },
    "prefix": {"metavar": "TEXT", "default": "", "help": "Put this before each document's id."},
    "include": {"metavar": "GLOB", "multiple": True, "help": "Read only the files that match."},
    "exclude": {
        "metavar": "GLOB",
        "multiple": True,
        "help": "Leave out the files and folders that match. An index remembers it.",
    },
    "follow_links": {"is_flag": True, "help": "Also follow links that lead out of CORPUS."},
    "no_ignore": {"is_flag": True, "help": "Also read the files that git ignores."},
    "strict": {"is_flag": True, "help": "Stop at the first file or record that would be skipped."},
    "max_document_size": {
        "type": _Size(),
        "default": f"{DOCUMENT_SIZE // 10**6}MB",
        "help": "Skip a larger document.",
    },
    "max_unpacked_size": {
        "type": _Size(),
        "help": "Skip a file that unpacks to more.  "
        f"[default: {UNPACKED_SIZE // 10**6}MB, or {UNPACKED_RATIO} times its size if more]",
    },
    "max_json_depth": {
        "type": click.IntRange(1, MOST_JSON_DEPTH),
        "metavar": "N",
        "default": JSON_DEPTH,
        "help": "Skip a record that is nested deeper.",
    },
    "parse_timeout": {
        "type": click.IntRange(1),
        "metavar": "SECONDS",
        "default": PARSE_TIMEOUT,
        "help": "Skip a PDF if one of its pages takes longer.",
    },
}


def reading_options(command: Command) -> Command:
    @functools.wraps(command)
    def gathered(**given: Any) -> Any:
        chosen = {name: given.pop(name) for name in _OPTIONS}
        reading = ReadingOptions(chosen.pop("strict"), chosen.pop("exclude"), chosen)
        return command(reading=reading, **given)

    flags = (option(flag(name), **given) for name, given in _OPTIONS.items())
    return together(*flags)(cast(Command, gathered))


# For a command that reads queries but no corpus.
encoding_option = click.option("--encoding", **_ENCODING)
query_field_option = click.option(
    "--query-field",
    metavar="NAME",
    help="The field that holds each query's text, such as a TREC topic's description.",
)
