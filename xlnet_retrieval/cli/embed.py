"""`embed`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click

from xlnet_retrieval.cli.console import counted, note, progress, warn
from xlnet_retrieval.cli.corpus_options import Reading, reading_options
from xlnet_retrieval.cli.options import PATH, as_wrong_usage, machine_options
from xlnet_retrieval.cli.skips import skip_report
from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document


@click.command()
@click.argument("corpus", nargs=-1, required=True, type=PATH)
@click.option(
    "--output",
    type=PATH,
    required=True,
    metavar="FILE",
    help="NAME.parquet, or NAME.npy with the ids in NAME.ids.jsonl.",
)
@click.option("--passages", is_flag=True, help="A vector for each passage, with its text.")
@reading_options
@click.option("--model", metavar="NAME|DIR", help="The model, if not the default.")
@click.option("--segment-length", type=click.IntRange(min=1), help="Tokens read at a time.")
@click.option("--memory-length", type=click.IntRange(min=0), help="Earlier tokens remembered.")
@click.option("--layer", type=click.IntRange(min=0), help="The layer whose output is pooled.")
@machine_options
def embed(
    corpus: tuple[Path, ...],
    output: Path,
    passages: bool,
    reading: Reading,
    model: str | None,
    **settings: Any,
) -> None:
    """Write a vector for each document of CORPUS, with no index.

    CORPUS is whatever `index` reads.

    Example: xlnet-retrieve embed papers/ --output vectors.npy
    """
    from xlnet_retrieval.encoder.export import write_embeddings

    outputs = _outputs(output.expanduser(), corpus)
    skipped: list[InputError] = []
    source = reading.corpus(corpus, skipped.append, outputs=outputs)
    try:
        with progress("Embedding", "tokens") as report:
            meter = _Meter(source)
            documents = meter.documents()
            if (first := next(documents, None)) is None:  # before a model is loaded
                raise InputError(f"{', '.join(map(str, corpus))}: there are no documents to embed")
            from xlnet_retrieval import Encoder

            count = write_embeddings(
                output,
                chain([first], documents),
                Encoder.load(model, **settings),
                passages=passages,
                on_skip=reading.skipping(skipped.append),
                progress=lambda tokens, characters: report(*meter.advance(tokens, characters)),
            )
    finally:
        for line in skip_report(skipped):
            warn(line)
    note(f"Wrote {counted(count, 'vector')} to {' and '.join(map(str, outputs))}.")


def _outputs(output: Path, corpus: tuple[Path, ...]) -> list[Path]:
    """None of them may overwrite what the command is to read."""
    from xlnet_retrieval.encoder.export_files import files_of, is_foreign_table

    with as_wrong_usage():
        files = files_of(output)
    roots = [path.resolve() for path in corpus]
    for file in files:
        inside = any(map(file.resolve().is_relative_to, roots))
        if file.resolve() in roots or (inside and is_foreign_table(file)):
            raise InputError(f"{file} is an input of this command; choose another --output")
    return files


class _Meter:
    """Reading runs a batch ahead of encoding, so the share that is read is scaled down."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self._read = self._encoded = self._tokens = 0.0

    def documents(self) -> Iterator[Document]:
        for document in self._corpus:
            self._read += len(document.title) + len(document.text)
            yield document

    def advance(self, tokens: int, characters: float) -> tuple[float, float]:
        self._tokens += tokens
        self._encoded += characters
        share = self._corpus.read_bytes / (self._corpus.total_bytes or 1)
        return share * self._encoded / (self._read or 1), self._tokens
