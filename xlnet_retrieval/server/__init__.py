"""An index as an HTTP service with a search page. Needs the `server` extra."""

from typing import TYPE_CHECKING

from xlnet_retrieval.errors import require_extra
from xlnet_retrieval.server.settings import HOST, PORT, ServerSettings

if TYPE_CHECKING:
    from fastapi import FastAPI

    from xlnet_retrieval.index.index import Index

__all__ = ["ServerSettings", "create_app", "serve"]


def create_app(index: "Index", settings: ServerSettings | None = None) -> "FastAPI":
    """The ASGI application, for a server of your own. The caller closes `index`."""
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
) -> None:
    """Answer requests until interrupted. A `host` other than loopback needs a token.

    With `watch`, the index follows its files meanwhile, as in `Index.watch`.
    """
    require_server()
    from xlnet_retrieval.server.listener import Listener

    Listener(index, settings or ServerSettings(), host, port, watch=watch).run()


def require_server() -> None:
    require_extra("server", "serve", "fastapi", "uvicorn")
