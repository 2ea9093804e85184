"""Our speed beside the peers', on the same text and threads.

    python benchmarks/speed.py CORPUS [--queries QUERIES] [--index INDEX] [--part PART]

Each ratio is the median of the rounds, then their range. Above 1, we are the faster. The part
`growth` needs --large; else it is left out.
"""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, count, cycle, islice
from pathlib import Path
from statistics import median

import click
import numpy as np
from peers import CROSS_ENCODER, DONOR, bm25s_tokens
from processes import opening_seconds, peak_bytes, run_python, server
from timing import Times, alternate, machine, ratio

from xlnet_retrieval import Document, Encoder, Index, read_corpus, read_queries
from xlnet_retrieval.cli import main as command_line
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.encoder.head import unit
from xlnet_retrieval.options import RERANK_DEPTH
from xlnet_retrieval.search.evidence import FEWEST_RANKED_PASSAGES

ONNX_PEER = ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
CLIENTS = 16
BASE_SHAPE = {"d_model": 768, "n_layer": 12, "n_head": 12, "d_inner": 3072}
_BASE_SHARE = 8  # it does eight times the default model's work
_QUERIES_A_ROUND = 5
_QUERIES_A_CLIENT = 3  # in a round
_ONNX_TOKENS, _ONNX_BATCHES = 126, (2, 8, 32)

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
    large: tuple[Path, ...]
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

    def some_queries(self, wanted: int) -> list[str]:
        spread = self.queries[:: max(1, len(self.queries) // wanted)]
        return list(islice(cycle(spread), wanted))

    @cached_property
    def searched(self) -> Path:
        """The index that was given, or else one of the sample."""
        if self.index:
            return self.index
        with Index.create(self.scratch / "searched", self.encoder()) as index:
            index.add(self.sample())
        return self.scratch / "searched"

    def search_command(self, index: Path, *options: str) -> list[object]:
        return [
            "-m",
            "xlnet_retrieval",
            "search",
            "--index",
            index,
            *options,
            "--",
            self.queries[0],
        ]


def _pace(times: Times, name: str, encoder: Encoder, text: str) -> str:
    engine = encoder.engine
    speed = len(engine.tokenizer.encode(text)) / median(times[name])
    return f"{speed:,.0f} tokens a second in {engine.precision}"


def against_transformers(trial: Trial, shape: str = "default model", **walk: int) -> Iterator[Row]:
    """Both sides walk the text as one part with no pins, which transformers lacks."""
    import transformers
    from reference import walk_in_transformers

    transformers.logging.set_verbosity_error()
    exact, auto, text = trial.encoder("fp32", **walk), trial.encoder(**walk), trial.text
    engine, folder = exact.engine, trial.scratch / shape
    exact.save(folder)
    theirs = transformers.XLNetModel.from_pretrained(folder, n_layer=engine.bundle.walk.layer)
    theirs.to(exact.device)

    def peer() -> np.ndarray:
        tokenizer = engine.tokenizer
        ids, ending = tokenizer.encode(text).ids, (tokenizer.sep_id, tokenizer.cls_id)
        states = walk_in_transformers(theirs, ids, engine.bundle.walk, *ending)
        return unit(engine.head.standardise(states.numpy()))

    def our_walk(encoder: Encoder) -> np.ndarray:
        return unit(encoder.engine.token_states(engine.tokenizer.encode(text).ids))

    np.testing.assert_allclose(our_walk(exact), peer(), atol=1e-4)
    cosines = (exact.embed_passages(text).vectors * auto.embed_passages(text).vectors).sum(axis=1)
    ours = {"fp32": exact, "auto": auto}
    runs = {name: partial(our_walk, encoder) for name, encoder in ours.items()}
    times = alternate(runs | {"peer": peer}, trial.rounds)
    for name, encoder in ours.items():
        note = _pace(times, name, encoder, text)
        if name == "auto":
            note += f"; passage cosine with fp32 {cosines.mean():.4f}, least {cosines.min():.4f}"
        yield f"`{name}` against transformers, {shape}", ratio(times, name, "peer"), note


def at_base_shape(trial: Trial) -> Iterator[Row]:
    """With random weights, and the usual walk of a model that is not ours."""
    import torch
    import transformers

    tokenizer, folder = trial.encoder("fp32").engine.tokenizer, trial.scratch / "random"
    config = transformers.XLNetConfig(vocab_size=tokenizer.vocab_size, **BASE_SHAPE)
    torch.manual_seed(0)
    transformers.XLNetLMHeadModel(config).save_pretrained(folder)
    tokenizer.save(folder)
    base = replace(trial, model=str(folder), characters=trial.characters // _BASE_SHARE)
    yield from against_transformers(base, "base shape", layer=config.n_layer)


def against_sentence_transformers(trial: Trial) -> Iterator[Row]:
    from sentence_transformers import SentenceTransformer

    encoder, text = trial.encoder(), trial.text
    model = SentenceTransformer(DONOR, device=encoder.device)
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
    starts = [start for start, _ in model.tokenizer(text, **options)["offset_mapping"]]
    cuts = [0, *starts[_ONNX_TOKENS::_ONNX_TOKENS]]
    parts = [text[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True)]
    runs = {"ours": partial(encoder.embed_passages, text), "peer": partial(model.encode, parts)}
    alternate(runs, 1)
    times = alternate(runs, trial.rounds)
    yield (
        "`auto` against sentence-transformers",
        ratio(times, "ours", "peer"),
        f"{len(parts)} chunks",
    )


def against_onnx_runtime(trial: Trial) -> Iterator[Row]:
    """The donor in int8, as fastembed runs it, at the best of a few batch sizes.

    Both sides tokenise the text. The peer's last chunk is left out if it is short.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from huggingface_hub import hf_hub_download

    encoder, text, options = trial.encoder(), trial.text, onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next
    session = onnxruntime.InferenceSession(hf_hub_download(*ONNX_PEER), options)
    tokenizer = Encoder.load(device="cpu").engine.tokenizer  # the donor's
    ends = tokenizer.encode(text).offsets[_ONNX_TOKENS - 1 :: _ONNX_TOKENS, 1]
    text = text[: ends[-1]]

    def peer(batch: int) -> None:
        ids = tokenizer.encode(text).ids.reshape(-1, _ONNX_TOKENS)
        ids = np.pad(ids, ((0, 0), (1, 1)), constant_values=(tokenizer.cls_id, tokenizer.sep_id))
        for rows in np.split(ids, range(batch, len(ids), batch)):
            masks = {"attention_mask": np.ones_like(rows), "token_type_ids": np.zeros_like(rows)}
            unit(session.run(None, {"input_ids": rows, **masks})[0].sum(axis=1))

    peers = {str(batch): partial(peer, batch) for batch in _ONNX_BATCHES}
    runs = {"ours": partial(encoder.embed_passages, text), **peers}
    alternate(runs, 1)
    times = alternate(runs, trial.rounds)
    best = min(peers, key=lambda name: median(times[name]))
    note = f"{_pace(times, 'ours', encoder, text)}; the peer takes {best} chunks at once"
    yield "`auto` against the donor in int8 under ONNX Runtime", ratio(times, "ours", best), note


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

    index = Index.open(trial.searched, device=trial.device)
    documents = trial.documents if trial.index else trial.sample()
    retriever, judge = bm25s.BM25(), CrossEncoder(CROSS_ENCODER, device=index.encoder.device)
    retriever.index(bm25s_tokens([document.text for document in documents]), show_progress=False)
    queries = trial.some_queries(_QUERIES_A_ROUND)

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
    runs = {name: partial(run_python, *given) for name, given in commands.items()}
    times = alternate(runs, trial.rounds)
    for name in ("--help", "evaluate"):
        seconds = f"{median(times[name]):.2f} s"
        yield f"`{name}` against importing torch", ratio(times, name, "peer"), seconds


def from_the_shell(trial: Trial) -> Iterator[Row]:
    commands = {
        "One default `search`": trial.search_command(trial.searched),
        "One `search` in `bm25`": trial.search_command(trial.searched, "--mode", "bm25"),
    }
    runs = {name: partial(run_python, *given) for name, given in commands.items()}
    alternate(runs, 1)  # fills the model cache
    times = alternate(runs | {"peer": partial(run_python, "-c", "import torch")}, trial.rounds)
    for name, command in commands.items():
        note = f"{ratio(times, 'peer', name)} the time; {_cost(times[name], command)}"
        yield f"{name} against importing torch", ratio(times, name, "peer"), note


def as_the_index_grows(trial: Trial) -> Iterator[Row]:
    """A query's own work grows with the index. Opening it must not."""
    indexes = {str(index): index for index in (trial.searched, *trial.large)}
    small, *larger = indexes
    passages = {name: f"{_passages(index):,}" for name, index in indexes.items()}
    for mode in ("knrm", "bm25"):
        commands = {n: trial.search_command(index, "--mode", mode) for n, index in indexes.items()}
        runs = {name: partial(run_python, *given) for name, given in commands.items()}
        alternate(runs, 1)
        times = alternate(runs, trial.rounds)
        for name in larger:
            yield (
                f"One `search` in `{mode}` of {passages[name]} passages against {passages[small]}",
                ratio(times, name, small),
                _cost(times[name], commands[name]),
            )
    times = {n: [opening_seconds(i) for _ in range(trial.rounds)] for n, i in indexes.items()}
    for name in larger:
        yield (
            f"Opening {passages[name]} passages against {passages[small]}",
            ratio(times, name, small),
            f"{1000 * median(times[name]):.0f} ms against {1000 * median(times[small]):.0f}",
        )


def _passages(folder: Path) -> int:
    with Index.open(folder) as index:
        return index.info()["passages"]


def _cost(seconds: list[float], command: list[object]) -> str:
    return f"{median(seconds):.2f} s, {peak_bytes(*command) / 1e6:,.0f} MB of RAM at its peak"


def against_one_core(trial: Trial) -> Iterator[Row]:
    queries = trial.some_queries(CLIENTS * _QUERIES_A_CLIENT)
    load = (trial.searched, trial.device, queries, CLIENTS)
    with server(*load) as ours, server(*load, "--threads", "1") as peer:
        alternate(runs := {"ours": ours, "peer": peer}, 1)
        times = alternate(runs, trial.rounds)
    note = f"{len(queries) / median(times['ours']):.1f} searches a second"
    yield (
        f"A server with {CLIENTS} clients against itself on one core",
        ratio(times, "ours", "peer"),
        note,
    )


PARTS = {
    "encode": against_transformers,
    "base": at_base_shape,
    "chunks": against_sentence_transformers,
    "onnx": against_onnx_runtime,
    "index": against_encoding_alone,
    "search": against_a_cross_encoder,
    "start": against_importing_torch,
    "shell": from_the_shell,
    "growth": as_the_index_grows,
    "clients": against_one_core,
}
_PATH = click.Path(exists=True, path_type=Path)


@click.command(cls=Reporting, help=__doc__)
@click.argument("corpus", type=_PATH)
@click.option("--queries", type=_PATH, help="Without them, each document's first words.")
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Or all.")
@click.option("--model", help="Another model than the default.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--characters", default=16_000, show_default=True, help="Of the longest document.")
@click.option("--index-characters", default=120_000, show_default=True, help="Indexed in a round.")
@click.option("--index", type=_PATH, help="An index of all CORPUS, for the searches.")
@click.option("--large", type=_PATH, multiple=True, help="A large index, as derived.py makes.")
@click.option("--rounds", default=5, show_default=True)
def main(corpus: Path, queries: Path | None, parts: list[str], **settings: object) -> None:
    if "growth" in parts and not settings["large"]:
        raise click.UsageError("--part growth needs --large")
    documents = list(read_corpus(corpus))
    openings = [" ".join(document.text.split()[:10]) for document in documents]
    asked = list(read_queries(queries).values()) if queries else list(filter(None, openings))
    print(f"{machine()}\n\n| | Our speed | |\n|---|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(documents, asked, scratch=Path(scratch), **settings)
        for part in parts or [part for part in PARTS if settings["large"] or part != "growth"]:
            click.echo(f"Timing {part}. A slow peer can take minutes.", err=True)
            for row in PARTS[part](trial):
                print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
