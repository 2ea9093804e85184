"""The `serve` command."""

from typing import Any

import click
from click.core import ParameterSource

from xlnet_retrieval import server
from xlnet_retrieval.cli.options import (
    flag,
    indexes_option,
    machine_options,
    open_indexes,
    option,
    search_option,
)
from xlnet_retrieval.server.settings import HOST, PORT, TOKEN_VARIABLE, ServerSettings


def _limit(name: str, help: str) -> Any:
    default = getattr(ServerSettings, name)
    return option(flag(name), type=click.IntRange(1), default=default, help=help)


@click.command()
@indexes_option
@option("--host", default=HOST, help="The address to listen on.")
@option("--port", type=click.IntRange(0, 65535), default=PORT, help="0 takes a free one.")
@click.option("--writable", is_flag=True, help="Let requests add and delete documents.")
@click.option("--watch", is_flag=True, help="Follow edits, renames and deletes of its files.")
@click.option(
    "--token",
    envvar=TOKEN_VARIABLE,
    help=f"A token to use in place of the index's own. Prefer setting {TOKEN_VARIABLE}: "
    "other users of this machine can read a command line.",
)
@click.option("--no-token", is_flag=True, help="Let in every user of this machine. Loopback only.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="A name by which clients reach the server. May be repeated.",
)
@click.option(
    "--workers",
    type=click.IntRange(0, 256),
    metavar="N",
    help="The most processes for searches that overlap.  [default: one for each core, up to 8]",
)
@search_option("reranker", metavar="NAME")
@_limit("max_body_megabytes", "The largest request.")
@_limit("max_k", "The most hits, and the deepest reranking, for a request.")
@_limit("max_queue", "The most requests that wait or are being answered.")
@machine_options
def serve(
    folders: tuple[str, ...],
    host: str,
    port: int,
    watch: bool,
    no_token: bool,
    device: str,
    precision: str,
    **settings: Any,
) -> None:
    """Serve an index, or several, as a search page and a JSON API.

    Open the address that it prints. Other clients send the token in the index's `token` file.

    Example: xlnet-retrieve serve --port 8000
    """
    server.require_server()  # before any complaint about the index
    source = click.get_current_context().get_parameter_source("token")
    if no_token and source is ParameterSource.ENVIRONMENT:
        settings["token"] = None
    allowed = ServerSettings(**settings)
    with open_indexes(folders, device=device, precision=precision) as index:
        server.serve(index, allowed, host=host, port=port, watch=watch, no_token=no_token)
