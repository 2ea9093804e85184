"""The `finetune` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from xlnet_retrieval.cli.corpus_options import ReadingOptions, query_field_option, reading_options
from xlnet_retrieval.cli.options import PATH
from xlnet_retrieval.cli.train.options import TrainingConsole, report_training, training_options
from xlnet_retrieval.corpus import read_queries
from xlnet_retrieval.model.builtin import DEFAULT_MODEL
from xlnet_retrieval.train.finetuning.settings import chosen_settings
from xlnet_retrieval.train.loop.settings import to_toml


@click.command()
@click.argument("corpus", nargs=-1, type=PATH)
@click.option("--model", metavar="NAME|DIR", help=f"The model to tune.  [default: {DEFAULT_MODEL}]")
@click.option("--queries", type=PATH, help="Judged queries. Without them it makes its own.")
@query_field_option
@click.option("--qrels", type=PATH, help="Their judgments.")
@training_options
@reading_options
def finetune(
    corpus: tuple[Path, ...],
    output: Path | None,
    queries: Path | None,
    query_field: str | None,
    config: Path | None,
    settings: dict[str, Any],
    print_config: bool,
    reading: ReadingOptions,
    **options: Any,
) -> None:
    """Train a model to retrieve from CORPUS, with judgments or without.

    It prints NDCG@20 on held-out queries before and after, and warns if the result is no better.
    The same command again resumes from the last checkpoint.

    Example: xlnet-retrieve finetune papers/ --model my-model --output my-retriever
    """
    chosen = chosen_settings(config, settings)
    if print_config:
        click.echo(to_toml(chosen), nl=False)
        return
    if not corpus or output is None:
        raise click.UsageError("give a CORPUS and --output DIR")
    if (queries is None) != (options["qrels"] is None):
        raise click.UsageError("give both --queries and --qrels, or neither")
    encoding = reading.keywords["encoding"]
    texts = None if queries is None else read_queries(queries, field=query_field, encoding=encoding)

    from xlnet_retrieval import finetune

    with TrainingConsole(chosen.steps) as console:
        metrics = finetune(
            reading.corpus(corpus, console.skip, outputs=[output]),
            output,
            queries=texts,
            encoding=encoding,
            settings=asdict(chosen),
            progress=console.show,
            **options,
        )
    report_training(metrics, output)
