"""The shards that an `Index` searches as one: those of one index, or of several."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from xlnet_retrieval.errors import ConfigError, MissingDocumentError, ModelError, StorageError
from xlnet_retrieval.index import draft
from xlnet_retrieval.index.folder import head_folder
from xlnet_retrieval.index.model_record import EncoderCache, ModelRecord
from xlnet_retrieval.index.placement import Placement
from xlnet_retrieval.index.shard import AnyShard, Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.options import SearchOptions, checked_id
from xlnet_retrieval.records import Document, RankerWeights
from xlnet_retrieval.search.query import UNREADABLE_NOTE, Query
from xlnet_retrieval.search.searcher import Searcher, ViewShard
from xlnet_retrieval.search.selection import Selection, field_warnings
from xlnet_retrieval.search.several import Name, holder_of, require_one_language
from xlnet_retrieval.search.spelling import with_corrections
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

logger = logging.getLogger(__name__)

T = TypeVar("T")

_NO_RANKER_NOTE = "This index's model has no KNRM ranker, so the mode is hybrid"


class ShardList:
    """Open indexes by name. They have one model, which is loaded once, when first needed.

    An index that is built anew or reencoded meanwhile is opened again.
    """

    def __init__(
        self, folders: Mapping[Name, Path], device: str, precision: str, ray: str | None = None
    ) -> None:
        self._folders, self._encoders = dict(folders), EncoderCache(device, precision)
        self._reopening, self._is_closed = threading.Lock(), False
        self._warned: set[str] = set()
        self._indexes: dict[Name, IndexShards] = {}
        self._remote = None
        if ray is not None:
            from xlnet_retrieval.index.ray.remote import RemoteShards

            self._remote = RemoteShards(ray)
        try:
            self.indexes()
        except BaseException:
            self.close()
            raise

    def indexes(self) -> dict[Name, IndexShards]:
        """The indexes that are in the folders now.

        One that was replaced is not closed, since searches that are under way still read it.
        """
        with self._reopening, ExitStack() as opened:
            if self._is_closed:
                raise StorageError(f"{self.opened[0]} is closed; open it again")
            indexes = dict(self._indexes)
            for name, folder in self._folders.items():
                if name not in indexes or _is_outdated(indexes[name]):
                    indexes[name] = self._open(folder)
                    opened.callback(indexes[name].close)
            if len(indexes) > 1 and indexes != self._indexes:
                _require_comparable(indexes)
            opened.pop_all()
            self._indexes = indexes
            return indexes

    def only(self) -> IndexShards:
        """Return the one open index, to write to it. Refuse if several are open."""
        self.require_writable()
        return next(iter(self.indexes().values()))

    @property
    def head(self) -> Shard:
        return self.only().head

    @property
    def names(self) -> list[Name]:
        return list(self._folders)

    @property
    def opened(self) -> list[Path]:
        return list(self._folders.values())

    def require_writable(self) -> None:
        if len(self._folders) > 1:
            raise ConfigError(
                "several indexes that are open as one can only be searched. Open one of them alone",
                param="index",
            )

    def folders(self) -> dict[Name, Path] | None:
        """Return the folders for a search worker to open, or None if it could not search them."""
        # Milvus Lite lets one process in at a time.
        in_milvus = self.read(Snapshot.setting, Setting.VECTORS)
        return None if self._remote or any(in_milvus) else self._folders

    def apply(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `function(shard, *arguments)` for every shard, on the machine that has it."""
        indexes = self.indexes().values()
        return [result for index in indexes for result in index.each(function, *arguments)]

    def read(self, reading: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `reading(snapshot, *arguments)` for every shard."""
        return self.apply(Shard.read, reading, *arguments)

    def entries(self, id: str) -> dict[Name, Entry | None]:
        """Look for a document in each index."""
        asked = (Shard.read, Snapshot.entry_in_either_spelling, id := checked_id(id))
        return {name: index.shard_for(id).apply(*asked) for name, index in self.indexes().items()}

    def shard_for(self, id: str, name: Name) -> AnyShard:
        """The shard of the index `name` that would hold a document."""
        return self.indexes()[name].shard_for(id)

    def apply_to(self, id: str, name: Name, function: Callable[[Shard], T]) -> T:
        """Call a function with the shard that holds a document. `name` picks the index."""
        name, _ = holder_of(id, self.entries(id), name)
        return self.shard_for(id, name).apply(function)

    def document(self, id: str, name: Name = None) -> tuple[Name, Document]:
        """Return a document that must be there, with its index's name as a hit would give it."""
        name, _ = holder_of(id, self.entries(id), name)
        if not (found := self.shard_for(id, name).apply(Shard.read, Snapshot.document_with_id, id)):
            raise MissingDocumentError(f"the document {id!r} has just been deleted", param="id")
        return name, found

    def ids(self) -> set[str]:
        return set[str]().union(*self.read(Snapshot.ids))

    def pending(self) -> int:
        """Count the documents that are not encoded yet."""
        return sum(self.read(Snapshot.pending))

    def filter_warnings(self, where: str | None) -> list[str]:
        """A sentence for each field of a filter that no document has, with the nearest names."""
        selection = Selection.of(SearchOptions(where=where))
        return field_warnings(self.read(selection.unknown_fields))

    def language(self) -> str:
        return require_one_language(_languages(self.indexes()))

    @property
    def encoder(self) -> "Encoder":
        return _first_head(self._indexes if self._is_closed else self.indexes()).encoder

    def set_encoder(self, given: "Encoder") -> None:
        """Use the caller's encoder, which must give the vectors of these indexes."""
        head = _first_head(self.indexes())
        self._encoders.use(head.model.encoder_for(head.folder, given))

    def count_tokens(self, text: str) -> int:
        return len(self.encoder.engine.tokenizer.encode(text))

    @contextmanager
    def searching(
        self, texts: Sequence[str], selection: Selection, *, dense: bool, vectors: bool = False
    ) -> Iterator[tuple[Searcher, list[Query]]]:
        """Yield the newest view of each shard, and the queries for them.

        With `dense` the queries are encoded. The views then have vectors, as with `vectors`.
        """
        indexes = self.indexes()
        engine = _first_head(indexes).encoder.engine if dense else None
        encodings = engine.encode_queries(texts) if engine else []
        view = partial(_view_shard, selection, vectors or engine is not None)
        with ExitStack() as stack:
            views = [
                (name, stack.enter_context(shard.hold(view)))
                for name, index in indexes.items()
                for shard in index.shards
            ]
            shards = Searcher(views, self._remote.map if self._remote else map, engine)
            selection.warn(shards.warnings())
            if engine:
                pairs = zip(texts, encodings, strict=True)
                queries = [Query.read_by(engine, text, shards.language, e) for text, e in pairs]
            else:
                queries = [Query(text, shards.language) for text in texts]
            if not all(query.trust for query in queries):
                self._warn_once(UNREADABLE_NOTE)
            yield shards, with_corrections(shards, queries)

    def ranker(self, shards: Searcher, options: SearchOptions) -> RankerWeights | None:
        """The ranker for a search. It is read each time, since another program may train one."""
        if options.mode != "knrm":
            return None
        if not (weights := shards.ranker()):
            self._warn_once(_NO_RANKER_NOTE)
        return weights if shards.engine else None

    def close(self) -> None:
        self._is_closed = True
        for index in self._indexes.values():
            index.close()
        if self._remote:
            self._remote.close()

    def _open(self, folder: Path) -> IndexShards:
        placement = Placement.read(folder)
        with ExitStack() as opened:

            def local(path: Path) -> Shard:
                opened.callback((shard := Shard(path, self._encoders)).close)
                return shard

            head = local(head_folder(folder))
            if placement and (remote := self._remote):
                actors = remote.open(placement, head.store.index_id)
                index = IndexShards(folder, head, actors, placement, remote.address, remote.map)
            else:
                shards = list(map(local, placement.folders())) if placement else [head]
                index = IndexShards(folder, head, shards, placement)
            if not (mark := draft.ready_mark(head.folder)):
                opened.pop_all()
                return index
            draft.switch_all(index, mark)  # `reencode` is at its last step, or was killed there
            index.close()
        return self._open(folder)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)


