"""How often the first passage answers, beside the usual searches over chunks.

    python benchmarks/passages.py DATA_DIR timeqa cuad meetings

Each collection is a BEIR folder with a spans.jsonl. The peers' chunks are about as long as our
first passages. Indexes and the peers' vectors are kept, so a rerun only repeats the searches.
"""

import random
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from peers import Peers, sampled

from xlnet_retrieval import Document, Index, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries
from xlnet_retrieval.evaluation.spans import Span, read_spans
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.model.builtin import DEFAULT_MODEL

DEPTH = 10  # passages of a run
METRICS = ("answer@1", "answer@5", "mrr", "coverage@1000", "length@1")
HEADER = f"| Collection | System | {' | '.join(METRICS)} | 95% under |\n|---|---|" + "--:|" * 6

Run = dict[str, Sequence]


def documents_in(folder: Path) -> list[Document]:
    """A collection's documents, which training/documentation.py keeps as files."""
    return list(read_corpus(folder / "files" if (folder / "files").is_dir() else folder))


def our_runs(index: Index, queries: dict[str, str]) -> dict[str, Run]:
    texts = list(queries.values())
    found = {
        "xlnet-retrieval": index.search_many(texts, 3),
        "xlnet-retrieval `--unit passage`": index.search_many(texts, DEPTH, unit="passage"),
    }
    return {name: dict(zip(queries, hits, strict=True)) for name, hits in found.items()}


def peer_runs(
    documents: list[Document], queries: dict[str, str], work: Path, neural: bool
) -> dict[str, Run]:
    peers = Peers(documents, list(queries.values()), work / "peers")
    return {
        name: {
            query: [peers.spans[at] for at in np.argsort(-row)[:DEPTH]]
            for query, row in zip(queries, scores, strict=True)
        }
        for name, scores in peers.of_chunks(neural).items()
    }


def compare(
    name: str,
    documents: list[Document],
    queries: dict[str, str],
    gold: dict[str, list[Span]],
    work: Path,
    model: str,
    neural: bool,
) -> Run:
    """Print a row for each system, and return our default search's hits."""
    with open_or_create(work / name, model, device="auto", precision="auto") as index:
        index.add(documents)
        runs = our_runs(index, queries)
    ours = runs["xlnet-retrieval"]
    firsts = [len(hits[0].passages[0].text) for hits in ours.values() if hits]
    for system, run in (peer_runs(documents, queries, work, neural) | runs).items():
        means = evaluate(run, spans=gold, metrics=METRICS)
        cells = [f"{means[m]:.3f}" for m in METRICS[:-1]] + [f"{means[METRICS[-1]]:.0f}"]
        longest = f"{np.percentile(firsts, 95):.0f}" if run is ours else ""
        print(f"| {name} | {system} | {' | '.join(cells)} | {longest} |", flush=True)
    return ours


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, required=True)
@click.option("--split", default="test", show_default=True)
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--queries", "most", type=int, help="A random sample of each collection's queries.")
@click.option("--documents", "kept", type=int, help="A sample that no ranker was fitted to.")
@click.option("--no-neural-peers", is_flag=True)
def main(
    data_dir: Path,
    names: tuple[str, ...],
    split: str,
    work: Path,
    model: str,
    most: int | None,
    kept: int | None,
    no_neural_peers: bool,
) -> None:
    print(HEADER)
    for folder in (data_dir / name for name in names):
        queries = judged_queries(read_queries(folder), folder / "qrels" / f"{split}.tsv")
        documents, spans = documents_in(folder), read_spans(folder / "spans.jsonl")
        queries = {name: text for name, text in queries.items() if name in spans}
        if kept:  # training/passage_ranker.py takes the other end of the same shuffle
            random.Random(0).shuffle(documents)
            documents = documents[-kept:]
            ids = {document.id for document in documents}
            queries = {n: text for n, text in queries.items() if spans[n][0].document in ids}
        queries = sampled(queries, most or len(queries))
        gold = {name: spans[name] for name in queries}
        note(f"{folder.name}: {len(queries):,} queries")
        compare(folder.name, documents, queries, gold, work, model, not no_neural_peers)


if __name__ == "__main__":
    main()
