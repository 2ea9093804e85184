"""Making a sharded index's list, and the shards that are not there yet."""

import socket
import uuid
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from xlnet_retrieval.errors import ConfigError, StorageError, require_integer
from xlnet_retrieval.index.folder import (
    HEAD_FOLDER,
    holds_index,
    holds_shards,
    lay_out,
    require_vacant,
    write_lock,
)
from xlnet_retrieval.index.model_record import MODEL_FOLDER
from xlnet_retrieval.index.shards.layout import MOST_SHARDS, Layout, Place
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.store import Store


class Blueprint(NamedTuple):
    """What a new shard takes from the head, so that no model is loaded to make it."""

    settings: dict[Setting, object]
    model: dict[str, bytes]  # the files of the index's copy, if it has one

    @classmethod
    def of(cls, head: Path) -> Self:
        with closing(Store(head)) as store, store.snapshot() as snapshot:
            names = (Setting.MODEL, Setting.RANKER, Setting.LANGUAGE)
            settings = {name: snapshot.setting(name) for name in names}
        return cls(
            settings, {file.name: file.read_bytes() for file in head.glob(f"{MODEL_FOLDER}/*")}
        )

    def make(self, layout: Layout, number: int) -> str:
        """Make a shard on this machine, and return the machine's name."""

        def save(copy: Path) -> None:
            copy.mkdir()
            for name, content in self.model.items():
                (copy / name).write_bytes(content)

        folder, machine = layout.home(number), socket.gethostname()
        if number not in layout.here():  # or a command was stopped just after making it
            if holds_index(folder):
                raise StorageError(f"{folder} on {machine} holds another index. Move it away")
            require_vacant(folder)
            settings = self.settings | {Setting.INDEX_ID: layout.places[number].id}
            lay_out(folder, settings, save if self.model else None)
        return machine


class Machines(Protocol):
    """Where shards can lie: this machine, or those of a cluster."""

    def holders(self, layout: Layout) -> Container[int]:
        """The numbers of the shards that are there."""

    def make(self, layout: Layout, numbers: list[int], blueprint: Blueprint) -> list[str]:
        """Make these shards, and return the name of each one's machine."""


class ThisMachine:
    holders = staticmethod(Layout.here)

    def make(self, layout: Layout, numbers: list[int], blueprint: Blueprint) -> list[str]:
        return [blueprint.make(layout, number) for number in numbers]


@contextmanager
def machines_of(address: str | None) -> Iterator[Machines]:
    if address is None:
        yield ThisMachine()
        return
    from xlnet_retrieval.index.ray.connection import connected
    from xlnet_retrieval.index.ray.nodes import Nodes

    with connected(address) as ray:
        yield Nodes(ray)


def require_count(folder: Path, count: int | None) -> None:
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


def complete(folder: Path, count: int | None, machines: Machines, *, replace_lost: bool) -> None:
    """Beside a head, write the list if there is none, and make the shards that were never made."""
    with write_lock(folder / HEAD_FOLDER):
        if holds_shards(folder):
            layout = Layout.read(folder)
        else:
            assert count
            layout = Layout(folder, folder, tuple(_new_place() for _ in range(count)))
        places = list(layout.places)
        for number in layout.lacking(machines.holders(layout)) if replace_lost else ():
            places[number] = _new_place()  # so that the old one is not taken for it, if it returns
        if unmade := [number for number, place in enumerate(places) if not place.machine]:
            (layout := layout._replace(places=tuple(places))).write()
            made = machines.make(layout, unmade, Blueprint.of(layout.head))
            for number, machine in zip(unmade, made, strict=True):
                places[number] = places[number]._replace(machine=machine)
            layout._replace(places=tuple(places)).write()


def _new_place() -> Place:
    return Place(uuid.uuid4().hex)
