"""Our speed beside the peers', on the same text and threads.

    python benchmarks/speed.py CORPUS [--queries QUERIES]

Each ratio is the median of the rounds, then their range. Above 1, we are the faster.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, count
from pathlib import Path
from statistics import median

import click
import numpy as np
import torch
import transformers
from quality import PEER_MODEL, bm25s_tokens, chunks
from reference import walk_in_transformers
from timing import Times, alternate, machine, ratio

from xlnet_retrieval import Document, Encoder, Index, read_corpus, read_queries
from xlnet_retrieval.cli import main as command_line
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.encoder import engine_of
from xlnet_retrieval.encoder.head import unit
from xlnet_retrieval.options import RERANK_DEPTH
from xlnet_retrieval.search.rerank import FEWEST_RANKED_PASSAGES

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
BASE_SHAPE = {"d_model": 768, "n_layer": 12, "n_head": 12, "d_inner": 3072}
_BASE_SHARE = 8  # it does eight times the default model's work
_QUERIES_A_ROUND = 5

Row = tuple[str, str, str]


@dataclass(frozen=True)
class Trial:
    documents: list[Document]
    queries: list[str]
    model: str | None
    device: str
    characters: int
    index_characters: int
    index: Path | None
    rounds: int
    scratch: Path

    @property
    def text(self) -> str:
        return max((document.text for document in self.documents), key=len)[: self.characters]

    def encoder(self, precision: str = "auto", **walk: int) -> Encoder:
        return Encoder.load(self.model, device=self.device, precision=precision, **walk)

    def sample(self) -> list[Document]:
        starts = accumulate((len(document.text) for document in self.documents), initial=0)
        pairs = zip(self.documents, starts, strict=False)
        return [document for document, start in pairs if start < self.index_characters]


def _pace(times: Times, name: str, encoder: Encoder, text: str) -> str:
    engine = engine_of(encoder)
    speed = len(engine.tokenizer.encode(text)) / median(times[name])
    return f"{speed:,.0f} tokens a second in {engine.precision}"


def against_transformers(trial: Trial, shape: str = "default model", **walk: int) -> Iterator[Row]:
    exact, auto, text = trial.encoder("fp32", **walk), trial.encoder(**walk), trial.text
    engine, folder = engine_of(exact), trial.scratch / shape
    exact.save(folder)
    theirs = transformers.XLNetModel.from_pretrained(folder, n_layer=engine.bundle.walk.layer)
    theirs.to(exact.device)

    def peer() -> np.ndarray:
        tokenizer = engine.tokenizer
        ids, ending = tokenizer.encode(text).ids, (tokenizer.sep_id, tokenizer.cls_id)
        states = walk_in_transformers(theirs, ids, engine.bundle.walk, *ending)
        return unit(engine.head.standardise(states.numpy()))

    np.testing.assert_allclose(exact.embed_tokens(text).vectors, peer(), atol=1e-4)
    cosines = (exact.embed_passages(text).vectors * auto.embed_passages(text).vectors).sum(axis=1)
    ours = {"fp32": exact, "auto": auto}
    runs = {name: partial(encoder.embed_tokens, text) for name, encoder in ours.items()}
    times = alternate(runs | {"peer": peer}, trial.rounds)
    for name, encoder in ours.items():
        note = _pace(times, name, encoder, text)
        if name == "auto":
            note += f"; passage cosine with fp32 {cosines.mean():.4f}, least {cosines.min():.4f}"
        yield f"`{name}` against transformers, {shape}", ratio(times, name, "peer"), note


def at_base_shape(trial: Trial) -> Iterator[Row]:
    """With random weights, and the usual walk of a model that is not ours."""
    tokenizer, folder = engine_of(trial.encoder("fp32")).tokenizer, trial.scratch / "random"
    config = transformers.XLNetConfig(vocab_size=tokenizer.vocab_size, **BASE_SHAPE)
    torch.manual_seed(0)
    transformers.XLNetLMHeadModel(config).save_pretrained(folder)
    tokenizer.save(folder)
    base = replace(trial, model=str(folder), characters=trial.characters // _BASE_SHARE)
    yield from against_transformers(base, "base shape", layer=config.n_layer)


def against_sentence_transformers(trial: Trial) -> Iterator[Row]:
    from sentence_transformers import SentenceTransformer

    encoder, text = trial.encoder(), trial.text
    model = SentenceTransformer(PEER_MODEL, device=encoder.device)
    parts = chunks(model, text)
    runs = {"ours": partial(encoder.embed_passages, text), "peer": partial(model.encode, parts)}
    alternate(runs, 1)
    times = alternate(runs, trial.rounds)
    yield (
        "`auto` against sentence-transformers",
        ratio(times, "ours", "peer"),
        f"{len(parts)} chunks",
    )


def against_encoding_alone(trial: Trial) -> Iterator[Row]:
    """The command loads its model, reads files and writes a new index. Imports are done."""
    encoder, documents, corpus = trial.encoder(), trial.sample(), trial.scratch / "corpus"
    corpus.mkdir()
    for number, document in enumerate(documents):
        (corpus / f"{number}.txt").write_text(document.text, encoding="utf-8")
    options = ["--device", trial.device, *(["--model", trial.model] if trial.model else [])]
    folders = (str(trial.scratch / f"index-{number}") for number in count())

    def command() -> None:
        command_line(
            ["index", str(corpus), "--index", next(folders), *options], standalone_mode=False
        )

    texts = [document.text for document in documents]
    times = alternate(
        {"ours": command, "peer": partial(encoder.embed, texts)}, trial.rounds // 2 or 1
    )
    size = f"{len(texts):,} documents, {sum(map(len, texts)):,} characters"
    yield "`index` against encoding alone", ratio(times, "ours", "peer"), size


def against_a_cross_encoder(trial: Trial) -> Iterator[Row]:
    """The peer is given the passages that it scores, and so spends no time choosing them."""
    import bm25s
    from sentence_transformers import CrossEncoder

    if trial.index:
        index, documents = Index.open(trial.index, device=trial.device), trial.documents
    else:
        index, documents = Index.create(trial.scratch / "searched", trial.encoder()), trial.sample()
        index.add(documents)
    retriever, judge = bm25s.BM25(), CrossEncoder(CROSS_ENCODER, device=index.encoder.device)
    retriever.index(bm25s_tokens([document.text for document in documents]), show_progress=False)
    queries = trial.queries[:: max(1, len(trial.queries) // _QUERIES_A_ROUND)][:_QUERIES_A_ROUND]

    def passages(query: str) -> list[tuple[str, str]]:
        hits = index.search(query, RERANK_DEPTH, mode="hybrid", passages=FEWEST_RANKED_PASSAGES)
        return [(query, passage.text) for hit in hits for passage in hit.passages]

    with index:
        pairs = {query: passages(query) for query in queries}

        def peer() -> None:
            for query in queries:
                depth = min(RERANK_DEPTH, len(documents))
                retriever.retrieve(bm25s_tokens([query]), k=depth, show_progress=False)
                judge.predict(pairs[query])

        runs = {"ours": lambda: [index.search(query) for query in queries], "peer": peer}
        alternate(runs, 1)
        times = alternate(runs, trial.rounds)
    each = 1000 * median(times["ours"]) / len(queries)
    note = f"{each:.0f} ms a query, {len(documents):,} documents"
    yield "A search against bm25s and a cross-encoder", ratio(times, "ours", "peer"), note


def against_importing_torch(trial: Trial) -> Iterator[Row]:
    run, qrels = trial.scratch / "run", trial.scratch / "qrels"
    run.write_text("".join(f"{q} Q0 d{n} {n} {-n} x\n" for q in range(50) for n in range(100)))
    qrels.write_text("".join(f"{q} 0 d{q} 1\n" for q in range(50)))
    commands = {
        "--help": ["-m", "xlnet_retrieval", "--help"],
        "evaluate": ["-m", "xlnet_retrieval", "evaluate", str(run), "--qrels", str(qrels)],
        "peer": ["-c", "import torch"],
    }
    start = partial(subprocess.run, check=True, capture_output=True)
    runs = {name: partial(start, [sys.executable, *given]) for name, given in commands.items()}
    times = alternate(runs, trial.rounds)
    for name in ("--help", "evaluate"):
        seconds = f"{median(times[name]):.2f} s"
        yield f"`{name}` against importing torch", ratio(times, name, "peer"), seconds


PARTS = {
    "encode": against_transformers,
    "base": at_base_shape,
    "chunks": against_sentence_transformers,
    "index": against_encoding_alone,
    "search": against_a_cross_encoder,
    "start": against_importing_torch,
}
_PATH = click.Path(exists=True, path_type=Path)


@click.command(cls=Reporting, help=__doc__)
@click.argument("corpus", type=_PATH)
@click.option("--queries", type=_PATH, help="Without them, each document's first words.")
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Or all.")
@click.option("--model", help="Another model than the default.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--characters", default=40_000, show_default=True, help="Of the longest document.")
@click.option("--index-characters", default=600_000, show_default=True, help="Indexed in a round.")
@click.option("--index", type=_PATH, help="An index of all CORPUS, for the search.")
@click.option("--rounds", default=5, show_default=True)
def main(corpus: Path, queries: Path | None, parts: list[str], **settings: object) -> None:
    transformers.logging.set_verbosity_error()
    documents = list(read_corpus(corpus))
    openings = [" ".join(document.text.split()[:10]) for document in documents]
    asked = list(read_queries(queries).values()) if queries else list(filter(None, openings))
    print(f"{machine()}\n\n| | Our speed | |\n|---|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(documents, asked, scratch=Path(scratch), **settings)
        for part in parts or PARTS:
            for row in PARTS[part](trial):
                print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
