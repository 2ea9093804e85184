"""`search` and `run`."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from xlnet_retrieval.cli.console import counted, note, printable, progress, warn
from xlnet_retrieval.cli.corpus_options import encoding_option, query_field_option
from xlnet_retrieval.cli.options import (
    PATH,
    Command,
    index_option,
    json_option,
    machine_options,
    require_free,
    search_option,
)
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.options import MODES, QUERY_BATCH, UNITS, checked_text
from xlnet_retrieval.search.spreadsheet import hits_to_csv
from xlnet_retrieval.storage.filter_syntax import HIGHEST_MAX_NESTING
from xlnet_retrieval.text import composed

if TYPE_CHECKING:
    from xlnet_retrieval import Index


def _ranking_options(command: Command) -> Command:
    for option in (
        search_option("max_filter_depth", type=click.IntRange(1, HIGHEST_MAX_NESTING)),
        search_option("max_query_length"),
        search_option("rerank_depth"),
        search_option("min_similarity", type=click.FloatRange(-1, 1), metavar="COSINE"),
        search_option("phrase", metavar="TEXT", multiple=True),
        search_option("where", metavar="EXPR"),
        search_option("budget", metavar="TOKENS"),
        search_option("unit", type=click.Choice(UNITS)),
        search_option("mode", type=click.Choice(MODES)),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("query", required=False)
@index_option
@search_option("k", "-k")
@click.option("--like", metavar="ID", help="Find the documents most like this one, with no QUERY.")
@click.option("--all", "every", is_flag=True, help="Show every document that passes the filters.")
@_ranking_options
@search_option("passages")
@search_option("context", metavar="CHARS")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@machine_options
def search(
    query: str | None,
    folder: Path,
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
    from xlnet_retrieval import Index

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    if like is not None:
        if query is not None:
            raise click.UsageError("give a QUERY or --like, not both")
        for name in ("mode", "rerank_depth", "unit", "budget"):
            if _was_given(name):
                raise click.UsageError(f"--{name.replace('_', '-')} does not apply to --like")
            del options[name]
    elif query is None and options["min_similarity"] is not None:
        raise click.UsageError("--min-similarity needs a QUERY or --like")
    elif query is None and not every and not options["phrase"]:
        raise click.UsageError("give a QUERY, --like, --phrase or --all")
    if every:
        if _was_given("k"):
            raise click.UsageError("give --all or -k, not both")
        options["k"] = None
    if device == "auto":  # a GPU takes seconds to start, and saves one query milliseconds
        device = "cpu"
    with Index.open(folder, device=device, precision=precision) as index:
        find, wanted = (index.search, query or "") if like is None else (index.similar, like)
        hits = find(wanted, **options)
        if as_json:
            _print_json([asdict(hit) for hit in hits])
        elif as_csv:
            _print_csv(hits_to_csv(hits))
        elif hits:
            from xlnet_retrieval.cli.hits import print_hits

            print_hits(hits, lambda text: _marks(index, query or "", options["phrase"], text))
        else:
            note("Nothing found.")


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _marks(index: "Index", query: str, phrases: Sequence[str], text: str) -> list[tuple[int, int]]:
    """The spans of `text` to highlight: the query's words, and each phrase whole."""
    from xlnet_retrieval.index.index import core_of
    from xlnet_retrieval.search.selection import phrase_spans

    with core_of(index).store.snapshot() as snapshot:
        whole = list(phrase_spans(map(composed, phrases), snapshot.language(), text))
    return index.highlight(query, text) + whole


def _print_json(value: object) -> None:
    """Print JSON, escaping too the control characters that it allows: a terminal obeys them."""
    text = json.dumps(value, ensure_ascii=False)
    click.echo(re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text))


def _print_csv(table: str) -> None:
    if sys.stdout.isatty():
        click.echo(printable(table.replace("\r\n", "\n")), nl=False)
    else:  # without a byte order mark, Excel garbles all but ASCII
        click.echo(table.encode("ascii" if table.isascii() else "utf-8-sig"), nl=False)


