"""`index`, `delete`, `info` and `check`."""

import json
import signal
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import counted, note, print_json, print_table, printable
from xlnet_retrieval.cli.corpus_options import Reading, reading_options
from xlnet_retrieval.cli.options import (
    PATH,
    as_wrong_usage,
    index_option,
    json_option,
    machine_options,
    open_indexes,
    ray_option,
)
from xlnet_retrieval.cli.skips import most_telling
from xlnet_retrieval.cli.summary import Reporter, warn_of
from xlnet_retrieval.corpus.formats.registry import SUFFIXES
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.model.builtin import DEFAULT_MODEL, MULTILINGUAL_MODEL, listing
from xlnet_retrieval.records import AddSummary, is_blank
from xlnet_retrieval.storage.lexical.languages import LANGUAGES, language_named

if TYPE_CHECKING:
    from xlnet_retrieval import Index
    from xlnet_retrieval.corpus import Corpus
    from xlnet_retrieval.index.ingest import AddOptions
    from xlnet_retrieval.index.roots import Remembered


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
@click.argument("corpus", nargs=-1, type=PATH)
@index_option
@click.option("--watch", is_flag=True, help="Go on following edits, renames and deletes.")
@click.option("--words-only", is_flag=True, help="Leave the encoding to a later command.")
@click.option(
    "--forget", is_flag=True, help="Forget the root CORPUS and its options. Its documents stay."
)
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
@click.option(
    "--model",
    metavar="NAME|DIR",
    help=f"For a new index.  [default: {DEFAULT_MODEL}; in other languages {MULTILINGUAL_MODEL}]",
)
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
@click.option(
    "--shards",
    type=click.IntRange(min=1),
    metavar="N",
    help="Split a new index into N, each with its own writer. With --ray, they lie on the "
    "cluster's machines.",
)
@click.option("--replace-lost", is_flag=True, help="Build anew the shards that cannot be found.")
@machine_options
def index(
    corpus: tuple[Path, ...],
    folder: Path,
    watch: bool,
    words_only: bool,
    forget: bool,
    prune: bool,
    force: bool,
    only: Path | None,
    only_depth: int | None,
    reading: Reading,
    model: str | None,
    no_memory: bool,
    ray: str | None,
    shards: int | None,
    replace_lost: bool,
    **settings: Any,
) -> None:
    """Add the documents of CORPUS to an index, making it if need be.

    CORPUS is any number of files and folders, or - for standard input. Files may be text,
    Markdown, HTML, PDF, EPUB, office files, mail, or records in JSON, CSV, Parquet, TREC or WARC,
    each also gzipped. All are searchable by words at once, and are then encoded.

    The index remembers CORPUS and its options. With no CORPUS, the command reads what has changed
    there, and goes on after a stop.

    Example: xlnet-retrieve index papers/ notes.jsonl --prune
    """
    from xlnet_retrieval.index import roots
    from xlnet_retrieval.index.folder import holds_index, holds_shards, require_vacant
    from xlnet_retrieval.index.index import Index, add_with, open_or_create, sharded_group
    from xlnet_retrieval.index.ingest import AddOptions

    context, has_shards = click.get_current_context(), holds_shards(folder.expanduser())
    exists = has_shards or holds_index(folder.expanduser())
    _check_usage(context.params, exists, has_shards)
    if no_memory:
        settings["memory_length"] = 0
    require_vacant(folder.expanduser())  # first, since a corpus inside it would seem empty
    if forget:
        _forget(folder, corpus)
        return
    if ray is not None:
        from xlnet_retrieval.index.ray.connection import connected

        context.with_resource(connected(ray))  # now, before any file is read or made
    reporter, prune = Reporter(), prune and exists
    options = AddOptions(
        prune=prune,
        force=force,
        strict=reading.strict,
        ray=ray,
        words_only=words_only,
        reading_bar=reporter.reading,
        encoding_bar=reporter.encoding,
    )
    source = None
    if corpus:
        source = reading.corpus(corpus, reporter.skipped.append, outputs=[folder], missing_ok=prune)
        source = _narrowed(source, only, only_depth) if only else source
        if not exists and not watch:
            source = _with_text(source, corpus, reporter.skipped, reading)
    opening: Callable[..., Index] = partial(
        open_or_create, model=model, remote=ray is not None, **settings
    )
    if shards or has_shards:
        head, rules = partial(opening, vectors=None), {"ray": ray, "vectors": settings["vectors"]}
        opened = Index(sharded_group(folder, head, shards, replace_lost=replace_lost, **rules))
    else:
        opened = opening(folder)
    with opened:
        if source is None:
            is_set = bool(settings["language"] or settings["vectors"])
            source = _remembered(opened, reading, reporter, must_have_roots=watch or not is_set)
        if watch:
            is_own = not corpus and not reading.settings().to_json()
            named = None if is_own else [roots.Remembered.of(root) for root in source.roots]
            _watch(opened, named, options, reporter)
            return
        summary = add_with(opened, source, options)
        if corpus and not (prune or force) and _is_of_nothing(summary):
            raise _no_text(len(summary.empty), corpus, reporter.skipped, reading)
        reporter.summarise(summary)
        note(f"{folder} holds {counted(len(opened), 'document')}.{_pending(opened)}")


