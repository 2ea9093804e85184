"""The choice of an index's vector store and device, and the newest vectors in memory."""

import logging
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xlnet_retrieval.errors import ConfigError, check_command
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Snapshot, Watermark
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.exact import Flat
from xlnet_retrieval.storage.vectors.ivf_files import IvfStore
from xlnet_retrieval.storage.vectors.milvus import MilvusStore
from xlnet_retrieval.storage.vectors.milvus_client import checked_uri, require_reachable
from xlnet_retrieval.storage.vectors.protocol import Gpu, Saved, Vectors, VectorStore

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

VECTORS_FOLDER = "vectors"
_FAISS, _MILVUS = "faiss", "milvus:"


def checked_vectors_uri(uri: object) -> str:
    """Check `faiss` or `milvus:URI`, and return it as it is stored.

    No message repeats it, since it may hold a password.
    """
    if isinstance(uri, str) and uri.startswith(_MILVUS):
        return _MILVUS + checked_uri(uri.removeprefix(_MILVUS))
    if uri != _FAISS:
        raise ConfigError("vectors is neither faiss nor milvus:URI")
    return _FAISS


def require_usable(uri: str | None) -> None:
    """Refuse a vector store that cannot be reached, before a model is loaded or a folder made."""
    if uri is not None and (uri := checked_vectors_uri(uri)) != _FAISS:
        require_reachable(uri.removeprefix(_MILVUS))


def vectors_uri(snapshot: Snapshot) -> str:
    """Return where an index's vectors are searched: `faiss` or `milvus:URI`."""
    location = snapshot.setting(Setting.VECTORS)
    return _MILVUS + location["uri"] if location else _FAISS


@cache
def gpu_for(device: "torch.device | None") -> Gpu | None:
    """Choose what searches vectors on a device: FAISS, torch, or None for the CPU."""
    if device is None or device.type == "cpu":
        return None
    from xlnet_retrieval.storage.vectors.gpu import gpu_numbered
    from xlnet_retrieval.storage.vectors.torch_exact import TorchGpu

    if gpu := gpu_numbered(cuda_number(device)):
        return gpu
    swap = " On Linux x86-64: pip uninstall faiss-cpu faiss-gpu, then pip install faiss-gpu"
    logger.warning(
        "This FAISS cannot use the GPU, so vectors are searched there exactly, with torch.%s",
        swap if device.type == "cuda" else "",
    )
    return TorchGpu(device)


def cuda_number(device: "torch.device | None") -> int | None:
    return (device.index or 0) if device is not None and device.type == "cuda" else None


class VectorStores:
    """Gives each snapshot its vectors: the saved parts, and the newer passages in memory.

    Only the writer saves vectors. Calls of `saved` and `at` must take turns.
    """

    def __init__(self, folder: Path, store: Store, width: int) -> None:
        self._folder, self._store, self._width = folder, store, width
        self.files = IvfStore(folder / VECTORS_FOLDER)
        self._servers: dict[str, MilvusStore] = {}
        self._connecting = threading.Lock()
        self._recent: tuple[object, Flat, int] | None = None  # with the deletion that it began at
        self._deleted: tuple[object, np.ndarray] = (None, np.empty(0, np.int64))
        self._refused: Saved | None = None

    def vector_store(self, snapshot: Snapshot) -> VectorStore:
        uri = vectors_uri(snapshot)
        return self.files if uri == _FAISS else self._server(uri)

    def saved(self, snapshot: Snapshot, device: "torch.device | None") -> Saved:
        vector_store = self.vector_store(snapshot)
        return vector_store.saved(snapshot, gpu_for(device) if vector_store is self.files else None)

    def at(self, snapshot: Snapshot, saved: Saved, device: "torch.device | None") -> Vectors:
        """Complete the saved parts with the passages that `snapshot` has beyond them."""
        if not saved.mark.precedes(mark := snapshot.vector_watermark()):
            if saved != self._refused:
                logger.warning(
                    "The saved vectors of %s are of a later state than its store, so all are "
                    "searched exactly. Run: %s",
                    self._folder,
                    check_command(self._folder, repair=True),
                )
            self._refused, saved = saved, Saved()
        gpu = gpu_for(device) if vectors_uri(snapshot) == _FAISS else None
        key = (saved.mark.document, gpu)
        if self._recent is not None and self._recent[0] == key:
            _, recent, began = self._recent
            if recent.needs_compaction(self._deleted_since(began, saved, snapshot)):
                self._recent = None
        if self._recent is None or self._recent[0] != key:
            self._recent = None  # frees its memory first
            recent, began = Flat.after(saved.mark.document, self._width, gpu), mark.deletion
        if recent.last_document != mark.document:
            recent = recent.synced(snapshot)
        self._recent = (key, recent, began)
        return Vectors(
            snapshot, (*saved.parts, recent), self._deleted_since(began, saved, snapshot)
        )

    def move_to(self, uri: str) -> None:
        """Move the vectors to another store. For the writer only.

        Readers change over once all of them are there.
        """
        with self._store.snapshot() as snapshot:
            old = snapshot.setting(Setting.VECTORS)
            if uri == _FAISS:
                self.files.rebuild(snapshot, None, damaged=True)
                with self._store.transaction() as transaction:
                    transaction.set(Setting.VECTORS, None)
            else:
                self._server(uri).move_in(snapshot)
                self.files.clear()
        if old:
            logger.info("Drop the Milvus collection %s, if nothing else uses it", old["collection"])

    def close(self) -> None:
        self._recent = None
        self.files.close()
        for server in self._servers.values():
            server.close()

    def _server(self, uri: str) -> MilvusStore:
        with self._connecting:
            if uri not in self._servers:
                address = uri.removeprefix(_MILVUS)
                self._servers[uri] = MilvusStore(address, self._folder, self._store, self._width)
            return self._servers[uri]

    def _deleted_since(self, began: int, saved: Saved, snapshot: Snapshot) -> np.ndarray:
        """Return the deleted documents that the saved parts, or the exact one, may still hold."""
        since = min(began, saved.last_deletion) if saved.parts else began
        if self._deleted[0] != (key := (since, snapshot.watermark().deletion)):
            numbers = snapshot.deletions_after(Watermark(deletion=since))
            self._deleted = (key, np.array(numbers, np.int64))
        return self._deleted[1]