def _is_outdated(index: IndexShards) -> bool:
    placement = Placement.read(index.folder)
    is_replaced = any(shard.is_replaced() for shard in index.with_head)
    return is_replaced or placement != index.placement or bool(draft.ready_mark(index.head.folder))


def _first_head(indexes: Mapping[Name, IndexShards]) -> Shard:
    return next(iter(indexes.values())).head


def _languages(indexes: Mapping[Name, IndexShards]) -> dict[Name, str]:
    return {name: index.head.read(Snapshot.language) for name, index in indexes.items()}


@contextmanager
def _view_shard(selection: Selection, dense: bool, shard: Shard) -> Iterator[ViewShard]:
    with shard.views.current(dense=dense) as view:
        yield ViewShard(view, selection)


def _require_comparable(indexes: Mapping[Name, IndexShards]) -> None:
    require_one_model({name: index.head.model for name, index in indexes.items()})
    require_one_language(_languages(indexes))


def require_one_model(models: Mapping[Name, ModelRecord]) -> None:
    """Refuse, by name, an index whose vectors cannot be compared with the first one's."""
    (first, model), *others = models.items()
    for name, other in others:
        if other.fingerprint != model.fingerprint:
            raise ModelError(
                f"{name} cannot be searched with {first}: it was built with "
                f"{other.difference(model)}. Search them apart, or reencode one of them.",
                path=name,
                param="index",
            )
