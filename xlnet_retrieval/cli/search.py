"""The `search` command."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import xlnet_retrieval
from xlnet_retrieval.cli.console import counted, note, print_json
from xlnet_retrieval.cli.hits import print_hits
from xlnet_retrieval.cli.options import (
    flag,
    indexes_option,
    json_option,
    machine_options,
    open_indexes,
    search_option,
    together,
    was_given,
)
from xlnet_retrieval.options import MODES, UNITS
from xlnet_retrieval.storage.filter_syntax import HIGHEST_MAX_NESTING
from xlnet_retrieval.text import composed, printable

if TYPE_CHECKING:
    from xlnet_retrieval import Index


# The options that --like has no use for.
_FOR_A_QUERY = "mode rerank_depth unit budget min_confidence keep_duplicates reranker"

ranking_options = together(
    search_option("mode", type=click.Choice(MODES)),
    search_option("unit", type=click.Choice(UNITS)),
    search_option("budget", metavar="TOKENS"),
    search_option("where", metavar="EXPR"),
    search_option("phrase", metavar="TEXT", multiple=True),
    search_option("min_similarity", type=click.FloatRange(-1, 1), metavar="COSINE"),
    search_option("min_confidence", type=click.FloatRange(0, 1), metavar="P"),
    search_option("keep_duplicates", is_flag=True),
    search_option("reranker", metavar="NAME"),
    search_option("rerank_depth"),
    search_option("max_query_length"),
    search_option("max_filter_depth", type=click.IntRange(1, HIGHEST_MAX_NESTING)),
)


@click.command()
@click.argument("query", required=False)
@indexes_option
@search_option("k", "-k")
@click.option("--like", metavar="ID", help="Find the documents most like this one, with no QUERY.")
@click.option("--all", "every", is_flag=True, help="Show every document that passes the filters.")
@ranking_options
@search_option("passages")
@search_option("context", metavar="CHARS")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@machine_options
def search(
    query: str | None,
    folders: tuple[str, ...],
    like: str | None,
    every: bool,
    as_json: bool,
    as_csv: bool,
    device: str,
    precision: str,
    **options: Any,
) -> None:
    """Find the documents, or the passages, that best match QUERY.

    QUERY may be left out with --like, --all or --phrase.

    Example: xlnet-retrieve search "who approved the budget" -k 3
    """
    from xlnet_retrieval.search.hits import correction_note, seems_unanswered
    from xlnet_retrieval.search.spelling import respelled

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    if like is not None:
        if query is not None:
            raise click.UsageError("give a QUERY or --like, not both")
        for name in _FOR_A_QUERY.split():
            if was_given(name):
                raise click.UsageError(f"{flag(name)} does not apply to --like")
            del options[name]
    elif query is None and options["min_similarity"] is not None:
        raise click.UsageError("--min-similarity needs a QUERY or --like")
    elif query is None and (options["min_confidence"], options["reranker"]) != (None, None):
        raise click.UsageError("--min-confidence and --reranker need a QUERY")
    elif query is None and not every and not options["phrase"]:
        raise click.UsageError("give a QUERY, --like, --phrase or --all")
    if every:
        if was_given("k"):
            raise click.UsageError("give --all or -k, not both")
        options["k"] = None
    if device == "auto":  # a GPU takes seconds to start, and saves one query milliseconds
        device = "cpu"
    with open_indexes(folders, device=device, precision=precision) as index:
        if like is None:
            hits = index.search(query or "", **options)
        else:  # the first index that has the id
            holders = (name for name, entry in index.shards.entries(like).items() if entry)
            hits = index.similar(like, index=next(holders, None), **options)
        if corrected := correction_note(hits):
            note(corrected)
            query = respelled(composed(query or ""), hits[0].corrections)
        if seems_unanswered(hits):
            note("Nothing seems to answer this. The hits are only the nearest.")
        if as_json:
            print_json([asdict(hit) for hit in hits])
        elif as_csv:
            _print_csv(xlnet_retrieval.hits_to_csv(hits))
        elif hits:
            print_hits(hits, lambda text: _marks(index, query or "", options["phrase"], text))
        else:
            from xlnet_retrieval.index.filter_advice import filter_advice

            least = options.get("min_confidence")
            found = f"Nothing found with a confidence of {least}." if least else "Nothing found."
            note(" ".join([found, *filter_advice(index.shards, options["where"])]))
        if options.get("mode") != "bm25" or options["min_similarity"] is not None:
            note_pending(index, compared=like is not None or needs_encoding(options))


def needs_encoding(options: dict[str, Any]) -> bool:
    """Whether a search with these options leaves out the documents that are pending."""
    return options["min_similarity"] is not None or bool(options["min_confidence"])


def note_pending(index: "Index", *, compared: bool) -> None:
    """Say how many documents are pending. `compared` means that the search needs vectors."""
    if count := index.shards.pending():
        effect = "left out" if compared else "ranked by words alone"
        note(f"{counted(count, 'document')} pending: not encoded yet, so {effect}.")


def _marks(index: "Index", query: str, phrases: Sequence[str], text: str) -> list[tuple[int, int]]:
    """The spans of `text` to highlight: the query's words, and each phrase whole."""
    from xlnet_retrieval.search.selection import phrase_spans

    whole = list(phrase_spans(map(composed, phrases), index.shards.language(), text))
    return index.highlight(query, text) + whole


def _print_csv(table: str) -> None:
    if sys.stdout.isatty():
        click.echo(printable(table.replace("\r\n", "\n")), nl=False)
    else:  # without a byte order mark, Excel garbles all but ASCII
        click.echo(table.encode("ascii" if table.isascii() else "utf-8-sig"), nl=False)
