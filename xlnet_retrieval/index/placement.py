"""The folder of a sharded index: its list of shards, and where each one lies.

Beside the list is the head, an index with no documents. It holds the model and the roots.
"""

import json
import os
import zlib
from collections.abc import Container
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from xlnet_retrieval.errors import StorageError, require_known_version
from xlnet_retrieval.files import replace_text
from xlnet_retrieval.index.folder import (
    SHARDS_FILE,
    holds_shards,
    holds_store,
    index_command,
)
from xlnet_retrieval.storage.schema import Setting
from xlnet_retrieval.storage.store import Store
from xlnet_retrieval.text import composed

FOLDER_VARIABLE = "XLNET_RETRIEVAL_SHARDS"  # where this machine keeps its shards
MOST_SHARDS = 1024
_VERSION = 1


def shard_of(id: str, count: int) -> int:
    """The number of the shard that holds a document. It must never change between releases.

    >>> [shard_of(f"memo-{number}", 4) for number in range(8)]
    [3, 3, 2, 1, 1, 1, 1, 0]
    """
    # The high bits, mixed: a CRC's low ones repeat over ids that count up.
    mixed = zlib.crc32(composed(id).encode(errors="surrogatepass")) * 0x9E3779B1 % 2**32
    return mixed * count >> 32


class ShardRecord(NamedTuple):
    id: str  # of the shard's store, so that another index is not mistaken for it
    machine: str = ""  # on which it was made. Empty until then


class Placement(NamedTuple):
    """What shards.json holds."""

    folder: Path
    first_folder: Path  # where it was made. Other machines keep their shards there
    shards: tuple[ShardRecord, ...]

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Read an index's list of shards. A plain index has none."""
        if not (path := folder / SHARDS_FILE).is_file():
            return None
        try:
            stored = json.loads(path.read_bytes())
            require_known_version(path, stored["version"], _VERSION)
            shards = tuple(ShardRecord(str(s["id"]), str(s["machine"])) for s in stored["shards"])
            if not shards or not all(shard.id.isalnum() for shard in shards):
                raise ValueError
            return cls(folder, Path(stored["folder"]), shards)
        except (OSError, ValueError, TypeError, KeyError):
            raise StorageError(
                f"{path} is missing or damaged. Put it back from a backup, or name each shard's "
                "folder with --index",
                path=path,
            ) from None

    def write(self) -> None:
        shards = [shard._asdict() for shard in self.shards]
        stored = {"version": _VERSION, "folder": str(self.first_folder), "shards": shards}
        replace_text(self.folder / SHARDS_FILE, json.dumps(stored, indent=2))

    def home(self, number: int) -> Path:
        """Where this machine would make a shard."""
        if root := os.environ.get(FOLDER_VARIABLE):
            return Path(root, f"shard-{number}-{self.shards[number].id}").expanduser().resolve()
        return self.folder / f"shard-{number}"

    def here(self) -> dict[int, Path]:
        """The folders of the shards that this machine has."""
        # A copy that lacks a shard must not take the original's.
        is_copy = holds_shards(self.folder) and holds_shards(self.first_folder)
        first = self.folder if is_copy else self.first_folder
        found = {}
        for number, shard in enumerate(self.shards):
            name = f"shard-{number}"
            folders = dict.fromkeys((self.home(number), self.folder / name, first / name))
            if folder := next((each for each in folders if _shard_id(each) == shard.id), None):
                found[number] = folder
        return found

    def lost(self, numbers: list[int], cause: str, advice: str) -> StorageError:
        """The error that names shards which cannot be reached. No search goes on without them."""
        machines = (self.shards[number].machine for number in numbers)
        named = ", ".join(
            f"shard-{number} ({f'made on {machine}' if machine else 'never made'})"
            for number, machine in zip(numbers, machines, strict=True)
        )
        return StorageError(
            f"{self.folder} has lost {named}: {cause}. {advice}. "
            "If it has gone for good, build it again with: "
            + index_command(self.folder, "--replace-lost"),
            path=self.folder / f"shard-{numbers[0]}",
        )

    def lacking(self, found: Container[int]) -> list[int]:
        return [number for number in range(len(self.shards)) if number not in found]

    def folders(self) -> list[Path]:
        """Every shard's folder. All must be on this machine."""
        if lacking := self.lacking(found := self.here()):
            advice = "If it is on a Ray cluster, give --ray ADDRESS"
            raise self.lost(lacking, "this machine does not have it", advice)
        return list(found.values())


def _shard_id(folder: Path) -> str | None:
    with suppress(OSError):  # such as a folder that this account may not enter
        if holds_store(folder):
            with closing(Store(folder)) as store, store.snapshot() as snapshot:
                return str(snapshot.setting(Setting.SHARD_ID) or store.index_id)
    return None
