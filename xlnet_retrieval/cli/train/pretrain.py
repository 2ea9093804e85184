"""The `pretrain` command."""

from pathlib import Path
from typing import Any

import click

from xlnet_retrieval.cli.corpus_options import ReadingOptions, reading_options
from xlnet_retrieval.cli.options import PATH
from xlnet_retrieval.cli.train.options import TrainingConsole, report_training, training_options
from xlnet_retrieval.train.loop.settings import to_toml
from xlnet_retrieval.train.pretraining.settings import (
    FROM_SCRATCH_ONLY,
    PRESETS,
    PretrainSettings,
    chosen_values,
)


@click.command()
@click.argument("corpus", nargs=-1, type=PATH)
@click.option("--preset", type=click.Choice(PRESETS), help="The size to build.  [default: tiny]")
@click.option("--from", "from_model", metavar="MODEL", help="Continue this model instead.")
@training_options
@reading_options
def pretrain(
    corpus: tuple[Path, ...],
    output: Path | None,
    preset: str | None,
    from_model: str | None,
    config: Path | None,
    settings: dict[str, Any],
    print_config: bool,
    reading: ReadingOptions,
    **hardware: Any,
) -> None:
    """Pretrain an XLNet on the text of CORPUS, or continue one.

    CORPUS is whatever `index` reads. The same command again resumes from the last checkpoint.

    Example: xlnet-retrieve pretrain papers/ --output my-model --preset tiny
    """
    if preset and from_model is not None:
        raise click.UsageError("give --preset or --from, not both")
    continuing = from_model is not None
    settings = chosen_values(preset, continuing, config, settings)
    if print_config:
        unused = FROM_SCRATCH_ONLY if continuing else ()
        known = {key: value for key, value in settings.items() if key not in unused}
        click.echo(to_toml(PretrainSettings(**known), unused), nl=False)
        return
    if not corpus or output is None:
        raise click.UsageError("give a CORPUS and --output DIR")

    from xlnet_retrieval import pretrain

    with TrainingConsole(settings["steps"]) as console:
        metrics = pretrain(
            reading.corpus(corpus, console.skip, outputs=[output]),
            output,
            preset=preset,
            from_model=from_model,
            settings=settings,
            progress=console.show,
            **hardware,
        )
    report_training(metrics, output)
