"""Putting the routes, the page and the guard together."""

from importlib import metadata, resources
from pathlib import PurePath

from fastapi import FastAPI, Response, Security
from fastapi.security import HTTPBearer
from starlette.routing import Route

from xlnet_retrieval.index.index import Index
from xlnet_retrieval.server import documents, embeddings, overview, reader, search
from xlnet_retrieval.server.errors import report_errors
from xlnet_retrieval.server.guard import Guard
from xlnet_retrieval.server.schemas import Failure
from xlnet_retrieval.server.settings import ServerSettings

# Not from `mimetypes`: on Windows it reads the registry, which may call scripts plain text.
_PAGE_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def build_app(index: Index, settings: ServerSettings) -> FastAPI:
    app = FastAPI(
        title="xlnet-retrieval",
        version=metadata.version("xlnet-retrieval"),
        description="Search and embed long documents. Offsets count Unicode code points.",
        docs_url=None,  # both of FastAPI's pages load their scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers at once, however busy the server is, and needs no token."""
        return {"status": "ok"}

    for part in (search, overview, documents, reader, embeddings):
        app.include_router(
            part.routes(index, settings),
            # Only for the description: the guard checks the token, before it reads a body.
            dependencies=[Security(HTTPBearer(auto_error=False))] if settings.token else [],
            responses={"4XX": {"model": Failure, "description": "The request is refused"}},
        )
    page = _page_files()
    for path, file in page.items():
        app.routes.append(Route(path, file, methods=["GET"]))
    report_errors(app)
    app.add_middleware(Guard, settings=settings, open_paths={"/health", "/openapi.json", *page})
    return app


def _page_files() -> dict[str, Response]:
    """Map each of the page's paths to its answer. Files are read once, so no request names one."""
    files = {
        f"/page/{file.name}": Response(file.read_bytes(), media_type=kind)
        for file in resources.files(__package__).joinpath("page").iterdir()
        if (kind := _PAGE_TYPES.get(PurePath(file.name).suffix))
    }
    files["/"] = files.pop("/page/index.html")
    return files
