"""The `embed` command: a corpus's vectors in a file, with no index."""

from pathlib import Path
from typing import Any

import click

from xlnet_retrieval.cli.console import counted, note, progress
from xlnet_retrieval.cli.corpus_options import ReadingOptions, reading_options
from xlnet_retrieval.cli.options import (
    PATH,
    as_wrong_usage,
    machine_options,
    model_option,
    walk_options,
)
from xlnet_retrieval.cli.skips import warn_of_skips
from xlnet_retrieval.errors import InputError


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
@model_option
@walk_options
@machine_options
def embed(
    corpus: tuple[Path, ...],
    output: Path,
    passages: bool,
    reading: ReadingOptions,
    model: str | None,
    **settings: Any,
) -> None:
    """Write a vector for each document of CORPUS, with no index.

    CORPUS is whatever `index` reads.

    Example: xlnet-retrieve embed papers/ --output vectors.npy
    """
    from xlnet_retrieval.corpus.corpus import peek
    from xlnet_retrieval.corpus.progress import ProgressCounter
    from xlnet_retrieval.encoder.export import write_embeddings

    outputs = _outputs(output.expanduser(), corpus)
    skipped: list[InputError] = []
    source = reading.corpus(corpus, skipped.append, outputs=outputs)
    try:
        with progress("Embedding", "tokens") as report:
            opening, source = peek(source)
            if not opening:  # before a model is loaded
                raise InputError(f"{', '.join(map(str, corpus))}: there are no documents to embed")
            from xlnet_retrieval import Encoder

            skipped.clear()  # the full pass reports them again
            counter = ProgressCounter(source, report)
            count = write_embeddings(
                output,
                counter.reading(source),
                Encoder.load(model, **settings),
                passages=passages,
                on_skip=reading.skipping(skipped.append),
                progress=counter.advance,
            )
    finally:
        warn_of_skips(skipped)
    note(f"Wrote {counted(count, 'vector')} to {' and '.join(map(str, outputs))}.")


def _outputs(output: Path, corpus: tuple[Path, ...]) -> list[Path]:
    """List the files to write. Refuse one that is an input, or holds other data."""
    from xlnet_retrieval.encoder.export_files import files_of, is_foreign_table

    with as_wrong_usage():
        files = files_of(output)
    roots = [path.resolve() for path in corpus]
    for file in files:
        inside = any(map(file.resolve().is_relative_to, roots))
        if file.resolve() in roots or (inside and is_foreign_table(file)):
            raise InputError(f"{file} is an input of this command; choose another --output")
        if is_foreign_table(file) and file.stat().st_size:
            raise InputError(f"{file} holds other data. Remove it, or choose another --output")
    return files
