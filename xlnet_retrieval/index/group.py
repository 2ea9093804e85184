"""The indexes that an `Index` searches as one. Usually there is just one."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.index.core import IndexCore
from xlnet_retrieval.index.model_record import ModelRecord
from xlnet_retrieval.options import SearchOptions, checked_id
from xlnet_retrieval.search.query import UNREADABLE_NOTE, Query
from xlnet_retrieval.search.rerank import Ranker
from xlnet_retrieval.search.selection import Selection
from xlnet_retrieval.search.shard import ViewShard
from xlnet_retrieval.search.shards import Name, Shards, require_one_language
from xlnet_retrieval.storage.snapshot import Entry, Snapshot

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.encoder.engine import Engine

logger = logging.getLogger(__name__)

T = TypeVar("T")

_NO_RANKER_NOTE = "This index's model has no KNRM ranker, so the mode is hybrid"


class Group:
    """Open indexes by name. They have one model, which is loaded once, when first needed."""

    def __init__(self, folders: Mapping[Name, Path], device: str, precision: str) -> None:
        self._reopening, self._said = threading.Lock(), set[str]()
        self._cores: dict[Name, IndexCore] = {}
        try:
            for name, folder in folders.items():
                self._cores[name] = IndexCore(folder, device, precision)
            _require_comparable(self._cores)
        except BaseException:
            self.close()
            raise

    def cores(self) -> dict[Name, IndexCore]:
        """The parts of the indexes that are in the folders now, which may have been built anew."""
        with self._reopening:
            if any(core.store.is_replaced() for core in self._cores.values()):
                cores = {
                    name: core.successor() if core.store.is_replaced() else core
                    for name, core in self._cores.items()
                }
                _require_comparable(cores)
                self._cores = cores
            return self._cores

    @property
    def names(self) -> list[Name]:
        return list(self._cores)

    def apply(
        self, function: Callable[[IndexCore], T], names: Iterable[Name] | None = None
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
        return {name: core.folder for name, core in self._cores.items()}

    def entries(self, id: str) -> dict[Name, Entry | None]:
        return self.read(lambda snapshot: snapshot.entry_in_either_spelling(checked_id(id)))

    def language(self) -> str:
        return require_one_language(self.read(Snapshot.language))

    @property
    def encoder(self) -> "Encoder":
        first, *others = self.cores().values()
        for core in others:
            if core.loaded_encoder is None:
                core.set_encoder(first.encoder)
        return first.encoder

    @property
    def engine(self) -> "Engine":
        from xlnet_retrieval.encoder.encoder import engine_of

        return engine_of(self.encoder)

    @contextmanager
    def shards(self, selection: Selection, *, dense: bool) -> Iterator[Shards]:
        """Yield the newest view of each index, as shards. With `dense` they have vectors."""
        with ExitStack() as stack:
            yield Shards(
                {
                    name: ViewShard(stack.enter_context(core.views.current(dense=dense)), selection)
                    for name, core in self.cores().items()
                }
            )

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

    def _warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning(message)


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


def _require_comparable(cores: Mapping[Name, IndexCore]) -> None:
    require_one_model({name: core.model for name, core in cores.items()})
    require_one_language({name: _read(Snapshot.language, core) for name, core in cores.items()})


def _read(reading: Callable[[Snapshot], T], core: IndexCore) -> T:
    with core.store.snapshot() as snapshot:
        return reading(snapshot)
