"""Transplant a donor into a built-in model, as xlnet-mini-v1 was.

    python training/default_model.py TEXT_DIR --output DIR

Each file of TEXT_DIR is sampled equally often. DIR/changes gets the small files that a built-in
model consists of, and DIR/model the whole model, for `index --model`. The same command again
resumes from the checkpoints in DIR/fit. For a model of your own, use `xlnet-retrieve transplant`.
"""

from pathlib import Path

import click

from xlnet_retrieval import read_corpus
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.bundle import load_transplant, save_bundle
from xlnet_retrieval.train.loop.run_folder import claim
from xlnet_retrieval.train.loop.runtime import open_runtime
from xlnet_retrieval.train.transplant.embedder import read_embedder
from xlnet_retrieval.train.transplant.run import KIND, fit_transplant, write_changes, write_head
from xlnet_retrieval.train.transplant.settings import TransplantConfig
from xlnet_retrieval.train.transplant.windows import Windows

DONOR = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
WALK = {"segment_length": 64, "memory_length": 64, "passage_length": 64}


@click.command(cls=Reporting, help=__doc__)
@click.argument("text_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--pattern", default="*.jsonl.gz", show_default=True, help="Which files to read.")
@click.option("--donor", default=DONOR, show_default=True, help="A hub name.")
@click.option("--steps", default=TransplantConfig.steps, show_default=True)
def main(text_dir: Path, output: Path, pattern: str, donor: str, steps: int) -> None:
    show_log()
    sources = [[d.text for d in read_corpus(path)] for path in sorted(text_dir.glob(pattern))]
    if not sources:
        raise click.ClickException(f"{text_dir} has no file like {pattern}")
    embedder = read_embedder(donor, REVISION if donor == DONOR else None)
    if embedder.dense or set(embedder.usage().values()) != {"mean", ""}:
        raise click.ClickException(f"{donor} is more than a mean of states; use `transplant`")
    config = TransplantConfig(steps=steps, batch_tokens=1280)
    with open_runtime() as runtime, claim(output / "fit", KIND, runtime) as work:
        fitted = fit_transplant(embedder, Windows(sources, embedder), config, runtime, work)
    write_changes(output / "changes", donor, embedder.folder, fitted.changes.stored())
    write_head(output / "changes", sources, **WALK)
    save_bundle(load_transplant(output / "changes", donor), output / "model")


if __name__ == "__main__":
    main()
