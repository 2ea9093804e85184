"""Search at a million passages: against exact search, and against an index a tenth the size.

python benchmarks/scale.py INDEX... --queries FILE --work DIR

Each INDEX is a real one, all of one model. The two large indexes are derived from their passages,
with no encoding, and kept in DIR, so a rerun only measures. Needs Linux.
"""

import resource
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
from derived import PARENT_COSINE, derive
from forking import in_child

from xlnet_retrieval import Index, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.storage.vectors import ivf_files
from xlnet_retrieval.storage.vectors.int8 import as_unit

DEPTH = 100
EXISTING = click.Path(exists=True, path_type=Path)


def alternated(
    contenders: Sequence[Callable], items: Sequence, rounds: int, clock: Callable[[], float]
) -> np.ndarray:
    """(rounds, contenders) mean seconds an item. They take turns, so a busy moment slows all."""
    seconds = np.zeros((rounds, len(contenders)))
    for row in seconds:
        for item in items:
            for at, contender in enumerate(contenders):
                began = clock()
                contender(item)
                row[at] += clock() - began
    return seconds / len(items)


def ratio(seconds: np.ndarray) -> str:
    """Of the second contender's time to the first's."""
    ratios, (first, second) = seconds[:, 1] / seconds[:, 0], 1000 * np.median(seconds, axis=0)
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    return f"{median(ratios):.2f}x ({spread}): {second:.1f} ms against {first:.1f} ms"


def prepare(real: Sequence[Path], sizes: dict[Path, int], clock: Callable[[], float]) -> list[str]:
    from timing import machine  # imports torch, which `footprint` must load for itself

    return [machine(), *(line for pair in sizes.items() for line in derive(real, *pair, clock))]


def against_exact(folder: Path, queries: list[str], timed: Callable) -> list[str]:
    import faiss

    with Index.open(folder) as index, index.shards.head.views.current(dense=True) as view:
        vectors = index.encoder.embed_queries(queries)
        exact, owners = faiss.IndexFlatIP(vectors.shape[1]), []
        for batch in view.snapshot.vectors_after(0):
            exact.add(as_unit(batch.rows))
            owners.append(np.repeat(batch.documents, batch.counts))
        owner = np.concatenate(owners)

        def ours(vector: np.ndarray) -> list[int]:
            return view.vectors.nearest_documents(vector[None], DEPTH)[0]

        passages, documents = [], []
        rankings = owner[exact.search(vectors, min(len(owner), 200 * DEPTH))[1]]
        for vector, ranking in zip(vectors, rankings, strict=True):
            found = ours(vector)
            # Search scores every passage of a document that it finds.
            passages.append(np.isin(ranking[:DEPTH], found).mean())
            documents.append(np.isin(list(dict.fromkeys(ranking.tolist()))[:DEPTH], found).mean())
        seconds = timed([ours, lambda vector: exact.search(vector[None], DEPTH)], vectors)
        sample = exact.reconstruct_batch(np.linspace(0, len(owner) - 1, 100).astype(np.int64))
        neighbour = np.median(exact.search(sample, 2)[0][:, 1])
    return [
        f"A passage's cosine with its parent: {PARENT_COSINE}; nearest neighbour: {neighbour:.2f}",
        f"Recall@{DEPTH} of documents: {np.mean(documents):.3f}; passages: {np.mean(passages):.3f}",
        f"Exact FAISS search against ours, in time: {ratio(seconds)}",
    ]


def against_smaller(smaller: Path, larger: Path, queries: list[str], timed: Callable) -> list[str]:
    with Index.open(smaller) as small, Index.open(larger, small.encoder) as large:
        contenders = [small.search, large.search]
        for contender in contenders:
            list(map(contender, queries))
        return [f"A default search against the smaller index: {ratio(timed(contenders, queries))}"]


def footprint(folder: Path, queries: list[str], clock: Callable[[], float]) -> list[str]:
    with Index.open(folder) as index:
        index.encoder.embed_queries(queries[0])
        began = clock()
        index.search(queries[0])
        first = clock() - began
        index.search_many(queries)
        facts = index.info()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return [
        f"{facts['passages']:,} passages in {facts['documents']:,} documents: "
        f"{facts['bytes'] / facts['tokens']:.1f} bytes a token on disk, "
        f"{facts['bytes'] / facts['passages']:,.0f} a passage",
        f"Peak RAM, with the model and mapped files: {peak / 1e6:,.0f} MB",
        f"The first search, once the model is loaded: {first:.2f} s",
    ]


@click.command(cls=Reporting, help=__doc__)
@click.argument("real", metavar="INDEX...", nargs=-1, required=True, type=EXISTING)
@click.option("--queries", "query_files", multiple=True, required=True, type=EXISTING)
@click.option("--work", required=True, type=click.Path(path_type=Path))
@click.option("--passages", default=1_000_000, show_default=True, help="In the larger index.")
@click.option("--sample", default=30, show_default=True, help="Queries from each file.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--cpu-time", is_flag=True, help="For a busy machine. Use it with one thread.")
def main(
    real: tuple[Path, ...],
    query_files: tuple[Path, ...],
    work: Path,
    passages: int,
    sample: int,
    rounds: int,
    cpu_time: bool,
) -> None:
    if passages < ivf_files.EXACT_PASSAGES:  # a trial of this script
        ivf_files.EXACT_PASSAGES = ivf_files.UNSAVED_PASSAGES = passages // 2
    queries = []
    for file in query_files:
        texts = list(read_queries(file).values())
        queries += texts[:: max(1, len(texts) // sample)][:sample]
    clock = time.process_time if cpu_time else time.perf_counter
    timed = partial(alternated, rounds=rounds, clock=clock)
    sizes = {work / str(size): size for size in (passages // 10, passages)}
    small, large = sizes
    for step in (
        lambda: prepare(real, sizes, clock),
        lambda: footprint(large, queries, clock),
        lambda: (
            against_exact(large, queries, timed) + against_smaller(small, large, queries, timed)
        ),
    ):
        print(*in_child(step), sep="\n", flush=True)  # each has its own peak of memory


if __name__ == "__main__":
    main()
