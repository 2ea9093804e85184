"""`index`: add files to an index, and keep it current."""

import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import counted, note
from xlnet_retrieval.cli.corpus_options import ReadingOptions, reading_options
from xlnet_retrieval.cli.options import (
    PATH,
    checked_by,
    flag,
    index_option,
    machine_options,
    walk_options,
)
from xlnet_retrieval.cli.skips import most_telling
from xlnet_retrieval.cli.summary import Reporter, warn_of
from xlnet_retrieval.corpus.formats.registry import SUFFIXES
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.model.builtin import DEFAULT_MODEL, MULTILINGUAL_MODEL
from xlnet_retrieval.records import AddSummary, is_blank
from xlnet_retrieval.storage.lexical.languages import LANGUAGES, language_named

if TYPE_CHECKING:
    from xlnet_retrieval import Index
    from xlnet_retrieval.corpus import Corpus
    from xlnet_retrieval.index.writer import AddOptions


@click.command()
@click.argument("corpus", nargs=-1, type=PATH)
@index_option
@click.option("--watch", is_flag=True, help="Go on following edits, renames and deletes.")
@click.option("--words-only", is_flag=True, help="Leave the encoding to a later command.")
@click.option(
    "--forget", is_flag=True, help="Forget the root CORPUS and its options. Its documents stay."
)
@click.option(
    "--prune/--no-prune",
    default=None,
    help="--no-prune keeps documents whose files have gone, from now on. --prune removes them, "
    "even those from before an upgrade.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Remove documents even if over half would go, or their folder is missing or empty.",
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
    callback=checked_by(language_named, converts=True),
    help=f"The stemmer and stop words. One of: {', '.join(LANGUAGES)}.  [default: english]",
)
@click.option(
    "--model",
    metavar="NAME|DIR",
    help=f"For a new index.  [default: {DEFAULT_MODEL}; in other languages {MULTILINGUAL_MODEL}]",
)
@walk_options
@click.option("--no-memory", is_flag=True, help="The same as --memory-length 0.")
@click.option(
    "--vectors",
    metavar="faiss|milvus:URI",
    callback=checked_by(
        "xlnet_retrieval.storage.vectors.stores:checked_vectors_uri", converts=True
    ),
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
    prune: bool | None,
    force: bool,
    only: Path | None,
    only_depth: int | None,
    reading: ReadingOptions,
    model: str | None,
    no_memory: bool,
    ray: str | None,
    **settings: Any,
) -> None:
    """Add the documents of CORPUS to an index, making it if need be.

    CORPUS is any number of files and folders, or - for standard input. Files may be text,
    Markdown, HTML, PDF, EPUB, office files, mail, or records in JSON, CSV, Parquet, TREC or WARC,
    each also gzipped. All are searchable by words at once, and are then encoded.

    The index follows CORPUS: a document leaves when its file has gone or is excluded. It remembers
    CORPUS and its options, so with no CORPUS the command reads what has changed there, and goes on
    after a stop.

    Example: xlnet-retrieve index papers/ notes.jsonl --exclude drafts
    """
    from xlnet_retrieval.index.folder import holds_index, holds_shards, require_vacant
    from xlnet_retrieval.index.index import open_or_create
    from xlnet_retrieval.index.ingest import ingest
    from xlnet_retrieval.index.writer import AddOptions

    context, has_shards = click.get_current_context(), holds_shards(folder.expanduser())
    exists = holds_index(folder.expanduser())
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
    reporter = Reporter()
    options = AddOptions(
        prune=prune if exists else None,
        no_prune=prune is False,
        force=force,
        strict=reading.strict,
        ray=ray,
        words_only=words_only,
        reading_bar=reporter.reading,
        encoding_bar=reporter.encoding,
        warn=warn_of,
    )
    source = None
    if corpus:
        source = reading.corpus(
            corpus, reporter.skipped.append, outputs=[folder], missing_ok=exists
        )
        if only:
            source = _narrowed(source, only, only_depth, reading.keywords["encoding"])
        if not exists and not watch:
            source = _with_text(source, corpus, reporter.skipped, reading)
    with open_or_create(folder, model, ray=ray, **settings) as opened:
        if source is None:
            is_set = bool(settings["language"] or settings["vectors"])
            source = _remembered(opened, reading, reporter, must_have_roots=watch or not is_set)
        else:
            _refuse_mistyped_paths(opened, source)
        if watch:
            is_own = not corpus and not reading.has_options()
            _watch(opened, None if is_own else source, options, reporter)
            return
        summary = ingest(opened.shards.only(), source, options)
        if corpus and not (prune or force) and _had_no_text(summary, source, reporter.skipped):
            raise _no_text(source, len(summary.empty), corpus, reporter.skipped, reading)
        reporter.summarise(summary)
        note(f"{folder} holds {counted(len(opened), 'document')}.{_pending(opened)}")


