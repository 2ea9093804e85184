"""`index`, `delete`, `info` and `check`."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import counted, note, print_table, printable, progress, warn
from xlnet_retrieval.cli.corpus_options import Reading, reading_options
from xlnet_retrieval.cli.options import (
    PATH,
    as_wrong_usage,
    index_option,
    json_option,
    machine_options,
)
from xlnet_retrieval.cli.skips import most_telling, skip_report
from xlnet_retrieval.corpus.formats.registry import SUFFIXES
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.model.builtin import DEFAULT_MODEL, listing
from xlnet_retrieval.records import Document, is_blank
from xlnet_retrieval.storage.lexical.languages import LANGUAGES, language_named

if TYPE_CHECKING:
    from xlnet_retrieval.records import AddSummary

_MOST_WARNINGS = 20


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
@click.option(
    "--force",
    is_flag=True,
    help="Remove documents even if over half are gone or empty, or CORPUS itself is.",
)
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
    Markdown, HTML, PDF, EPUB, office files, mail, or records in JSON, CSV, Parquet, TREC or WARC,
    each also gzipped. Run it again to encode only what is new or changed, or to go on after a stop.

    Example: xlnet-retrieve index papers/ notes.jsonl --prune
    """
    from xlnet_retrieval.index.feed import Feed
    from xlnet_retrieval.index.folder import holds_index, require_vacant
    from xlnet_retrieval.index.index import open_or_create
    from xlnet_retrieval.index.ray.cluster import require_reachable
    from xlnet_retrieval.index.runs import only_in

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
    exists = holds_index(folder.expanduser())
    prune = prune and exists
    source = reading.corpus(corpus, skipped.append, outputs=[folder], missing_ok=prune)
    feed = Feed(source, partial(only_in, only, depth=only_depth) if only else iter)
    if ray is not None:
        require_reachable(ray)
    if not prune and not (exists and (force or _holds_any(folder, feed.opening()))):
        _require_text(feed.opening(), corpus, skipped, reading)
    if ray is not None:
        skipped.clear()  # the cluster reads the corpus from its start
    with open_or_create(folder, model, remote=ray is not None, **settings) as opened:
        try:
            with progress("Indexing", "tokens") as report:
                summary = opened.add(
                    feed,
                    progress=lambda tokens, characters: report(*feed.advance(tokens, characters)),
                    prune=prune,
                    force=force,
                    strict=reading.strict,
                    ray=ray,
                )
        finally:
            for line in skip_report(skipped):
                warn(line)
        _report(summary, len(skipped))
        note(f"{folder} holds {counted(len(opened), 'document')}.")


def _holds_any(folder: Path, documents: list[Document]) -> bool:
    from xlnet_retrieval import Index

    with Index.open(folder) as opened:
        return any(document.id in opened for document in documents)


def _require_text(
    opening: list[Document], paths: Iterable[Path], skipped: list[InputError], reading: Reading
) -> None:
    """Refuse an empty corpus before a model is loaded or a folder made."""
    if not all(map(is_blank, opening)):
        return
    cause = f"We read files that end in {' '.join(SUFFIXES)}."
    if skipped:
        cause = f"{len(skipped):,} skipped, such as {most_telling(skipped)}"
    elif opening:
        cause = f"{counted(len(opening), 'document')} found, but empty."
    elif reading.exclude or reading.keywords["include"]:
        cause = "Check --include and --exclude."
    raise InputError(f"{', '.join(map(str, paths))}: no documents with text to index. {cause}")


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
@click.option("--models", is_flag=True, help="List the built-in models instead. Needs no index.")
@json_option
def info(folder: Path, models: bool, as_json: bool) -> None:
    """Show what an index holds and which model it uses.

    Example: xlnet-retrieve info --json
    """
    if models:
        _list_models(as_json)
        return
    from xlnet_retrieval import Index

    with Index.open(folder) as opened:
        facts = opened.info()
    if as_json:
        click.echo(json.dumps(facts, ensure_ascii=False))
        return
    fields = [f"{name} ({f['type']}, {f['count']:,})" for name, f in facts["fields"].items()]
    lists = {"fields": fields, "roots": facts["roots"]}
    for name, value in (facts | {n: ", ".join(v) or "none" for n, v in lists.items()}).items():
        click.echo(f"{name:<16}{f'{value:,}' if isinstance(value, int) else printable(value)}")


def _list_models(as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(listing()))
        return
    columns = ["name", "languages", "layers", "dimension", "donor", "summary"]
    models = [m | {"name": m["name"] + " (default)" * m["default"]} for m in listing()]
    print_table([columns, *([str(model[column]) for column in columns] for model in models)])


@click.command()
@index_option
@click.option("--repair", is_flag=True, help="Rebuild the derived files. Nothing is encoded again.")
def check(folder: Path, repair: bool) -> None:
    """Verify that an index is whole. Exits with 1 if it is not.

    Example: xlnet-retrieve check --repair
    """
    from xlnet_retrieval import Index

    with Index.open(folder) as opened:
        if errors := opened.check(repair=repair):
            _warn_of(errors, lambda error: click.echo(printable(error)))
            raise StorageError(f"{folder} has {counted(len(errors), 'error')}. {errors[0]}")
        state = "was rebuilt from its store and is sound" if repair else "is sound"
        click.echo(printable(f"{folder} {state}: {counted(len(opened), 'document')}."))
