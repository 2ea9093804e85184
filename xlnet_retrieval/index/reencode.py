"""Moving an index to another model, from its stored text.

Each shard is copied into a draft, which is encoded while the shard goes on answering searches.
"""

import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.index import draft
from xlnet_retrieval.index.creation import Blueprint
from xlnet_retrieval.index.encode import encode_pending
from xlnet_retrieval.index.folder import holds_store
from xlnet_retrieval.index.model_record import EncoderCache
from xlnet_retrieval.index.shard import Shard
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.index.writer import AddOptions, Planning, Writer, in_batches, put
from xlnet_retrieval.model.builtin import model_for
from xlnet_retrieval.storage.schema import TRAINED_SETTINGS, Setting
from xlnet_retrieval.storage.snapshot import Snapshot, Watermark
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.storage.transaction import Transaction
from xlnet_retrieval.storage.vectors.stores import vectors_uri

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

logger = logging.getLogger(__name__)

_COPIED_SETTINGS = (Setting.LANGUAGE, Setting.REPEATED, Setting.MOVES, Setting.MOUNTS)


def reencode(index: IndexShards, model: "str | Encoder | None", options: AddOptions) -> "Encoder":
    """Move an index to a model, unless it has that one already. Return the model's encoder."""
    head, language = index.head, index.head.read(Snapshot.language)
    encoders = EncoderCache(head.encoders.device, head.encoders.precision)
    with Writer.open(index, options) as writer:
        if model is None or isinstance(model, str):
            encoder = encoders.load(model or model_for(language), for_cluster=bool(writer.cluster))
        else:
            encoder = model
        if encoder is model or not writer.cluster:
            encoders.use(encoder)
        index.everywhere(Shard.recover)
        if encoder.fingerprint == head.model.fingerprint:
            index.everywhere(draft.discard)
            return encoder
        was_trained = any(map(head.setting, TRAINED_SETTINGS))
        with _drafts(index, Blueprint.of(encoder, language), encoders) as drafts:
            filling = Writer(drafts, options, writer.cluster)
            drafts.each(_copy_documents, filling.planning())
            encode_pending(filling)
            drafts.everywhere(_complete)
        index.everywhere(draft.mark_ready, mark := uuid.uuid4().hex)
        draft.switch_all(index, mark)
    if was_trained:
        logger.warning("Its trained rankers suit only %s. Train them again", head.model.name)
    return encoder


@contextmanager
def _drafts(index: IndexShards, new: Blueprint, encoders: EncoderCache) -> Iterator[IndexShards]:
    """Open every shard's draft, as one index. Those of a stopped command are used again."""
    _make_draft(index.head, new)
    with ExitStack() as stack:
        shards = [own := stack.enter_context(draft.opened(index.head, encoders))]
        if index.placement:
            index.each(_make_draft, Blueprint.like(own.folder))
            opened = partial(draft.opened, encoders=None if index.ray else encoders)
            shards = [stack.enter_context(shard.hold(opened)) for shard in index.shards]
        yield replace(index, head=own, shards=shards)


def _make_draft(shard: Shard, blueprint: Blueprint) -> None:
    if holds_store(shard.folder / draft.FOLDER):
        with draft.opened(shard) as earlier:
            model = earlier.setting(Setting.MODEL)
        if model != blueprint.settings[Setting.MODEL]:
            draft.discard(shard)
    draft.drop_outdated(shard)
    blueprint.make(shard.folder / draft.FOLDER)


@contextmanager
def _original_of(copy: Shard) -> Iterator[Snapshot]:
    with closing(Store(copy.folder.parent)) as store, store.snapshot() as snapshot:
        yield snapshot


def _copy_documents(copy: Shard, planning: Planning) -> None:
    """Store in a draft, as pending, the text of each document of its shard."""
    with _original_of(copy) as original:
        documents = map(original.sound_document, original.entries_after(Watermark()))
        for batch in in_batches(documents):
            put(copy, planning, batch)
        if lost := sorted(original.ids() - copy.read(Snapshot.ids)):
            raise ModelError(
                f"{copy.model.name} reads no token in the document {lost[0]!r}, so the index keeps "
                "its model. Delete that document, or choose another model"
            )


def _complete(copy: Shard) -> None:
    """Copy a shard's roots, stamps and settings to its draft, and build the derived files."""
    with _original_of(copy) as original:
        copy.write(_copy_records, original, copy.model.fingerprint)
        uri, old = vectors_uri(original), original.setting(Setting.VECTORS)
    copy.write(Transaction.set, Setting.VECTORS, None)
    copy.views.rebuild()
    if old:
        copy.set_vector_store(uri)
        new = copy.setting(Setting.VECTORS) | {"folder": str(copy.folder.parent)}
        copy.write(Transaction.set, Setting.VECTORS, new)
        logger.info("Drop the Milvus collection %s, if nothing else uses it", old["collection"])


def _copy_records(copy: Transaction, original: Snapshot, fingerprint: str) -> None:
    copy.clear_records_of_files()
    copy.stamp_sources(original.source_stamps().values())
    copy.add_deleted(original.deleted())
    copy.set_unconfirmed(original.unconfirmed())
    copy.set_roots(original.roots())
    copy.set_all({name: original.setting(name) for name in _COPIED_SETTINGS})
    shard_id = original.setting(Setting.SHARD_ID) or original.setting(Setting.INDEX_ID)
    copy.set(Setting.SHARD_ID, shard_id)
    # A trained ranker suits one model. It is put aside, in case the index moves back to that.
    aside = original.setting(Setting.EARLIER_RANKERS) or {}
    if trained := {name: v for name in TRAINED_SETTINGS if (v := original.setting(name))}:
        aside[original.setting(Setting.MODEL)["fingerprint"]] = trained
    copy.set_all(aside.pop(fingerprint, {}) | {Setting.EARLIER_RANKERS: aside})
