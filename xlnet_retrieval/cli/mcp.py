"""The `mcp` command: serve an index to an agent."""

import click

from xlnet_retrieval.cli.options import indexes_option, machine_options, open_indexes, search_option


@click.command()
@indexes_option
@search_option("reranker", metavar="NAME")
@machine_options
def mcp(folders: tuple[str, ...], reranker: str | None, device: str, precision: str) -> None:
    """Let an agent search and read an index, by the Model Context Protocol.

    An MCP client starts this command, and speaks to it on standard input and output.

    Example: xlnet-retrieve mcp --index ~/notes-index
    """
    from xlnet_retrieval.integrations.mcp import create_server

    if device == "auto":  # a GPU takes seconds to start, and saves one query milliseconds
        device = "cpu"
    with open_indexes(folders, device=device, precision=precision) as index:
        create_server(index, reranker).run()
