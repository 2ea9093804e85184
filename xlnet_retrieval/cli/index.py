"""`index`, `delete`, `info` and `check`."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import counted, note, printable, progress, warn
from xlnet_retrieval.cli.corpus_options import Reading, reading_options
from xlnet_retrieval.cli.options import (
    PATH,
    as_wrong_usage,
    index_option,
    json_option,
    machine_options,
)
from xlnet_retrieval.cli.skips import most_telling, skip_report
from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.records import Document
from xlnet_retrieval.storage.lexical.languages import LANGUAGES, language_named

if TYPE_CHECKING:
    from xlnet_retrieval import Index
    from xlnet_retrieval.index.intake import AddSummary
    from xlnet_retrieval.index.ray.cluster import Cluster

_MOST_WARNINGS = 20
_FORMATS = "text, Markdown, HTML, PDF, DOCX, JSON Lines, JSON, CSV, TSV, Parquet, TREC and WARC"


def _language(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    with as_wrong_usage():
        return None if name is None else language_named(name)


def _vectors(_context: click.Context, _option: click.Parameter, place: str | None) -> str | None:
    if place is None:
        return None
    from xlnet_retrieval.storage.vectors.stores import checked_vectors_uri

    with as_wrong_usage():
        return checked_vectors_uri(place)


@click.command()
@click.argument("corpus", nargs=-1, required=True, type=PATH)
@index_option
@click.option("--prune", is_flag=True, help="Remove documents below CORPUS whose source has gone.")
@click.option("--force", is_flag=True, help="Prune even an empty or missing CORPUS, or over half.")
@click.option(
    "--only", type=PATH, metavar="RUN", help="Add only the documents that this run lists."
)
@click.option(
    "--only-depth",
    type=click.IntRange(min=1),
    metavar="N",
    help="With --only, each query's best N.  [default: all]",
)
@reading_options
@click.option(
    "--language",
    metavar="NAME",
    callback=_language,
    help=f"The stemmer and stop words: {', '.join(LANGUAGES)}.  [default: english]",
)
@click.option("--model", metavar="NAME|DIR", help=f"For a new index.  [default: {DEFAULT_MODEL}]")
@click.option("--segment-length", type=click.IntRange(min=1), help="Tokens read at a time.")
@click.option("--memory-length", type=click.IntRange(min=0), help="Earlier tokens remembered.")
@click.option("--no-memory", is_flag=True, help="The same as --memory-length 0.")
@click.option("--layer", type=click.IntRange(min=0), help="The layer whose output is pooled.")
@click.option(
    "--vectors",
    metavar="faiss|milvus:URI",
    callback=_vectors,
    help="Where passage vectors are searched. The index remembers it.  [default: faiss]",
)
@click.option(
    "--ray", metavar="ADDRESS", help="Read and encode on a Ray cluster: auto or HOST:PORT."
)
@machine_options
def index(
    corpus: tuple[Path, ...],
    folder: Path,
    prune: bool,
    force: bool,
    only: Path | None,
    only_depth: int | None,
    reading: Reading,
    model: str | None,
    no_memory: bool,
    ray: str | None,
    **settings: Any,
) -> None:
    """Add the documents of CORPUS to an index, making it if need be.

    CORPUS is any number of files and folders, or - for standard input. Files may be text,
    Markdown, HTML, PDF, DOCX, JSON Lines, JSON, CSV, TSV, Parquet, TREC SGML or WARC, each also
    gzipped. Run it again to encode only what is new or changed, or to go on after a stop.

    Example: xlnet-retrieve index papers/ notes.jsonl --prune
    """
    from xlnet_retrieval.index.folder import holds_index, require_vacant
    from xlnet_retrieval.index.opening import open_or_create
    from xlnet_retrieval.index.ray.reader import read_on
    from xlnet_retrieval.index.runs import only_in

    if force and not prune:
        raise click.UsageError("--force only applies to --prune")
    if only and prune:
        raise click.UsageError("give --only or --prune, not both")
    if only_depth and not only:
        raise click.UsageError("--only-depth only applies to --only")
    if no_memory:
        if settings["memory_length"]:
            raise click.UsageError("give --no-memory or --memory-length, not both")
        settings["memory_length"] = 0
    require_vacant(folder.expanduser())  # first, since a corpus inside it would seem empty
    skipped: list[InputError] = []
    prune = prune and holds_index(folder.expanduser())
    source = reading.corpus(corpus, skipped.append, outputs=[folder], missing_ok=prune)
    with ExitStack() as stack:
        cluster = None if ray is None else stack.enter_context(_joined(ray, settings))
        source = read_on(cluster, source) if cluster else source
        wanted = only_in(only, source, only_depth) if only else source
        documents = source if prune else _with_some_text(wanted, corpus, skipped, reading)
        options = {"prune": source if prune else None, "force": force, "strict": reading.strict}
        opened = stack.enter_context(open_or_create(folder, model, **settings))
        try:
            summary = _add_with_progress(opened, documents, source, cluster, **options)
        finally:
            for line in skip_report(skipped):
                warn(line)
        _report(summary, len(skipped))
        note(f"{folder} holds {counted(len(opened), 'document')}.")


def _joined(address: str, settings: dict[str, Any]) -> "Cluster":
    """The device and precision pass to the workers, since this machine may have neither."""
    from xlnet_retrieval.index.ray.cluster import Cluster

    device, precision = settings["device"], settings["precision"]
    settings.update(device="cpu" if device == "cpu" else "auto", precision="auto")
    return Cluster(address, device, dict.fromkeys(("cpu", "cuda"), precision))


def _with_some_text(
    documents: Iterable[Document],
    paths: Iterable[Path],
    skipped: list[InputError],
    reading: Reading,
) -> Iterator[Document]:
    """Refuse an empty corpus before a model is loaded or a folder made."""
    from xlnet_retrieval.records import is_blank

    remaining, read = iter(documents), []
    for document in remaining:
        read.append(document)
        if not is_blank(document):
            return chain(read, remaining)
    cause = f"We read {_FORMATS}."
    if skipped:
        cause = f"{len(skipped):,} skipped, such as {most_telling(skipped)}"
    elif read:
        cause = f"{counted(len(read), 'document')} found, but empty."
    elif reading.exclude or reading.keywords["include"]:
        cause = "Check --include and --exclude."
    raise InputError(f"{', '.join(map(str, paths))}: no documents with text to index. {cause}")


def _add_with_progress(
    opened: "Index",
    documents: Iterable[Document],
    source: Corpus,
    cluster: "Cluster | None",
    **options: Any,
) -> "AddSummary":
    from xlnet_retrieval.index.overlap import read_ahead

    read = passed = tokens = 0.0

    def measured() -> Iterator[Document]:
        nonlocal read
        for document in documents:
            read += len(document.title) + len(document.text)
            yield document

    ahead = nullcontext(measured()) if cluster else read_ahead(measured())
    with progress("Indexing", "tokens") as report, ahead as coming:

        def advance(new_tokens: int, characters: float) -> None:
            nonlocal passed, tokens
            passed, tokens = passed + characters, tokens + new_tokens
            # Reading runs ahead of encoding.
            report(source.read_bytes / (source.total_bytes or 1) * passed / (read or 1), tokens)

        return opened._add(coming, cluster, advance, **options)


def _warn_of(messages: list[str], say: Callable[[str], None] = warn) -> None:
    for message in messages[:_MOST_WARNINGS]:
        say(message)
    if len(messages) > _MOST_WARNINGS:
        say(f"and {len(messages) - _MOST_WARNINGS:,} more like these")


def _report(summary: "AddSummary", unread: int) -> None:
    _warn_of([f"skipped {clash}" for clash in summary.clashes])
    _warn_of([f"skipped {name!r}: it is empty" for name in summary.empty])
    _warn_of([f"the id {name!r} came twice; the later text is kept" for name in summary.repeated])
    _warn_of([f"Removed {name!r}" for name in summary.removed], note)
    left_out = unread + len(summary.clashes) + len(summary.empty)
    removed = f", {len(summary.removed):,} removed" if summary.removed else ""
    note(
        f"{summary.added:,} added, {summary.replaced:,} changed, "
        f"{summary.unchanged:,} unchanged, {left_out:,} skipped{removed}."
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


@click.command()
@index_option
@click.option("--repair", is_flag=True, help="Rebuild the derived files. Nothing is encoded again.")
def check(folder: Path, repair: bool) -> None:
    """Verify that an index is whole. Exits with 1 if it is not.

    Example: xlnet-retrieve check --repair
    """
    from xlnet_retrieval import Index

    with Index.open(folder) as opened:
        if faults := opened.check(repair=repair):
            _warn_of(faults, lambda fault: click.echo(printable(fault)))
            raise StorageError(f"{folder} has {counted(len(faults), 'fault')}. {faults[0]}")
        state = "was rebuilt from its store and is sound" if repair else "is sound"
        click.echo(printable(f"{folder} {state}: {counted(len(opened), 'document')}."))
