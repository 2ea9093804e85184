"""The `run` command: search for many queries, and write a TREC run."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xlnet_retrieval.cli.console import counted, note, progress, warn
from xlnet_retrieval.cli.corpus_options import encoding_option, query_field_option
from xlnet_retrieval.cli.options import (
    PATH,
    indexes_option,
    machine_options,
    open_indexes,
    require_free,
    require_replaceable_run,
    search_option,
    was_given,
)
from xlnet_retrieval.cli.search import needs_encoding, note_pending, ranking_options
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.options import SearchOptions, checked_text

if TYPE_CHECKING:
    from xlnet_retrieval import Index


@click.command()
@click.argument("queries", type=PATH)
@click.option("--output", type=PATH, required=True, metavar="RUN", help="The run to write.")
@indexes_option
@search_option("k", "-k", default=100, help="Hits for each query.")
@ranking_options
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
    folders: tuple[str, ...],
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
    from xlnet_retrieval import read_queries
    from xlnet_retrieval.evaluation import judged_queries, write_passage_run, write_run
    from xlnet_retrieval.index.runs import candidates_of, filled, rerank_candidates
    from xlnet_retrieval.index.search_workers import search_each
    from xlnet_retrieval.search.rankers import current_ranker, default_ranker, trained_on
    from xlnet_retrieval.search.several import shared_ranker

    by_passage = options["unit"] == "passage"
    if by_passage and given is not None:
        raise click.UsageError("--rerank orders documents, so it does not apply to --unit passage")
    if options["budget"] is not None and not by_passage:
        raise click.UsageError("--budget needs --unit passage, since a TREC run has no passages")
    texts = read_queries(queries, field=query_field, encoding=encoding)
    if qrels is not None and not (texts := judged_queries(texts, qrels, encoding=encoding)):
        raise InputError(f"{qrels} judges none of the queries in {queries}; their ids must match")
    for name, text in texts.items():  # now, not an hour into the run
        checked_text(f"query {name!r} in {queries}", text, options["max_query_length"])
    for folder in folders:
        require_free(output, "--output", Path(folder), queries, qrels, given)
    require_replaceable_run(output, "--output")
    if given is not None and not was_given("rerank_depth"):
        options["rerank_depth"] = options["k"]

    def results(index: "Index") -> Iterator[tuple[str, Any]]:
        names = [name for name, text in texts.items() if text.strip()]
        for name in (name for name, text in texts.items() if not text.strip()):
            warn(f"{queries}: query {name!r} is empty, so it finds nothing")
        found: Iterator[Any]
        if given is None:
            asked = SearchOptions(passages=0, **options)
            each = search_each(index.shards, map(texts.__getitem__, names), asked)
            stack.enter_context(closing(each))
            found = (filled(index, texts[n], next(each), **options) for n in names)
        else:
            found = (rerank_candidates(index, texts[n], candidates[n], **options) for n in names)
        with progress("Searching", "queries") as report:
            for done, pair in enumerate(zip(names, found, strict=True), 1):
                yield pair
                report(done / len(names), done)

    with open_indexes(folders, device=device, precision=precision) as index, ExitStack() as stack:
        if given is not None:
            candidates = candidates_of(given, index, texts, options.pop("k"), encoding)
            texts = {name: texts[name] for name in candidates}
        mode, shards = options["mode"], index.shards
        rankers = shards.read(lambda s: (current_ranker(s), default_ranker(s)))
        ranker = shared_ranker(rankers) if mode == "knrm" else None
        mode = "hybrid" if mode == "knrm" and not ranker else mode
        seen, *_ = shards.read(lambda snapshot: trained_on(snapshot, texts))
        if mode != "bm25":
            note_pending(index, compared=needs_encoding(options))
        if seen and ranker == rankers[0][0]:
            warn(
                f"the index's ranker was trained on {len(seen):,} of these {len(texts):,} queries "
                f"(such as {seen[0]!r}), so their scores will flatter it. For a fair figure, "
                "evaluate the run that train-ranker --output-run writes."
            )
        if by_passage:
            write_passage_run(output, results(index), count_tokens=shards.count_tokens)
        else:
            write_run(output, results(index), tag=f"xlnet-{mode}")
    note(f"Wrote {output}: {counted(len(texts), 'query', 'queries')}.")
