"""Transplant a BERT-shaped donor into an XLNet. The defaults made xlnet-mini-v1.

    python training/default_model.py TEXT_DIR --output DIR

Each file of TEXT_DIR is sampled equally often. DIR/changes gets the small files that a built-in
model consists of, and DIR/model the whole model, for `index --model`. The same command again
resumes from the checkpoints in DIR/fit.
"""

from pathlib import Path

import click

from xlnet_retrieval import read_corpus
from xlnet_retrieval.cli.console import show_log
from xlnet_retrieval.cli.errors import Reporting
from xlnet_retrieval.encoder.bundle import load_transplant, save_bundle
from xlnet_retrieval.model.hub import fetch
from xlnet_retrieval.train.transplant.fit import TransplantConfig
from xlnet_retrieval.train.transplant.run import DONOR_FILES, fit_changes, write_changes, write_head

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
    snapshot = fetch(donor, REVISION if donor == DONOR else None, DONOR_FILES)
    changes = fit_changes(snapshot, sources, TransplantConfig(steps=steps), output / "fit")
    write_changes(output / "changes", donor, snapshot, changes)
    write_head(output / "changes", sources, **WALK)
    save_bundle(load_transplant(output / "changes", donor), output / "model")


if __name__ == "__main__":
    main()