@click.command()
@click.argument("queries", type=PATH)
@click.option("--output", type=PATH, required=True, metavar="RUN", help="The run to write.")
@index_option
@search_option("k", "-k", default=100, help="Hits for each query.")
@_ranking_options
@click.option("--qrels", type=PATH, help="Run only the queries that are judged here.")
@click.option(
    "--rerank",
    "given",
    type=PATH,
    metavar="RUN",
    help="Put each query's best k documents in this run into a new order.",
)
@query_field_option
@encoding_option
@machine_options
def run(
    queries: Path,
    output: Path,
    folder: Path,
    qrels: Path | None,
    given: Path | None,
    query_field: str | None,
    encoding: str | None,
    device: str,
    precision: str,
    **options: Any,
) -> None:
    """Search for each query in the file QUERIES, and write a TREC run.

    With --unit passage it writes JSON Lines of passages, which `evaluate --spans` scores.

    Example: xlnet-retrieve run queries.jsonl --qrels qrels/test.tsv --output knrm.run
    """
    from xlnet_retrieval import Index, read_queries
    from xlnet_retrieval.evaluation import judged_queries, write_passage_run, write_run
    from xlnet_retrieval.index.index import core_of
    from xlnet_retrieval.index.runs import candidates_of, rerank_candidates
    from xlnet_retrieval.search.rankers import current_ranker, trained_on

    by_passage = options["unit"] == "passage"
    if by_passage and given is not None:
        raise click.UsageError("--rerank orders documents, so it does not apply to --unit passage")
    if options["budget"] is not None and not by_passage:
        raise click.UsageError("--budget needs --unit passage, since a TREC run has no passages")
    texts = read_queries(queries, field=query_field, encoding=encoding)
    if qrels is not None and not (texts := judged_queries(texts, qrels)):
        raise InputError(f"{qrels} judges none of the queries in {queries}; their ids must match")
    for name, text in texts.items():  # now, not an hour into the run
        checked_text(f"query {name!r} in {queries}", text, options["max_query_length"])
    require_free(output, "--output", folder, queries, qrels, given)
    if given is not None and not _was_given("rerank_depth"):
        options["rerank_depth"] = options["k"]

    def results(index: "Index") -> Iterator[tuple[str, Any]]:
        names = [name for name, text in texts.items() if text.strip()]
        for name in (name for name, text in texts.items() if not text.strip()):
            warn(f"{queries}: query {name!r} is empty, so it finds nothing")
        step = QUERY_BATCH if given is None else 1
        with progress("Searching", "queries") as report:
            for done in range(0, len(names), step):
                batch = names[done : done + step]
                if given is None:
                    found = index.search_many(map(texts.__getitem__, batch), passages=0, **options)
                    yield from zip(batch, found, strict=True)
                else:
                    yield (
                        batch[0],
                        rerank_candidates(index, texts[batch[0]], candidates[batch[0]], **options),
                    )
                report((done + len(batch)) / len(names), done + len(batch))

    with Index.open(folder, device=device, precision=precision) as index:
        if given is not None:
            candidates = candidates_of(given, index, texts, options.pop("k"))
            texts = {name: texts[name] for name in candidates}
        mode = options["mode"]
        with core_of(index).store.snapshot() as snapshot:
            seen = trained_on(snapshot, texts) if mode == "knrm" else []
            mode = "hybrid" if mode == "knrm" and not current_ranker(snapshot) else mode
        if seen:
            warn(
                f"the index's ranker was trained on {len(seen):,} of these {len(texts):,} queries "
                f"(such as {seen[0]!r}), so their scores will flatter it. For a fair figure, "
                "evaluate the run that train-ranker --output-run writes."
            )
        if by_passage:
            write_passage_run(output, results(index), count_tokens=core_of(index).count_tokens)
        else:
            write_run(output, results(index), tag=f"xlnet-{mode}")
    note(f"Wrote {output}: {counted(len(texts), 'query', 'queries')}.")
