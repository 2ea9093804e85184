"""One shard: a folder with a store and its derived files. A plain index is a single shard."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import keep_private
from xlnet_retrieval.index.folder import holds_store, no_index, require_whole, write_lock
from xlnet_retrieval.index.model_record import EncoderCache, ModelRecord
from xlnet_retrieval.storage import maintenance
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.vectors.stores import vectors_uri
from xlnet_retrieval.storage.view import Views

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.index.ray.remote import RemoteShard

T = TypeVar("T")
# What goes to a remote shard and comes back must pickle.
AnyShard: TypeAlias = "Shard | RemoteShard"


class Shard:
    """A shard on this machine. The methods that write need the lock of the index's head."""

    def __init__(self, folder: Path, encoders: EncoderCache) -> None:
        if not holds_store(folder):
            raise no_index(folder)
        self.folder, self.encoders, self.store = folder, encoders, Store(folder)
        with self.store.snapshot() as snapshot:
            self.store.require_own(snapshot)
            self.model = ModelRecord(**snapshot.setting(Setting.MODEL))
        self.views = Views(folder, self.store, self.model.dimension, encoders.gpu)
        self._writing = threading.RLock()

    @property
    def encoder(self) -> "Encoder":
        return self.encoders.get(self.model, self.folder)

    def apply(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function(shard, *arguments)`, as a remote shard does on its own machine."""
        return function(self, *arguments)

    def hold(self, holder: Callable[["Shard"], AbstractContextManager[T]]) -> Any:
        """Return the context `holder(shard)`. A remote shard's yields a proxy with only methods."""
        return holder(self)

    def read(self, reading: Callable[..., T], *arguments: Any) -> T:
        """Call `reading(snapshot, *arguments)`."""
        with self.store.snapshot() as snapshot:
            return reading(snapshot, *arguments)

    def setting(self, name: Setting) -> Any:
        with self.store.snapshot() as snapshot:
            return snapshot.setting(name)

    def write(self, writing: Callable[..., T], *arguments: Any) -> T:
        """Call `writing(transaction, *arguments)`, and commit."""
        with self.store.transaction() as transaction:
            return writing(transaction, *arguments)

    @contextmanager
    def locked(self, *, brief: bool = False) -> Iterator[None]:
        """Hold the write lock. Our own threads wait their turn, and another program is refused.

        With `brief`, other programs wait for this holder instead.
        """
        require_whole(self.folder)
        if self.store.read_only:
            raise StorageError(f"{self.folder} is read-only, so it can only be searched")
        with self._writing, write_lock(self.folder, brief=brief):
            self.store.require_current()
            yield

    def recover(self) -> None:
        """Migrate the store if need be, and do what a killed writer left undone."""
        self.write(lambda transaction: None)
        self.sync_words()
        self.save_vectors()

    def sync_words(self) -> None:
        """Bring the inverted index up to date. It needs no write lock."""
        self.views.sync()

    def save_vectors(self) -> None:
        """Save the new vectors for search, if enough have gathered in the middle of a write."""
        self.views.save_vectors(more_to_come=True)

    def tidy(self, erase: bool) -> None:
        """End a write: sync the derived files, give back space, and `erase` deleted text."""
        self.views.save()
        maintenance.reclaim(self.store, self.views, erase=erase)
        keep_private(self.folder)

    def set_language(self, language: str) -> None:
        """Change the stemmer and stop words, which rebuilds the inverted index."""
        self.write(lambda transaction: transaction.set(Setting.LANGUAGE, language))
        self.sync_words()

    def set_vector_store(self, uri: str) -> None:
        if uri != self.read(vectors_uri):
            self.views.vectors.move_to(uri)

    def errors(self, repair: bool) -> list[str]:
        """Verify the shard. `repair` first rebuilds its derived files."""
        found = maintenance.find_errors(self.store, self.views, self.model.dimension, repair=repair)
        if repair:
            keep_private(self.folder)
        return found + self.model.copy_errors(self.folder)

    def is_replaced(self) -> bool:
        return self.store.is_replaced()

    def close(self) -> None:
        self.views.close()
        self.store.close()
