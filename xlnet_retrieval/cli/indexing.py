"""`index`, `delete` and `info`."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xlnet_retrieval.cli.console import counted, note, printable, progress, warn
from xlnet_retrieval.cli.options import PATH, index_option, json_option, machine_options
from xlnet_retrieval.corpus import Corpus, read_corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

if TYPE_CHECKING:
    from xlnet_retrieval import Index
    from xlnet_retrieval.index.writer import AddSummary

_MOST_WARNINGS = 20


@click.command()
@click.argument("corpus", nargs=-1, required=True, type=PATH)
@index_option
@click.option("--model", metavar="NAME|DIR", help="For a new index.  [default: xlnet-mini-v1]")
@click.option("--segment-length", type=click.IntRange(min=1), help="Tokens read at a time.")
@click.option("--memory-length", type=click.IntRange(min=0), help="Earlier tokens remembered.")
@click.option("--no-memory", is_flag=True, help="The same as --memory-length 0.")
@click.option("--layer", type=click.IntRange(min=0), help="The layer whose output is pooled.")
@machine_options
def index(
    corpus: tuple[Path, ...],
    folder: Path,
    model: str | None,
    no_memory: bool,
    device: str,
    precision: str,
    **walk: int | None,
) -> None:
    """Add the documents of CORPUS to an index, making it if need be.

    CORPUS is any number of .txt, .md and JSON Lines files, folders of them, and BEIR folders.

    Example: xlnet-retrieve index papers/ notes.jsonl
    """
    from xlnet_retrieval.index.opening import open_or_create

    if no_memory:
        if walk["memory_length"]:
            raise click.UsageError("give --no-memory or --memory-length, not both")
        walk["memory_length"] = 0
    skipped: list[InputError] = []
    source = read_corpus(corpus, on_skip=skipped.append, exclude=[folder])
    documents = _with_some_text(source, corpus, skipped)
    with open_or_create(folder, model, device=device, precision=precision, **walk) as opened:
        summary = _add_with_progress(opened, documents, source)
        _report(summary, skipped)
        note(f"{folder} holds {counted(len(opened), 'document')}.")


def _with_some_text(
    documents: Iterable[Document], paths: Iterable[Path], skipped: list[InputError]
) -> Iterator[Document]:
    """Refuse an empty corpus before a model is loaded or a folder made."""
    from xlnet_retrieval.index.writer import is_blank

    remaining, read = iter(documents), []
    for document in remaining:
        read.append(document)
        if not is_blank(document):
            return chain(read, remaining)
    cause = "We read .txt, .md, JSON Lines and BEIR folders."
    if skipped:
        cause = f"{len(skipped):,} skipped; the first: {skipped[0]}"
    raise InputError(f"{', '.join(map(str, paths))}: no documents with text to index. {cause}")


def _add_with_progress(
    opened: "Index", documents: Iterable[Document], source: Corpus
) -> "AddSummary":
    read = passed = tokens = 0.0

    def measured() -> Iterator[Document]:
        nonlocal read
        for document in documents:
            read += len(document.title) + len(document.text)
            yield document

    with progress("Indexing", "tokens") as report:

        def advance(new_tokens: int, characters: float) -> None:
            nonlocal passed, tokens
            passed, tokens = passed + characters, tokens + new_tokens
            # Reading runs a batch ahead of encoding.
            report(source.read_bytes / (source.total_bytes or 1) * passed / (read or 1), tokens)

        return opened.add(measured(), progress=advance)


def _report(summary: "AddSummary", skipped: list[InputError]) -> None:
    for messages in (
        [f"skipped {error}" for error in skipped],
        [f"skipped {clash}" for clash in summary.clashes],
        [f"skipped {name!r}: it is empty" for name in summary.empty],
        [f"the id {name!r} came twice; the later text is kept" for name in summary.repeated],
    ):
        for message in messages[:_MOST_WARNINGS]:
            warn(message)
        if len(messages) > _MOST_WARNINGS:
            warn(f"and {len(messages) - _MOST_WARNINGS:,} more like these")
    left_out = len(skipped) + len(summary.clashes) + len(summary.empty)
    note(
        f"{summary.added:,} added, {summary.replaced:,} changed, "
        f"{summary.unchanged:,} unchanged, {left_out:,} skipped."
    )


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@index_option
def delete(ids: tuple[str, ...], folder: Path) -> None:
    """Remove documents from an index. If an ID is not there, none is removed.

    Example: xlnet-retrieve delete drafts/old.md
    """
    from xlnet_retrieval import Index

    with Index.open(folder) as opened:
        if unknown := [name for name in ids if name not in opened]:
            names = ", ".join(map(repr, unknown))
            raise InputError(f"{folder} has no document {names}, so nothing was deleted")
        note(f"Deleted {counted(opened.delete(ids), 'document')}; {len(opened):,} left.")


@click.command()
@index_option
@json_option
def info(folder: Path, as_json: bool) -> None:
    """Show what an index holds and which model it uses.

    Example: xlnet-retrieve info --json
    """
    from xlnet_retrieval import Index

    with Index.open(folder) as opened:
        facts = opened.info()
    if as_json:
        click.echo(json.dumps(facts, ensure_ascii=False))
        return
    for name, value in facts.items():
        click.echo(f"{name:<16}{f'{value:,}' if isinstance(value, int) else printable(value)}")
