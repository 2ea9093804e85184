"""The ablation of the XLNet paper: each variant is pretrained on as many tokens, then scored.

    python training/ablation.py CORPUS... --collection BEIR_DIR --output DIR --steps 800

It prints a Markdown table. A variant's own loss is on its own targets, so only the common loss
compares variants: it is on the targets of the first row. NDCG@20 is that of dense search in the
collection. The same command again resumes.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from xlnet_retrieval import Encoder, Index, evaluate, pretrain, read_corpus, read_queries
from xlnet_retrieval.cli.console import note, show_log
from xlnet_retrieval.evaluation import judged_queries
from xlnet_retrieval.model.checkpoint import load_model
from xlnet_retrieval.model.tokenizer import load_tokenizer
from xlnet_retrieval.train.loop.run_folder import WORK
from xlnet_retrieval.train.pretraining.objective import Objective
from xlnet_retrieval.train.pretraining.settings import PRESETS, PretrainSettings, chosen_values
from xlnet_retrieval.train.pretraining.streams import split
from xlnet_retrieval.train.pretraining.task import HeldOut
from xlnet_retrieval.train.pretraining.token_cache import TokenCache

VARIANTS: dict[str, dict[str, Any]] = {
    "xlnet": {},
    "k-7": {"predict_one_in": 7},
    "denoising": {"objective": "denoising"},
    "no-memory": {"memory_length": 0},
    "no-spans": {"spans": False},
    "no-bidirectional": {"bidirectional": False},
    "next-sentence": {"next_sentence": True},
    "no-local-start": {"local_start": False},
    "untrained": {"steps": 1, "learning_rate": 0},
}


def common_loss(folder: Path, settings: PretrainSettings) -> float:
    training, held_out = split(TokenCache(folder / WORK / "tokens").ids(), settings)
    counts = training.counts(settings.vocab_size)
    objective = Objective(load_model(folder), settings).eval()
    return HeldOut(held_out, load_tokenizer(folder), settings, counts).losses(objective)["loss"]


def dense_ndcg(model: Path, index_folder: Path, collection: Path, split_name: str) -> float:
    qrels = collection / "qrels" / f"{split_name}.tsv"
    queries = judged_queries(read_queries(collection), qrels)
    with Index.create(index_folder, Encoder.load(model)) as index:
        index.add(read_corpus(collection))
        run = {
            name: {hit.id: hit.score for hit in index.search(text, k=20, mode="dense", passages=0)}
            for name, text in queries.items()
        }
    return evaluate(run, qrels)["ndcg@20"]


@click.command(help=__doc__)
@click.argument("corpus", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--collection", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--split", "split_name", default="dev", show_default=True)
@click.option("--output", required=True, type=click.Path(path_type=Path))
@click.option("--preset", type=click.Choice(PRESETS), default="tiny", show_default=True)
@click.option("--config", type=click.Path(path_type=Path), help="TOML settings for all variants.")
@click.option("--steps", type=int, help="[default: the preset's]")
def main(
    corpus: tuple[Path, ...],
    collection: Path,
    split_name: str,
    output: Path,
    preset: str,
    config: Path | None,
    steps: int | None,
) -> None:
    show_log()
    # The paper's objective alone, since the topic term would hide what each switch does to search.
    given = {"topics": 0} | ({"steps": steps} if steps else {})
    shared = chosen_values(preset, False, config, given)
    full = PretrainSettings(**shared)
    if not full.held_out_tokens:
        raise click.UsageError("held_out_tokens is 0, which leaves nothing to compare losses on")
    print("| Variant | Own loss | Common loss | NDCG@20 |\n|---|--:|--:|--:|")
    for name, change in VARIANTS.items():
        folder, settings = output / name, replace(full, **change)
        if change and settings == full:
            continue
        note(f"Variant {name}")
        own = pretrain(corpus, folder, preset=preset, settings=shared | change)["held_out_loss"]
        common = "none"  # denoising trains no query stream
        if settings.objective == full.objective:
            task = replace(full, memory_length=settings.memory_length)
            common = f"{common_loss(folder, task):.3f}"
        ndcg = dense_ndcg(folder, output / f"{name}-index", collection, split_name)
        print(f"| {name} | {own:.3f} | {common} | {ndcg:.3f} |", flush=True)


if __name__ == "__main__":
    main()
