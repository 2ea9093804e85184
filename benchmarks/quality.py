"""NDCG@20 of our four modes beside bm25s and sentence-transformers.

    python benchmarks/quality.py DATA_DIR

DATA_DIR is a BEIR collection or a folder of them. Indexes and the peers' runs are kept, so a
rerun only repeats our searches.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from xlnet_retrieval import Document, Index, evaluate, read_corpus, read_queries, write_run
from xlnet_retrieval.cli.console import note
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import judged_queries
from xlnet_retrieval.index.index import open_or_create
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.options import MODES
from xlnet_retrieval.storage.vectors.int8 import unit_vectors

DEPTH = 100
PEER_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CHUNK_TOKENS = 126  # 128 with [CLS] and [SEP], the length that the peer was trained at

# Each peer gives (queries, documents) scores.
Peer = Callable[[list[str], list[str]], np.ndarray]


def bm25s_tokens(texts: list[str], **options: bool) -> Any:
    import bm25s
    import Stemmer

    stemmer = Stemmer.Stemmer("english")
    return bm25s.tokenize(texts, stopwords="en", stemmer=stemmer, show_progress=False, **options)


def chunks(model: Any, text: str) -> list[str]:
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    starts = [start for start, _ in model.tokenizer(text, **options)["offset_mapping"]]
    cuts = [0, *starts[CHUNK_TOKENS::CHUNK_TOKENS]]
    return [text[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True)]


def bm25s_scores(texts: list[str], queries: list[str]) -> np.ndarray:
    import bm25s

    retriever = bm25s.BM25()
    retriever.index(bm25s_tokens(texts), show_progress=False)
    terms = bm25s_tokens(queries, return_ids=False)
    return np.stack([retriever.get_scores(t) if t else np.zeros(len(texts)) for t in terms])


def sentence_transformers_scores(
    texts: list[str], queries: list[str], *, chunked: bool, dtype: str
) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(PEER_MODEL, model_kwargs={"dtype": dtype})

    def embed(inputs: list[str]) -> np.ndarray:
        vectors = model.encode(inputs, batch_size=16).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    parts = [chunks(model, text) if chunked else [text] for text in texts]
    scores = embed(queries) @ embed([part for each in parts for part in each]).T
    return np.maximum.reduceat(scores, np.cumsum([0, *map(len, parts[:-1])]), axis=1)


def write_peer_run(
    path: Path, peer: Peer, documents: list[Document], queries: dict[str, str]
) -> None:
    scores = peer([f"{d.title} {d.text}".strip() for d in documents], list(queries.values()))
    ranked = (
        [(documents[n].id, float(row[n])) for n in np.argsort(-row)[:DEPTH]] for row in scores
    )
    write_run(path, zip(queries, ranked, strict=True))


def stored_vector_scores(
    index: Index, ids: list[str], _: list[str], queries: list[str]
) -> np.ndarray:
    """By one vector a document: `embed()`'s, which the index holds already."""
    with index.shards.head.store.snapshot() as snapshot:
        blobs = [snapshot.document_vectors([snapshot.entry(name).number])[0] for name in ids]
    return index.encoder.embed_queries(queries) @ unit_vectors(blobs, index.encoder.dimension).T


def search_all(index: Index, queries: dict[str, str], mode: str, run: Path) -> None:
    note(f"{run}: searching")
    found = index.search_many(queries.values(), DEPTH, mode=mode, passages=0)
    write_run(run, zip(queries, found, strict=True))


def measure(
    collection: Path, split: str, work: Path, model: str, peers: dict[str, Peer]
) -> dict[str, float]:
    qrels = collection / "qrels" / f"{split}.tsv"
    queries = judged_queries(read_queries(collection), qrels)
    documents = list(read_corpus(collection))
    work.mkdir(parents=True, exist_ok=True)
    inputs = repr(([(d.id, d.title, d.text) for d in documents], queries))
    version = hashlib.sha256(inputs.encode()).hexdigest()[:8]

    runs = {}
    for name, peer in peers.items():
        runs[name] = work / f"{split}-{version}-{name.replace(' ', '')}.run"
        if not runs[name].exists():
            note(f"{collection.name}: {name}")
            write_peer_run(runs[name], peer, documents, queries)
    with open_or_create(work / "index", model, device="auto", precision="auto") as index:
        note(f"{collection.name}: indexing")
        index.add(documents)
        for mode in MODES:
            runs[f"`{mode}`"] = work / f"{split}-{mode}.run"
            search_all(index, queries, mode, runs[f"`{mode}`"])
        runs["`embed()` alone"] = work / f"{split}-embed.run"
        stored = [document for document in documents if document.id in index]
        whole = partial(stored_vector_scores, index, [document.id for document in stored])
        write_peer_run(runs["`embed()` alone"], whole, stored, queries)
    return {name: evaluate(run, qrels)["ndcg@20"] for name, run in runs.items()}


@click.command(cls=Reporting, help=__doc__)
@click.argument("data_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="test", show_default=True)
@click.option("--work", type=click.Path(path_type=Path), default="build/quality", show_default=True)
@click.option("--model", default=DEFAULT_MODEL, help="Give another a --work of its own.")
@click.option("--peer-dtype", type=click.Choice(["float32", "bfloat16"]), default="float32")
@click.option("--no-peers", is_flag=True)
def main(
    data_dir: Path, split: str, work: Path, model: str, peer_dtype: str, no_peers: bool
) -> None:
    folders = [data_dir.resolve(), *sorted(data_dir.iterdir())]
    collections = [folder for folder in folders if (folder / "qrels" / f"{split}.tsv").is_file()]
    if not collections:
        raise click.ClickException(f"{data_dir} has no collection with qrels/{split}.tsv")
    dense = partial(sentence_transformers_scores, dtype=peer_dtype)
    peers: dict[str, Peer] = {
        "bm25s": bm25s_scores,
        f"sentence-transformers truncated ({peer_dtype})": partial(dense, chunked=False),
        f"sentence-transformers best chunk ({peer_dtype})": partial(dense, chunked=True),
    }
    columns = [
        measure(folder, split, work / folder.name, model, {} if no_peers else peers)
        for folder in collections
    ]
    print("| NDCG@20 | " + " | ".join(folder.name for folder in collections) + " |")
    print("|---|" + "--:|" * len(columns))
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(f"{column[name]:.3f}" for column in columns) + " |")


if __name__ == "__main__":
    main()
