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
from xlnet_retrieval.files import keep_private, make_private_folder
from xlnet_retrieval.index.folder import (
    HEAD_FOLDER,
    holds_index,
    holds_shards,
    lay_out,
    require_vacant,
    write_lock,
)
from xlnet_retrieval.index.layout import MOST_SHARDS, Layout, Place
from xlnet_retrieval.index.model_record import MODEL_FOLDER, ModelRecord
from xlnet_retrieval.storage.schema import TRAINED_SETTINGS, Setting
from xlnet_retrieval.storage.store import Store

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder
    from xlnet_retrieval.index.ray.nodes import Nodes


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
        """Copy a head's blueprint, so that no model is loaded. It can go to another machine."""
        with closing(Store(head)) as store, store.snapshot() as snapshot:
            names = (Setting.MODEL, Setting.RANKER, Setting.LANGUAGE, *TRAINED_SETTINGS)
            settings = {name: snapshot.setting(name) for name in names}
        files = {file.name: file.read_bytes() for file in head.glob(f"{MODEL_FOLDER}/*")}
        return cls(settings, partial(_write_files, files) if files else None)

    def make(self, folder: Path, index_id: str | None = None) -> None:
        settings = self.settings | {Setting.INDEX_ID: index_id or uuid.uuid4().hex}
        lay_out(folder, settings, self.save_model)


def create(
    folder: Path,
    blueprint: Callable[[], Blueprint],
    count: int | None = None,
    nodes: "Nodes | None" = None,
    *,
    replace_lost: bool = False,
) -> None:
    """Make what the index in `folder` lacks. It has `count` shards, on `nodes` if they are given.

    `blueprint` is called only for a new index, and only once the folder is known to have room.
    """
    _require_count(folder, count)
    is_sharded = count is not None or holds_shards(folder)
    head = folder / HEAD_FOLDER if is_sharded else folder
    if not holds_index(head):
        require_vacant(head)
        new = blueprint()
        make_private_folder(folder)
        new.make(head)
    if is_sharded:
        with write_lock(head):
            _make_shards(folder, count or 0, nodes, replace_lost)
        keep_private(folder)


def _require_count(folder: Path, count: int | None) -> None:
    """Refuse a number of shards that the folder cannot have."""
    if count is None:
        return
    require_integer("shards", count, 1)
    if count > MOST_SHARDS:
        raise ConfigError(f"shards is {count:,}; use at most {MOST_SHARDS:,}", param="shards")
    has = len(Layout.read(folder).places) if holds_shards(folder) else None
    if holds_index(folder) or has not in (None, count):
        raise ConfigError(
            f"{folder} has {has or 'no'} shards, not {count}, and a document's shard depends on "
            "their number. Leave the number out, or index into a new folder.",
            param="shards",
        )
    require_vacant(folder)


def _make_shards(folder: Path, count: int, nodes: "Nodes | None", replace_lost: bool) -> None:
    """Write the list of shards if there is none, and make the shards that were never made."""
    if holds_shards(folder):
        layout = Layout.read(folder)
    else:
        layout = Layout(folder, folder, tuple(Place(uuid.uuid4().hex) for _ in range(count)))
    places = list(layout.places)
    if replace_lost:
        for number in layout.lacking(nodes.holders(layout) if nodes else layout.here()):
            places[number] = Place(uuid.uuid4().hex)  # so that the old one is not taken for it
    if unmade := [number for number, place in enumerate(places) if not place.machine]:
        (layout := layout._replace(places=tuple(places))).write()
        make = partial(make_shard, Blueprint.like(layout.head), layout)
        machines = nodes.make(layout, unmade, make) if nodes else list(map(make, unmade))
        for number, machine in zip(unmade, machines, strict=True):
            places[number] = places[number]._replace(machine=machine)
        layout._replace(places=tuple(places)).write()


def make_shard(blueprint: Blueprint, layout: Layout, number: int) -> str:
    """Make a shard on this machine, and return the machine's name."""
    folder, machine = layout.home(number), socket.gethostname()
    if number not in layout.here():  # or a command was stopped just after making it
        if holds_index(folder):
            raise StorageError(f"{folder} on {machine} holds another index. Move it away")
        require_vacant(folder)
        blueprint.make(folder, layout.places[number].id)
    return machine


def _write_files(files: dict[str, bytes], folder: Path) -> None:
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
