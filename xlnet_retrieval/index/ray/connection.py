"""This process's one connection to a Ray cluster, which its users share."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from xlnet_retrieval.errors import ConfigError, require_extra
from xlnet_retrieval.index.ray.cluster import Cluster

_CONNECT_SECONDS = 10

_lock = threading.Lock()
_users, _is_ours = 0, False
_cluster: Cluster | None = None


@contextmanager
def connected(address: object) -> Iterator[Cluster]:
    """Join the cluster at an address. A program that is connected keeps its connection.

    No call to Ray may follow the block: with no connection, it would start a cluster of its own.
    """
    global _users, _is_ours, _cluster
    with _lock:
        if not _users:
            require_extra("ray", "A cluster", "ray")
        import ray

        if not ray.is_initialized():
            _connect(ray, address)
            _is_ours, _cluster = True, None
        _users, _cluster = _users + 1, _cluster or Cluster(ray)
    try:
        yield _cluster
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _cluster = None  # its references would be dead in the next connection
                if _is_ours:
                    ray.shutdown()
                _is_ours = False


def _connect(ray: Any, address: object) -> None:
    _require_reachable(address)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        ray.shutdown()
        cause = " ".join(str(error).split())[:300]
        raise ConfigError(f"cannot join the Ray cluster at {address}: {cause}") from None


def _require_reachable(address: object) -> None:
    """Refuse an address with no cluster. Ray would try for minutes, or start one of its own."""
    if address == "auto":
        return
    host = port = None
    if isinstance(address, str):
        with suppress(ValueError):
            parts = urlsplit(address if "://" in address else f"//{address}")
            host, port = parts.hostname, parts.port
    if not host or not port:
        raise ConfigError(f"ray is {address!r}; use auto or HOST:PORT")
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ConfigError(
            f"no Ray cluster answers at {address} ({error.strerror or error}). "
            "Start one with: ray start --head"
        ) from None
