"""Making a new index: its head, and any shards that are not there yet."""

import socket
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from xlnet_retrieval.errors import ConfigError, StorageError, require_integer
from xlnet_retrieval.index.folder import (
    HEAD_FOLDER,
    holds_shards,
    holds_store,
    make_index_folder,
    require_vacant,
)
from xlnet_retrieval.index.model_record import MODEL_FOLDER, ModelRecord
from xlnet_retrieval.index.placement import MOST_SHARDS, Placement, ShardRecord
from xlnet_retrieval.index.ray import nodes
from xlnet_retrieval.index.ray.cluster import Cluster
from xlnet_retrieval.storage.schema import TRAINED_SETTINGS, Setting
from xlnet_retrieval.storage.store import Store

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder


class Blueprint(NamedTuple):
    """What a new folder starts with: the store's settings, and any copy of the model."""

    settings: dict[Setting, object]
    save_model: Callable[[Path], object] | None

    @classmethod
    def of(cls, encoder: "Encoder", language: str) -> Self:
        record, ranker = ModelRecord.of(encoder), encoder.engine.bundle.ranker
        settings: dict[Setting, object] = {
            Setting.MODEL: asdict(record),
            Setting.RANKER: ranker and ranker.to_json(),
            Setting.LANGUAGE: language,
        }
        return cls(settings, encoder.save if record.copied else None)

    @classmethod
    def like(cls, head: Path) -> Self:
        """Copy a head's settings and model files, without loading the model. The result pickles."""
        with closing(Store(head)) as store, store.snapshot() as snapshot:
            names = (Setting.MODEL, Setting.RANKER, Setting.LANGUAGE, *TRAINED_SETTINGS)
            settings = {name: snapshot.setting(name) for name in names}
        files = {file.name: file.read_bytes() for file in head.glob(f"{MODEL_FOLDER}/*")}
        return cls(settings, partial(_write_files, files) if files else None)

    def make(self, folder: Path, index_id: str | None = None) -> None:
        settings = self.settings | {Setting.INDEX_ID: index_id or uuid.uuid4().hex}
        make_index_folder(folder, settings, self.save_model)


def place_of_head(folder: Path, count: int | None) -> Path:
    """Return the folder of the head of an index with `count` shards. Refuse one with no room."""
    if count is not None:
        _require_count(folder, count)
    head = folder / HEAD_FOLDER if count is not None or holds_shards(folder) else folder
    if not holds_store(head):
        require_vacant(head)
    return head


def _require_count(folder: Path, count: int) -> None:
    """Refuse a number of shards that the folder cannot have."""
    require_integer("shards", count, 1)
    if count > MOST_SHARDS:
        raise ConfigError(f"shards is {count:,}; use at most {MOST_SHARDS:,}", param="shards")
    has = len(placement.shards) if (placement := Placement.read(folder)) else None
    if holds_store(folder) or has not in (None, count):
        raise ConfigError(
            f"{folder} has {has or 'no'} shards, not {count}, and a document's shard depends on "
            "their number. Leave the number out, or index into a new folder.",
            param="shards",
        )
    require_vacant(folder)


def make_shards(folder: Path, count: int, cluster: Cluster | None, replace_lost: bool) -> None:
    """Write the list of shards if there is none, and make the shards that were never made."""
    new = tuple(ShardRecord(uuid.uuid4().hex) for _ in range(count))
    placement = Placement.read(folder) or Placement(folder, folder, new)
    shards = list(placement.shards)
    if replace_lost:
        found = nodes.find_shards(cluster, placement) if cluster else placement.here()
        for number in placement.lacking(found):
            shards[number] = ShardRecord(uuid.uuid4().hex)  # so the old one is not taken for it
    if unmade := [number for number, shard in enumerate(shards) if not shard.machine]:
        (placement := placement._replace(shards=tuple(shards))).write()
        make = partial(make_shard, Blueprint.like(folder / HEAD_FOLDER), placement)
        made = nodes.make_shards(cluster, placement, unmade, make) if cluster else map(make, unmade)
        for number, machine in zip(unmade, made, strict=True):
            shards[number] = shards[number]._replace(machine=machine)
        placement._replace(shards=tuple(shards)).write()


def make_shard(blueprint: Blueprint, placement: Placement, number: int) -> str:
    """Make a shard on this machine, and return the machine's name."""
    folder, machine = placement.home(number), socket.gethostname()
    if number not in placement.here():  # a stopped command may have made it already
        if holds_store(folder):
            raise StorageError(f"{folder} on {machine} holds another index. Move it away")
        require_vacant(folder)
        blueprint.make(folder, placement.shards[number].id)
    return machine


def _write_files(files: dict[str, bytes], folder: Path) -> None:
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