def _check_usage(given: dict[str, Any], exists: bool, has_shards: bool) -> None:
    for one, *others in (
        ("only", "prune", "watch", "forget"),
        ("watch", "strict", "forget"),
        ("forget", "prune"),
        ("no_memory", "memory_length"),
    ):
        if other := given[one] and next(filter(given.get, others), None):
            raise click.UsageError(f"give {flag(one)} or {flag(other)}, not both")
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
    from xlnet_retrieval.index.folder import head_folder
    from xlnet_retrieval.index.roots import forget

    with Index.open(head_folder(folder.expanduser())) as opened:  # no shard need be reachable
        head = opened.shards.head
        with head.locked():
            forgotten = head.write(forget, paths)
    warn_of([f"Forgot {path}. Its documents stay." for path in forgotten], note)


def _narrowed(source: "Corpus", run: Path, depth: int | None, encoding: str | None) -> "Corpus":
    from xlnet_retrieval.corpus.corpus import replanned
    from xlnet_retrieval.index.runs import only_in

    return replanned(source, narrowing=partial(only_in, run, depth=depth, encoding=encoding))


def _remembered(
    opened: "Index", reading: ReadingOptions, reporter: Reporter, *, must_have_roots: bool
) -> "Corpus":
    """List the remembered roots, with the command's options over their own."""
    from xlnet_retrieval.index import roots

    own, settings, switches = opened.shards.only(), reading.settings(), reading.switches()
    known = [
        root._replace(settings=settings.over(root.settings), scope=root.scope.plus(switches))
        for root in own.head.read(roots.remembered)
    ]
    if must_have_roots and not (known or opened.shards.pending()):
        raise roots.no_roots(click.get_current_context().params["folder"])
    return roots.corpus_at(own, known, reading.skipping(reporter.skipped.append))


def _refuse_mistyped_paths(opened: "Index", source: "Corpus") -> None:
    """Refuse a path that does not exist, unless it was indexed before it went."""
    from xlnet_retrieval.corpus.roots import survey
    from xlnet_retrieval.index.roots import paths_in_use

    if missing := [root for root in source.roots if root.problem == "missing"]:
        in_use = paths_in_use(opened.shards.only())
        for root in (root for root in missing if root.resolved not in in_use):
            survey(root.path, False, root.settings, root.scope)


def _watch(
    opened: "Index", source: "Corpus | None", options: "AddOptions", reporter: Reporter
) -> None:
    from xlnet_retrieval.index.watch import watch

    stop, on_skip = threading.Event(), reporter.skipped.append
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    note("Following the files. Press Ctrl-C to stop.")
    with suppress(KeyboardInterrupt):
        current, on_change = opened.shards.only, reporter.summarise
        watch(current, stop, on_change, corpus=source, options=options, on_skip=on_skip)
    note(f"Stopped.{_pending(opened)}")


def _pending(opened: "Index") -> str:
    if not (count := opened.shards.pending()):
        return ""
    are = counted(count, "document is", "documents are")
    return f" {are} searchable by words only. The same command without --words-only encodes."


def _had_no_text(summary: AddSummary, source: "Corpus", skipped: list[InputError]) -> bool:
    """Whether the corpus had no text. Files whose documents were deleted do not count."""
    is_kept_out = source.plan.files and not (skipped or summary.empty)
    return not is_kept_out and replace(summary, empty=[], repeated=[]) == AddSummary()


def _with_text(
    source: "Corpus", paths: Iterable[Path], skipped: list[InputError], reading: ReadingOptions
) -> "Corpus":
    """Refuse an empty corpus before a model is loaded or a folder made."""
    from xlnet_retrieval.corpus.corpus import peek

    opening, source = peek(source)
    if all(map(is_blank, opening)):
        raise _no_text(source, len(opening), paths, skipped, reading)
    return source


def _no_text(
    source: "Corpus",
    empty: int,
    paths: Iterable[Path],
    skipped: list[InputError],
    reading: ReadingOptions,
) -> InputError:
    cause = f"We read files that end in {' '.join(SUFFIXES)}."
    if skipped:
        cause = f"{len(skipped):,} skipped, such as {most_telling(skipped)}"
    elif empty:
        cause = f"{counted(empty, 'document')} found, but empty."
    elif notes := list(source.plan.listing.notes()):
        cause = notes[0]
    elif problem := next((root.problem for root in source.roots if root.problem), None):
        cause = f"It is {problem}. {cause}"
    elif reading.exclude or reading.keywords["include"]:
        cause = "Check --include and --exclude."
    return InputError(f"{', '.join(map(str, paths))}: no documents with text to index. {cause}")
