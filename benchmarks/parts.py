"""What a collection loses when it is split into several indexes, or is only half encoded.

    python benchmarks/parts.py COLLECTION --index INDEX

INDEX holds the BEIR collection, fully encoded. Its vectors are copied, so nothing is encoded again.
"""

import random
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import click
import numpy as np

from xlnet_retrieval import Hit, Index, evaluate, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries
from xlnet_retrieval.evaluation.qrels import read_qrels

DEPTH, TOP = 20, 10

Found = dict[str, list[Hit]]
Qrels = Mapping[str, Mapping[str, int]]


def copy_part(
    whole: Index, folder: Path, encoded: Collection[str], pending: Collection[str]
) -> Path:
    with (
        Index.create(folder, whole.encoder, language=whole.info()["language"]) as part,
        whole.shards.head.store.snapshot() as source,
    ):
        with part.shards.head.store.transaction() as target:
            for entry in filter(None, map(source.entry, [*sorted(encoded), *sorted(pending)])):
                document, encoding = source.document(entry), source.encoded(entry)
                added = target.insert_text(document, "{}", encoding.offsets, encoding.tokens)
                if entry.id in encoded:
                    target.complete(added, encoding)
        part.shards.head.views.save()
    return folder


def found_in(index: Index, queries: Mapping[str, str], mode: str) -> Found:
    hits = index.search_many(queries.values(), DEPTH, mode=mode, passages=0)
    return dict(zip(queries, hits, strict=True))


def ndcg(found: Found, qrels: Qrels) -> float:
    run = {query: {hit.id: hit.score for hit in hits} for query, hits in found.items()}
    return evaluate(run, {query: qrels[query] for query in found})["ndcg@20"]


def relevant_ranks(found: Found, qrels: Qrels, among: Collection[str]) -> list[float]:
    """The rank, from 0, of each relevant document of `among`. Infinity if it was not found."""
    ranks = []
    for query, hits in found.items():
        listed = {hit.id: rank for rank, hit in enumerate(hits)}
        relevant = (name for name, grade in qrels[query].items() if grade > 0 and name in among)
        ranks += [listed.get(name, np.inf) for name in relevant]
    return ranks


def half_encoded(runs: list[Found], halves: list[set[str]], qrels: Qrels) -> list[str]:
    """Each half is pending in one run, so every document counts both ways."""
    cells = [f"{np.mean([ndcg(found, qrels) for found in runs]):.4f}"]
    for sides in (halves, halves[::-1]):
        pairs = zip(runs, sides, strict=True)
        ranks = np.concatenate([relevant_ranks(found, qrels, side) for found, side in pairs])
        cells.append(f"{np.mean(ranks == 0):.3f}, {np.mean(ranks < TOP):.3f}")
    places = [
        hit.id in half
        for found, half in zip(runs, halves, strict=True)
        for hits in found.values()
        for hit in hits[:TOP]
    ]
    return [*cells, f"{np.mean(places):.2f}"]


@click.command(cls=Reporting, help=__doc__)
@click.argument("collection", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--index", "folder", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--split", default="test", show_default=True)
@click.option("--parts", default=4, show_default=True, type=click.IntRange(min=2))
@click.option("--queries", "most", type=click.IntRange(min=1), help="A sample of this many.")
@click.option("--mode", "modes", multiple=True, default=["bm25", "dense", "hybrid", "knrm"])
def main(
    collection: Path, folder: Path, split: str, parts: int, most: int | None, modes: list[str]
) -> None:
    judgments = collection / "qrels" / f"{split}.tsv"
    qrels, queries = read_qrels(judgments), judged_queries(read_queries(collection), judgments)
    names = sorted(queries)
    random.Random(0).shuffle(names)
    queries = {name: queries[name] for name in names[:most]}
    with Index.open(folder) as whole, tempfile.TemporaryDirectory() as scratch:
        with whole.shards.head.store.snapshot() as snapshot:
            ids = [entry.id for entry in snapshot.entries(snapshot.matching(None))]
        # In the collection's order, so that the parts differ in subject as real indexes do.
        pieces = [
            copy_part(whole, Path(scratch, f"part-{at}"), set(some.tolist()), ())
            for at, some in enumerate(np.array_split(ids, parts))
        ]
        hidden = set(random.Random(0).sample(ids, len(ids) // 2))
        halves = [hidden, set(ids) - hidden]
        unfinished = [
            copy_part(whole, Path(scratch, f"half-{at}"), halves[1 - at], half)
            for at, half in enumerate(halves)
        ]

        def search(folders: Path | list[Path], mode: str) -> Found:
            with Index.open(folders, whole.encoder) as index:
                return found_in(index, queries, mode)

        print(
            f"| {len(queries):,} queries | NDCG@20 | In {parts} parts | Half encoded "
            f"| Relevant and pending: first, in the top {TOP} | The same, encoded "
            f"| Pending share of the top {TOP} |\n|---|--:|--:|--:|--:|--:|--:|"
        )
        for mode in modes:
            cells = [f"{ndcg(search(given, mode), qrels):.4f}" for given in (folder, pieces)]
            cells += half_encoded([search(half, mode) for half in unfinished], halves, qrels)
            print(f"| `{mode}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
