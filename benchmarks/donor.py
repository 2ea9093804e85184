"""A transplanted model beside its donor, with one vector for each document.

    python benchmarks/donor.py COLLECTION MODEL_DIR DONOR

COLLECTION is a BEIR folder. The donor runs under sentence-transformers, with the prefixes that the
transplant was given, and cuts a long document short.
"""

from pathlib import Path

import click
import numpy as np
from sentence_transformers import SentenceTransformer

from xlnet_retrieval import Encoder, evaluate, read_corpus, read_queries
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.evaluation import read_qrels
from xlnet_retrieval.model.files import read_json


@click.command(cls=Reporting, help=__doc__)
@click.argument("collection", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("donor")
@click.option("--donor-dtype", default="float32", show_default=True, help="Or bfloat16.")
def main(collection: Path, model: Path, donor: str, donor_dtype: str) -> None:
    qrels, asked = read_qrels(collection / "qrels" / "test.tsv"), read_queries(collection)
    texts = {d.id: f"{d.title} {d.text}".strip() for d in read_corpus(collection)}
    queries, documents = [asked[name] for name in qrels], list(texts.values())

    def report(name: str, query_vectors: np.ndarray, vectors: np.ndarray) -> None:
        scores = (dict(zip(texts, row.tolist(), strict=True)) for row in query_vectors @ vectors.T)
        means = evaluate(
            dict(zip(qrels, scores, strict=True)), qrels, metrics=["ndcg@10", "ndcg@20"]
        )
        print(f"| {name} | {means['ndcg@10']:.3f} | {means['ndcg@20']:.3f} |", flush=True)

    print("| Model | nDCG@10 | nDCG@20 |\n|---|--:|--:|")
    encoder = Encoder.load(model)
    report(
        f"Ours, in {encoder.precision}", encoder.embed_queries(queries), encoder.embed(documents)
    )
    given = read_json(model / "training" / "provenance.json")["inputs"]
    peer = SentenceTransformer(donor, model_kwargs={"dtype": donor_dtype})
    report(
        f"The donor, in {donor_dtype}",
        *(
            peer.encode(
                some, prompt=given[f"{kind}_prefix"], batch_size=8, normalize_embeddings=True
            )
            for kind, some in (("query", queries), ("document", documents))
        ),
    )


if __name__ == "__main__":
    main()
