"""The connection to Milvus. Credentials come from the environment, and are never kept or shown."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from xlnet_retrieval.errors import ConfigError, StorageError, require_extra

TOKEN_VARIABLE = "MILVUS_TOKEN"
CONNECT_SECONDS = 10.0
CALL_SECONDS = 60.0


def checked_uri(uri: str) -> str:
    """Check an address, and return it as it is stored.

    No message repeats it, since it may hold a password.
    """
    if any(mark in uri for mark in "@?#"):
        raise ConfigError(
            "a Milvus address is stored in the index, so it may not hold credentials or options. "
            f"Set {TOKEN_VARIABLE} to the token, or to USER:PASSWORD"
        )
    if _is_lite_folder(uri):
        return str(Path(uri).expanduser().resolve())
    with suppress(ValueError):
        parts = urlsplit(uri)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return uri
    raise ConfigError("that is no Milvus address. Write it like milvus:http://HOST:19530")


def _is_lite_folder(uri: str) -> bool:
    return "://" not in uri and uri.endswith(".db")


def _require_library() -> None:
    require_extra("milvus", "Keeping vectors in Milvus", "pymilvus")


def require_reachable(uri: str) -> None:
    _require_library()
    if not _is_lite_folder(uri):  # connecting would make it
        with closing(MilvusConnection(uri)) as connection, connection.client():
            pass


class MilvusConnection:
    """A client that connects on first use, and again after an error. Threads may share it."""

    def __init__(self, uri: str) -> None:
        self.uri, self._lock = uri, threading.Lock()
        self._client: Any = None
        self._users = 0
        self.failures = 0
        self._retired: list[Any] = []  # clients to close once no thread can be using them

    @contextmanager
    def client(self) -> Iterator[Any]:
        _require_library()
        import grpc  # type: ignore[import-untyped]
        from pymilvus import MilvusClient, MilvusException

        # It logs each retry with a traceback, before raising what we report.
        for name in ("pymilvus", "pymilvus.milvus_client", "milvus_lite"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        token = os.environ.get(TOKEN_VARIABLE, "")
        failed = False
        try:
            with self._lock:
                self._users += 1
                client = self._client = self._client or MilvusClient(
                    self.uri, token=token, timeout=CONNECT_SECONDS, dedicated=True
                )
            yield client
        except (MilvusException, grpc.RpcError) as error:
            failed = True
            raise StorageError(self._message(error, token)) from None
        finally:
            with self._lock:
                self._users -= 1
                self.failures += failed
                self._tidy(retire=failed)

    def close(self) -> None:
        with self._lock:
            self._tidy(retire=True)

    def _tidy(self, *, retire: bool) -> None:
        if retire and self._client is not None:
            self._retired.append(self._client)
            self._client = None
        while self._retired and not self._users:
            self._retired.pop().close()

    def _message(self, error: Any, token: str) -> str:
        cause = error.details() if hasattr(error, "details") else getattr(error, "message", error)
        cause = " ".join(str(cause).split())
        for secret in filter(None, (token, token.partition(":")[2])):
            cause = cause.replace(secret, "***")
        return (
            f"Milvus at {self.uri} cannot be used: {cause[:200].rstrip('.')}. Check that it is "
            f"running, and {TOKEN_VARIABLE} if it needs one. The index's documents are safe, the "
            "next run catches up, and --mode bm25 works meanwhile."
        )
