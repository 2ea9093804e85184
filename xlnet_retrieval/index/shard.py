"""The working parts of an open index, which `Index` and the package's other parts share."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from xlnet_retrieval.devices import PRECISIONS, check_device_name
from xlnet_retrieval.errors import StorageError, require_choice
from xlnet_retrieval.index.folder import holds_index, no_index, write_lock
from xlnet_retrieval.index.model_record import ModelRecord
from xlnet_retrieval.storage.lexical.languages import language_named
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.stores import checked_vectors_uri, vectors_uri
from xlnet_retrieval.storage.view import Views

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Engine

logger = logging.getLogger(__name__)


class Shard:
    """An index's store, its views and its model. The model is loaded when first needed."""

    def __init__(self, folder: Path, device: str, precision: str) -> None:
        check_device_name(device)
        require_choice("precision", precision, PRECISIONS)
        if not holds_index(folder):
            raise no_index(folder)
        self.folder, self.device, self.precision = folder, device, precision
        self.store = Store(folder)
        with self.store.snapshot() as snapshot:
            self.model = ModelRecord(**snapshot.setting(Setting.MODEL))
        self.views = Views(folder, self.store, self.model.dimension)
        self.loaded_encoder: Encoder | None = None
        self.precisions = dict.fromkeys(("cpu", "cuda"), precision)  # of a cluster's workers
        self._loading, self._writing = threading.Lock(), threading.RLock()

    @property
    def encoder(self) -> "Encoder":
        with self._loading:
            return self.loaded_encoder or self._use(
                self.model.load(self.folder, self.device, self.precision)
            )

    @property
    def engine(self) -> "Engine":

        return self.encoder.engine

    def set_encoder(self, given: "Encoder") -> None:
        """Use the caller's encoder, which must give this index's vectors."""
        encoder = self._use(self.model.encoder_for(self.folder, given))
        self.precisions[encoder.device.partition(":")[0]] = encoder.precision

    def set_language(self, language: str | None) -> None:
        """Change the stemmer and stop words, which rebuilds the inverted index."""
        with self.store.snapshot() as snapshot:
            if not language or (language := language_named(language)) == snapshot.language():
                return
        with self.locked():
            with self.store.transaction() as transaction:
                transaction.set(Setting.LANGUAGE, language)
            logger.info("The language of %s is now %s", self.folder, language)
            self.views.sync()

    def set_vector_store(self, uri: str | None) -> None:
        with self.store.snapshot() as snapshot:
            if uri is None or (uri := checked_vectors_uri(uri)) == vectors_uri(snapshot):
                return
        with self.locked():
            self.views.vectors.move_to(uri)

    @contextmanager
    def locked(self, *, brief: bool = False) -> Iterator[None]:
        """Hold the write lock. Our own threads wait their turn, and another program is refused.

        If it is held for a `brief` time, other programs wait too.
        """
        if self.store.read_only:
            raise StorageError(f"{self.folder} is read-only, so it can only be searched")
        with self._writing, write_lock(self.folder, brief=brief):
            yield

    def successor(self) -> "Shard":
        """Open the index that has taken this one's folder, keeping the model if it is the same.

        This one is not closed: searches that are under way still read it.
        """
        core = Shard(self.folder, self.device, self.precision)
        if self.loaded_encoder and core.model.fingerprint == self.model.fingerprint:
            core.set_encoder(self.loaded_encoder)
        return core

    def close(self) -> None:
        self.views.close()
        self.store.close()

    def _use(self, encoder: "Encoder") -> "Encoder":

        device = encoder.engine.device
        self.loaded_encoder = encoder
        self.views.device = None if device.type == "cpu" else device.in_torch()
        return encoder
