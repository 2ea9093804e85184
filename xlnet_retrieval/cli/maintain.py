"""`delete`, `reencode`, `info` and `check`."""

import shlex
from pathlib import Path
from typing import Any

import click

from xlnet_retrieval.cli.console import counted, note, print_json, print_table, printable, progress
from xlnet_retrieval.cli.options import (
    index_option,
    json_option,
    machine_options,
    open_indexes,
    ray_option,
)
from xlnet_retrieval.cli.summary import warn_of
from xlnet_retrieval.errors import InputError, StorageError
from xlnet_retrieval.model.builtin import DEFAULT_MODEL, MULTILINGUAL_MODEL, listing


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@index_option
@ray_option
def delete(ids: tuple[str, ...], folder: Path) -> None:
    """Erase documents from an index. If an ID is not there, none is erased.

    A file's document stays out until that file itself is named to index.

    Example: xlnet-retrieve delete drafts/old.md
    """
    with open_indexes([folder]) as opened:
        if unknown := [name for name in ids if name not in opened]:
            names = ", ".join(map(repr, unknown))
            raise InputError(f"{folder} has no document {names}, so nothing was deleted")
        note(f"Deleted {counted(opened.delete(ids), 'document')}; {len(opened):,} left.")


@click.command()
@index_option
@click.option(
    "--model",
    metavar="NAME|DIR",
    help=f"The new model.  [default: {DEFAULT_MODEL}; in other languages {MULTILINGUAL_MODEL}]",
)
@click.option("--ray", metavar="ADDRESS", help="Encode on a Ray cluster: auto or HOST:PORT.")
@machine_options
def reencode(folder: Path, model: str | None, ray: str | None, **machine: Any) -> None:
    """Move an index to another model, by encoding its stored text again.

    It needs none of the files. Searches use the old model until it is done. After a stop, the same
    command goes on.

    Example: xlnet-retrieve reencode --model xlnet-nano-v2
    """
    from xlnet_retrieval.index.folder import holds_shards
    from xlnet_retrieval.index.index import Index
    from xlnet_retrieval.index.reencode import reencode
    from xlnet_retrieval.index.writer import AddOptions

    shards_at = ray if holds_shards(folder.expanduser()) else None
    with Index.open(folder, ray=shards_at, **machine) as opened:
        own = opened.shards.only()
        options = AddOptions(ray=ray, encoding_bar=lambda: progress("Encoding", "tokens"))
        encoder = reencode(own, model, options)
    state = "already has" if encoder.fingerprint == own.head.model.fingerprint else "now has"
    note(f"{folder} {state} the model {encoder.name}.")


@click.command()
@index_option
@ray_option
@click.option("--models", is_flag=True, help="List the built-in models instead. Needs no index.")
@json_option
def info(folder: Path, models: bool, as_json: bool) -> None:
    """Show what an index holds and which model it uses.

    Example: xlnet-retrieve info --json
    """
    if models:
        _list_models(as_json)
        return
    with open_indexes([folder]) as opened:
        facts = opened.info()
    if as_json:
        print_json(facts)
        return
    fields = [f"{name} ({f['type']}, {f['count']:,})" for name, f in facts["fields"].items()]
    options, newer = facts.pop("root_options"), facts.pop("newer_model")
    roots = [" ".join([root, *map(shlex.quote, options.get(root, ()))]) for root in facts["roots"]]
    lists = {"fields": fields, "roots": roots}
    if "shards" in facts:
        lists["shards"] = [f"shard-{at} ({count:,})" for at, count in enumerate(facts["shards"])]
    for name, value in (facts | {n: ", ".join(v) or "none" for n, v in lists.items()}).items():
        click.echo(f"{name:<16}{f'{value:,}' if isinstance(value, int) else printable(value)}")
    if newer:
        command = shlex.join(
            ["xlnet-retrieve", "reencode", "--model", newer, "--index", str(folder)]
        )
        kind = "default" if newer == DEFAULT_MODEL else "model"
        click.echo(printable(f"\nThere is a newer {kind}, {newer}. To move to it, run: {command}"))


def _list_models(as_json: bool) -> None:
    if as_json:
        print_json(listing())
        return
    columns = ["name", "languages", "layers", "dimension", "donor", "summary"]
    models = [m | {"name": m["name"] + " (default)" * m["default"]} for m in listing()]
    print_table([columns, *([str(model[column]) for column in columns] for model in models)])


@click.command()
@index_option
@ray_option
@click.option("--repair", is_flag=True, help="Rebuild the derived files. Nothing is encoded again.")
def check(folder: Path, repair: bool) -> None:
    """Verify that an index is whole. Exits with 1 if it is not.

    Example: xlnet-retrieve check --repair
    """
    with open_indexes([folder]) as opened:
        if errors := opened.check(repair=repair):
            warn_of(errors, lambda error: click.echo(printable(error)))
            raise StorageError(f"{folder} has {counted(len(errors), 'error')}. {errors[0]}")
        state = "was rebuilt from its store and is sound" if repair else "is sound"
        click.echo(printable(f"{folder} {state}: {counted(len(opened), 'document')}."))