def _check_usage(given: dict[str, Any], exists: bool, has_shards: bool) -> None:
    def flag(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    for one, *others in (
        ("only", "prune", "watch", "forget"),
        ("watch", "strict", "ray", "forget"),
        ("forget", "prune"),
        ("no_memory", "memory_length"),
    ):
        if other := given[one] and next(filter(given.get, others), None):
            raise click.UsageError(f"give {flag(one)} or {flag(other)}, not both")
    if given["watch"] and (given["shards"] or has_shards):
        raise click.UsageError("--watch does not apply to an index with shards")
    if given["replace_lost"] and not has_shards:
        raise click.UsageError(f"--replace-lost needs shards, and {given['folder']} has none")
    if given["only_depth"] and not given["only"]:
        raise click.UsageError("--only-depth only applies to --only")
    if given["watch"] and "-" in map(str, given["corpus"]):
        raise click.UsageError("--watch follows files and folders, not standard input")
    if not given["corpus"]:
        if not exists:
            raise click.UsageError(f"give CORPUS, since {given['folder']} holds no index yet")
        if name := next(filter(given.get, ("include", "exclude", "only", "forget")), None):
            raise click.UsageError(f"{flag(name)} needs CORPUS")


def _forget(folder: Path, paths: Iterable[Path]) -> None:
    from xlnet_retrieval import Index
    from xlnet_retrieval.index.folder import HEAD_FOLDER, holds_shards
    from xlnet_retrieval.index.roots import forget

    with Index.open(
        folder / HEAD_FOLDER if holds_shards(folder.expanduser()) else folder
    ) as opened:
        core = opened.shards.head
        with core.locked(), core.store.transaction() as transaction:
            forgotten = forget(transaction, paths)
    warn_of([f"Forgot {path}. Its documents stay." for path in forgotten], note)


def _narrowed(source: "Corpus", run: Path, depth: int | None) -> "Corpus":
    from xlnet_retrieval.corpus.corpus import replanned
    from xlnet_retrieval.index.runs import only_in

    return replanned(source, narrowing=partial(only_in, run, depth=depth))


def _remembered(
    opened: "Index", reading: Reading, reporter: Reporter, *, must_have_roots: bool
) -> "Corpus":
    from xlnet_retrieval.index import roots
    from xlnet_retrieval.index.index import files_of

    given = click.get_current_context().params
    with files_of(opened) as snapshot:
        known = roots.remembered(snapshot)
        if must_have_roots and not (known or opened.shards.pending()):
            raise roots.no_roots(given["folder"])
        on_skip = reading.skipping(reporter.skipped.append)
        source = roots.corpus_at(known, snapshot, on_skip, reading.settings())
    if not (given["prune"] or given["watch"]):  # they have their own say
        warn_of(roots.doubts(source, given["folder"]))
    return source


def _watch(
    opened: "Index", named: "list[Remembered] | None", options: "AddOptions", reporter: Reporter
) -> None:
    from xlnet_retrieval.index.watch import watch

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    note("Following the files. Press Ctrl-C to stop.")
    with suppress(KeyboardInterrupt):
        on_skip = reporter.skipped.append
        watch(
            lambda: opened.shards.head,
            stop,
            reporter.summarise,
            named=named,
            options=options,
            on_skip=on_skip,
        )
    note(f"Stopped.{_pending(opened)}")


def _pending(opened: "Index") -> str:

    if not (count := opened.shards.pending()):
        return ""
    are = counted(count, "document is", "documents are")
    return f" {are} searchable by words only. The same command without --words-only encodes."


def _is_of_nothing(summary: AddSummary) -> bool:
    return replace(summary, empty=[], repeated=[], gone=[]) == AddSummary()


def _with_text(
    source: "Corpus", paths: Iterable[Path], skipped: list[InputError], reading: Reading
) -> "Corpus":
    """Refuse an empty corpus before a model is loaded or a folder made."""
    from xlnet_retrieval.corpus.corpus import peek

    opening, source = peek(source)
    if all(map(is_blank, opening)):
        raise _no_text(len(opening), paths, skipped, reading)
    return source


def _no_text(
    empty: int, paths: Iterable[Path], skipped: list[InputError], reading: Reading
) -> InputError:
    cause = f"We read files that end in {' '.join(SUFFIXES)}."
    if skipped:
        cause = f"{len(skipped):,} skipped, such as {most_telling(skipped)}"
    elif empty:
        cause = f"{counted(empty, 'document')} found, but empty."
    elif reading.exclude or reading.keywords["include"]:
        cause = "Check --include and --exclude."
    return InputError(f"{', '.join(map(str, paths))}: no documents with text to index. {cause}")


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@index_option
@ray_option
def delete(ids: tuple[str, ...], folder: Path) -> None:
    """Remove documents from an index. If an ID is not there, none is removed.

    Example: xlnet-retrieve delete drafts/old.md
    """
    with open_indexes([folder]) as opened:
        if unknown := [name for name in ids if name not in opened]:
            names = ", ".join(map(repr, unknown))
            raise InputError(f"{folder} has no document {names}, so nothing was deleted")
        note(f"Deleted {counted(opened.delete(ids), 'document')}; {len(opened):,} left.")


@click.command()
@index_option
@ray_option
@click.option("--models", is_flag=True, help="List the built-in models instead. Needs no index.")
@json_option
def info(folder: Path, models: bool, as_json: bool) -> None:
    """Show what an index holds and which model it uses.

    Example: xlnet-retrieve info --json
    """
    if models:
        _list_models(as_json)
        return
    with open_indexes([folder]) as opened:
        facts = opened.info()
    if as_json:
        print_json(facts)
        return
    fields = [f"{name} ({f['type']}, {f['count']:,})" for name, f in facts["fields"].items()]
    lists = {"fields": fields, "roots": facts["roots"]}
    if shards := facts.get("indexes"):
        lists["indexes"] = [f"{name} ({each['documents']:,})" for name, each in shards.items()]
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
@ray_option
@click.option("--repair", is_flag=True, help="Rebuild the derived files. Nothing is encoded again.")
def check(folder: Path, repair: bool) -> None:
    """Verify that an index is whole. Exits with 1 if it is not.

    Example: xlnet-retrieve check --repair
    """
    with open_indexes([folder]) as opened:
        if errors := opened.check(repair=repair):
            warn_of(errors, lambda error: click.echo(printable(error)))
            raise StorageError(f"{folder} has {counted(len(errors), 'error')}. {errors[0]}")
        state = "was rebuilt from its store and is sound" if repair else "is sound"
        click.echo(printable(f"{folder} {state}: {counted(len(opened), 'document')}."))
