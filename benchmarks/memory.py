"""What memory is worth: passages ranked by their vectors alone, over a whole collection.

    python benchmarks/memory.py COLLECTION... [--trained-without MODEL_DIR]

Each COLLECTION is a BEIR folder with a spans.jsonl. A passage that overlaps an answer is relevant.
Every system ranks the same passages. Indexes are kept beside those of passages.py.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from peers import DONOR

from xlnet_retrieval import Document, Encoder, evaluate_per_query, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries
from xlnet_retrieval.evaluation.comparison import format_p, randomisation_test
from xlnet_retrieval.evaluation.spans import Span, read_spans
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

DEPTH = 10
METRIC = f"ndcg@{DEPTH}"


def our_scores(
    documents: list[Document], queries: list[str], model: str, folder: Path
) -> tuple[np.ndarray, list[Span]]:
    """The (queries, passages) cosines, and the passages."""
    with open_or_create(folder, model, device="auto", precision="auto") as index:
        index.add(documents)
        with index.shards.head.store.snapshot() as snapshot:
            stored = {d.id: snapshot.encoded(snapshot.entry(d.id)) for d in documents}
        vectors = unit_vectors(
            [e.vectors.tobytes() for e in stored.values()], index.encoder.dimension
        )
        passages = [Span(name, *span) for name, e in stored.items() for span in e.offsets.tolist()]
        return index.encoder.embed_queries(queries) @ vectors.T, passages


def donor_scores(
    documents: list[Document], queries: list[str], model: str, kept: Path, dtype: str
) -> np.ndarray:
    """By the donor, which reads each passage alone, after the text that our model pins for it."""
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(DONOR, model_kwargs={"dtype": dtype})
    if not kept.exists():
        engine, chunks = Encoder.load(model).engine, []
        for document in documents:
            plan = engine.plan(document)
            pins = np.repeat([peer.tokenizer.decode(p) for p in plan.pins], np.diff(plan.parts))
            pairs = zip(pins, plan.offsets, strict=True)
            chunks += [f"{pinned}\n{document.text[start:end]}" for pinned, (start, end) in pairs]
        np.save(kept, peer.encode(chunks, batch_size=8, normalize_embeddings=True))
    return peer.encode(queries) @ np.load(kept).T


def ndcg(scores: np.ndarray, passages: list[Span], gold: Sequence[list[Span]]) -> np.ndarray:
    owners, starts, ends = map(np.array, zip(*passages, strict=True))
    run, qrels = {}, {}
    for number, (row, answers) in enumerate(zip(scores, gold, strict=True)):
        met = [(owners == name) & (starts < end) & (ends > start) for name, start, end in answers]
        qrels[str(number)] = {str(at): 1 for at in np.flatnonzero(np.any(met, axis=0))}
        run[str(number)] = {str(at): float(row[at]) for at in np.argsort(-row)[:DEPTH]}
    found = evaluate_per_query(run, qrels, metrics=[METRIC])
    return np.array([found[name][METRIC] for name in run if qrels[name]])


def cell(theirs: list[np.ndarray], ours: list[np.ndarray]) -> str:
    """Each collection counts alike, however many queries it has."""
    gaps = [(a - b) / len(a) / len(theirs) for a, b in zip(ours, theirs, strict=True)]
    gain, p = sum(gap.sum() for gap in gaps), randomisation_test(1000 * np.concatenate(gaps))
    return f"{np.mean([each.mean() for each in theirs]):.3f} ({gain:+.3f}, {format_p(p)})"


@click.command(cls=Reporting, help=__doc__)
@click.argument(
    "collections", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option("--split", default="test", show_default=True)
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--trained-without", help="The model of the same training with --no-memory.")
@click.option("--peer-dtype", type=click.Choice(["float32", "bfloat16"]), default="float32")
@click.option("--no-peers", is_flag=True)
def main(
    collections: list[Path],
    split: str,
    work: Path,
    model: str,
    trained_without: str | None,
    peer_dtype: str,
    no_peers: bool,
) -> None:
    ours: list[np.ndarray] = []
    rivals: dict[str, list[np.ndarray]] = {}
    for collection in collections:
        queries = judged_queries(read_queries(collection), collection / "qrels" / f"{split}.tsv")
        spans, folder = read_spans(collection / "spans.jsonl"), work / collection.name
        documents = [document for document in read_corpus(collection) if document.text.strip()]
        texts, gold = list(queries.values()), [spans[name] for name in queries]
        scores, passages = our_scores(documents, texts, model, folder)
        ours.append(ndcg(scores, passages, gold))
        if trained_without:
            found = our_scores(documents, texts, trained_without, folder / "trained-without")
            rivals.setdefault("Trained and run without memory", []).append(ndcg(*found, gold))
        if not no_peers:
            kept = folder / f"pinned-chunks-{peer_dtype}-{len(passages)}.npy"
            scores = donor_scores(documents, texts, model, kept, peer_dtype)
            rivals.setdefault("The donor on chunks", []).append(ndcg(scores, passages, gold))

    names = " | ".join(collection.name for collection in collections)
    print(f"| nDCG@{DEPTH} (our lead) | {names} | Mean |\n|---|" + "--:|" * (len(ours) + 1))
    means = [each.mean() for each in ours]
    print("| Ours | " + " | ".join(f"{mean:.3f}" for mean in [*means, np.mean(means)]) + " |")
    for name, theirs in rivals.items():
        cells = [cell([b], [a]) for a, b in zip(ours, theirs, strict=True)]
        print(f"| {name} | " + " | ".join([*cells, cell(theirs, ours)]) + " |")


if __name__ == "__main__":
    main()
