"""The indexes that an `Index` searches as one. Usually there is just one."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from xlnet_retrieval.errors import ConfigError, ModelError
from xlnet_retrieval.index.folder import HEAD_FOLDER, holds_shards
from xlnet_retrieval.index.model_record import ModelRecord
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards.layout import Layout
from xlnet_retrieval.options import SearchOptions, checked_id
from xlnet_retrieval.search.query import UNREADABLE_NOTE, Query
from xlnet_retrieval.search.rerank import Ranker
from xlnet_retrieval.search.selection import Selection, field_warnings
from xlnet_retrieval.search.shard import ViewShard
from xlnet_retrieval.search.shards import Name, Shards, holder_of, require_one_language
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Engine

logger = logging.getLogger(__name__)

T = TypeVar("T")

_NO_RANKER_NOTE = "This index's model has no KNRM ranker, so the mode is hybrid"


class ShardList:
    """Open indexes by name. They have one model, which is loaded once, when first needed.

    The folder of a sharded index stands for its shards.
    """

    ray: str | None = None  # the address of the cluster that has the shards

    def __init__(self, folders: Mapping[Name, Path], device: str, precision: str) -> None:
        self._given, self._device, self._precision = dict(folders), device, precision
        self._reopening, self._said = threading.Lock(), set[str]()
        self._cores: dict[Name, Shard] = {}
        self._layouts: dict[Name, Layout] = {}
        self._local_cores()

    def cores(self) -> dict[Name, Shard]:
        """The parts of the indexes that are in the folders now, which may have been built anew."""
        return self._local_cores()

    @property
    def names(self) -> list[Name]:
        return list(self._cores)

    @property
    def sharded(self) -> Path | None:
        """The folder that was opened, if it is the only one and has shards."""
        alone = len(self._given) == 1 and self._layouts
        return next(iter(self._given.values())) if alone else None

    @property
    def opened(self) -> list[Path]:
        """The folders that the user named, with a sharded index as one."""
        return [self.sharded] if self.sharded else list(self._given.values())

    def map(self, function: Callable[..., T], *items: Iterable[Any]) -> Iterable[T]:
        """As the built-in one. On a cluster, the calls run at once."""
        return map(function, *items)

    @contextmanager
    def holding(
        self, holder: Callable[[Shard], AbstractContextManager[T]]
    ) -> Iterator[dict[Name, T]]:
        """As `apply`, for objects that last through the block. Only their methods may be used."""
        with ExitStack() as stack:
            yield {name: stack.enter_context(holder(core)) for name, core in self.cores().items()}

    def apply(
        self, function: Callable[[Shard], T], names: Iterable[Name] | None = None
    ) -> dict[Name, T]:
        """Call a function with each index, or with those named, on the machine that has it.

        That may be another, so the function and its result must pickle, as a lambda does there.
        """
        cores = self.cores()
        return {name: function(cores[name]) for name in (cores if names is None else names)}

    def read(
        self, reading: Callable[[Snapshot], T], names: Iterable[Name] | None = None
    ) -> dict[Name, T]:
        """As `apply`, with a snapshot of each index."""
        return self.apply(partial(_read, reading), names)

    def folders(self) -> dict[Name, Path] | None:
        """What another process of this machine would open for the same hits, if it can."""
        # Milvus Lite lets one process in at a time.
        in_milvus = self.read(lambda snapshot: snapshot.setting(Setting.VECTORS))
        return None if any(in_milvus.values()) else self._given

    def heads(self) -> list[Path]:
        """The heads of the sharded indexes among these, which hold their roots."""
        folders = [self.sharded] if self.sharded else [e.folder for e in self._layouts.values()]
        return [folder / HEAD_FOLDER for folder in folders]

    def open_head(self) -> Shard:
        """Open the head of a sharded index. The caller closes it."""
        assert self.sharded
        return Shard(self.sharded / HEAD_FOLDER, self._device, self._precision)

    def lend_model(self) -> None:
        """See that every index has the model, for writing."""
        _ = self.encoder

    def require_writable(self) -> None:
        if len(self._given) > 1:
            raise ConfigError(
                "several indexes that are open as one can only be searched. Open one of them alone",
                param="index",
            )

    def require_unsharded(self, purpose: str) -> None:
        if folder := self.sharded or next((e.folder for e in self._layouts.values()), None):
            raise ConfigError(f"{folder} has shards, so it cannot {purpose}", param="index")

    def entries(self, id: str) -> dict[Name, Entry | None]:
        return self.read(lambda snapshot: snapshot.entry_in_either_spelling(checked_id(id)))

    @property
    def head(self) -> Shard:
        """The shard that keeps the index's roots and settings."""
        self.require_writable()
        self.require_unsharded("do this. Open one shard's own folder")
        return next(iter(self.cores().values()))

    def apply_to(self, id: str, name: Name, function: Callable[[Shard], T]) -> T:
        """Call a function with the shard that holds a document. `name` says of which index."""
        holder, _ = holder_of(id, self.entries(id), name)
        return self.apply(function, [holder])[holder]

    def pending(self) -> int:
        """Count the documents that are not encoded yet."""
        return sum(self.read(Snapshot.pending).values())

    def filter_warnings(self, where: str | None) -> list[str]:
        """A sentence for each field of a filter that no document has, with the nearest names."""
        selection = Selection.of(SearchOptions(where=where))
        return field_warnings(list(self.read(selection.unknown_fields).values()))

    def language(self) -> str:
        return require_one_language(self.read(Snapshot.language))

    @property
    def encoder(self) -> "Encoder":
        first, *others = self._local_cores().values()
        for core in others:
            if core.loaded_encoder is None:
                core.set_encoder(first.encoder)
        return first.encoder

    def set_encoder(self, given: "Encoder") -> None:
        for core in self._local_cores().values():
            core.set_encoder(given)

    @property
    def engine(self) -> "Engine":

        return self.encoder.engine

    @contextmanager
    def shards(self, selection: Selection, *, dense: bool) -> Iterator[Shards]:
        """Yield the newest view of each index, as shards. With `dense` they have vectors."""
        with self.holding(partial(_view_shard, selection, dense)) as shards:
            yield Shards(shards, self.map)

    @contextmanager
    def searching(
        self, texts: Sequence[str], selection: Selection, *, dense: bool
    ) -> Iterator[tuple[Shards, list[Query]]]:
        """Yield the shards, and the queries for them. With `dense` the queries are encoded."""
        engine = self.engine if dense and texts else None
        encodings = engine.encode_queries(texts) if engine else []
        with self.shards(selection, dense=engine is not None) as shards:
            selection.warn(shards.warnings())
            if engine:
                pairs = zip(texts, encodings, strict=True)
                queries = [Query.read_by(engine, text, shards.language, e) for text, e in pairs]
            else:
                queries = [Query(text, shards.language) for text in texts]
            if not all(query.trust for query in queries):
                self._warn_once(UNREADABLE_NOTE)
            yield shards, queries

    def ranker(self, shards: Shards, options: SearchOptions) -> Ranker | None:
        """The ranker for a search. It is read each time, since another program may train one."""
        if options.mode != "knrm":
            return None
        if not (weights := shards.ranker()):
            self._warn_once(_NO_RANKER_NOTE)
        return Ranker(weights, self.engine) if weights else None

    def count_tokens(self, text: str) -> int:
        return len(self.engine.tokenizer.encode(text))

    def close(self) -> None:
        for core in self._cores.values():
            core.close()

    def _local_cores(self) -> dict[Name, Shard]:
        with self._reopening:
            given = self._given.items()
            layouts = {name: Layout.read(path) for name, path in given if holds_shards(path)}
            replaced = any(core.store.is_replaced() for core in self._cores.values())
            if replaced or layouts != self._layouts or not self._cores:
                self._cores = self._opened(_with_shards(self._given, layouts))
                self._layouts = layouts
            return self._cores

    def _opened(self, folders: Mapping[Name, Path]) -> dict[Name, Shard]:
        """Open these indexes. Those that are open stay, and a successor keeps their model."""
        cores = {}
        with ExitStack() as new:
            for name, folder in folders.items():
                core = self._cores.get(name)
                if core is None or core.folder != folder:
                    core = Shard(folder, self._device, self._precision)
                    new.callback(core.close)
                elif core.store.is_replaced():
                    core = core.successor()
                    new.callback(core.close)
                cores[name] = core
            if len(self._given) > 1:  # shards are made alike, and their next write keeps them so
                _require_comparable(cores)
            new.pop_all()
        return cores

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning(message)


