"""An index as an HTTP service with a search page. Needs the `server` extra."""

from typing import TYPE_CHECKING

from xlnet_retrieval.errors import require_extra
from xlnet_retrieval.server.settings import HOST, PORT, ServerSettings

if TYPE_CHECKING:
    from fastapi import FastAPI

    from xlnet_retrieval.index.index import Index

__all__ = ["ServerSettings", "create_app", "serve"]


def create_app(index: "Index", settings: ServerSettings | None = None) -> "FastAPI":
    """Make the ASGI application, to mount in your own. The caller closes `index`.

    It asks for a token only if `settings` has one, since your application decides who may call it.
    """
    require_server()
    from xlnet_retrieval.server.app import build_app

    return build_app(index, settings or ServerSettings())


def serve(
    index: "Index",
    settings: ServerSettings | None = None,
    *,
    host: str = HOST,
    port: int = PORT,
    watch: bool = False,
    no_token: bool = False,
) -> None:
    """Print the page's address, and answer requests until interrupted.

    Requests need the token of `settings`, or else the one in the index's `token` file, which is
    made if need be. `no_token` lets in every user of this machine, and needs a loopback `host`.
    With `watch`, the index also follows its files, as in `Index.watch`.
    """
    require_server()
    from xlnet_retrieval.server.listener import Listener

    Listener(index, settings or ServerSettings(), host, port, watch=watch, no_token=no_token).run()


def require_server() -> None:
    require_extra("server", "serve", "fastapi", "uvicorn")
