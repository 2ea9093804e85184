"""Following the files of the served indexes, for as long as the application runs."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from xlnet_retrieval.errors import RetrievalError
from xlnet_retrieval.index.shard_list import ShardList
from xlnet_retrieval.index.watch import require_watchable, watch
from xlnet_retrieval.search.several import Name

logger = logging.getLogger(__name__)


def watching(shards: ShardList) -> APIRouter:
    """Make a router that watches each index while the server runs, or refuse now if one cannot."""
    for index in shards.indexes().values():
        require_watchable(index)
    stop = threading.Event()

    def follow(name: Name) -> None:
        try:
            watch(lambda: shards.indexes()[name], stop)
        except RetrievalError as error:
            logger.warning("No longer following the files of %s: %s", name or "the index", error)

    @asynccontextmanager
    async def lifespan(_app: object) -> AsyncIterator[None]:
        threads = [threading.Thread(target=follow, args=[n], daemon=True) for n in shards.names]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                await asyncio.to_thread(thread.join)

    return APIRouter(lifespan=lifespan)