def _with_shards(given: Mapping[Name, Path], layouts: Mapping[Name, Layout]) -> dict[Name, Path]:
    """Put each sharded index's shards in its place. A folder that comes twice counts once."""
    names: dict[Path, Name] = {}
    for name, folder in given.items():
        for shard, path in layouts[name].folders().items() if name in layouts else [("", folder)]:
            names.setdefault(path, f"{name}/{shard}" if name and shard else shard or name)
    return {name: path for path, name in names.items()}


@contextmanager
def _view_shard(selection: Selection, dense: bool, core: Shard) -> Iterator[ViewShard]:
    with core.views.current(dense=dense) as view:
        yield ViewShard(view, selection)


def require_one_model(models: Mapping[Name, ModelRecord]) -> None:
    """Refuse, by name, an index whose vectors cannot be compared with the first one's."""
    (first, model), *others = models.items()
    for name, other in others:
        if other.fingerprint != model.fingerprint:
            raise ModelError(
                f"{name} cannot be searched with {first}: it was built with "
                f"{_difference(other, model)}. Search them apart, or build them alike.",
                path=name,
                param="index",
            )


def _difference(one: ModelRecord, other: ModelRecord) -> str:
    if one.identity == other.identity:
        ours, theirs = one.settings(), other.settings()
        if name := next((name for name in ours if ours[name] != theirs[name]), None):
            return f"{name} {ours[name]}, not {theirs[name]}"
    names = (f"{model.name} ({model.fingerprint[:12]})" for model in (one, other))
    return "the model {}, not {}".format(*names)


def _require_comparable(cores: Mapping[Name, Shard]) -> None:
    require_one_model({name: core.model for name, core in cores.items()})
    require_one_language({name: _read(Snapshot.language, core) for name, core in cores.items()})


def _read(reading: Callable[[Snapshot], T], core: Shard) -> T:
    with core.store.snapshot() as snapshot:
        return reading(snapshot)
