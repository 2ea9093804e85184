"""The `get` command: print a stored document."""

import sys
from dataclasses import asdict
from typing import Any

import click

from xlnet_retrieval.cli.console import print_json, printable
from xlnet_retrieval.cli.options import indexes_option, json_option, open_indexes


@click.command()
@click.argument("id")
@indexes_option
@click.option("--start", type=click.IntRange(min=0), help="From this character, as a hit gives it.")
@click.option("--end", type=click.IntRange(min=0), help="Up to this character, and without it.")
@click.option("--lines", metavar="A:B", help="Lines A to B, counted from 1.")
@click.option("--section", metavar="TEXT", help='A heading, or a path such as "Setup > Linux".')
@json_option
def get(id: str, folders: tuple[str, ...], as_json: bool, **wanted: Any) -> None:
    """Print the stored text of the document ID, or a part of it.

    Example: xlnet-retrieve get pump-manual.md --lines 10:20
    """
    from xlnet_retrieval.search.hits import source_of
    from xlnet_retrieval.search.parts import part_of, span_of

    given = {name.replace("end", "start") for name, value in wanted.items() if value is not None}
    if len(given) > 1:
        raise click.UsageError("give only one of: --start and --end, --lines, or --section")
    with open_indexes(folders, device="cpu", precision="auto") as index:
        name, document = index.shards.document(id)
    part = part_of(document, *span_of(document, **wanted))
    if as_json:
        print_json(
            {
                "id": document.id,
                "title": document.title,
                "metadata": document.metadata,
                "source": source_of(document.source, document.metadata),
                "index": name,
                "length": len(document.text),
                **part._asdict(),
                "sections": [
                    asdict(s) for s in document.sections if part.start <= s.start < part.end
                ],
            }
        )
    elif sys.stdout.isatty():
        click.echo(printable(part.text.replace("\r\n", "\n").removesuffix("\n")))
    else:  # as bytes, so that no line ending or escape is changed
        click.echo(part.text.encode(), nl=False)
