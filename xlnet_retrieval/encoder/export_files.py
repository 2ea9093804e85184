"""Files of vectors, .npy or Parquet, that are written a few rows at a time. N rows, D width."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.files import replacing, writing

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

FORMAT_VERSION = 1
ROW_GROUP_BYTES = 16_000_000
_MARK = b"xlnet_retrieval"  # our key in a Parquet file's metadata

Row = dict[str, Any]


def files_of(path: Path) -> list[Path]:
    """The files that are written for the output `path`."""
    if path.suffix.lower() not in (".npy", ".parquet"):
        raise ConfigError(f"{path}: the name must end in .npy or .parquet")
    return [path, path.with_suffix(".ids.jsonl")] if path.suffix.lower() == ".npy" else [path]


def is_foreign_table(path: Path) -> bool:
    """Whether `path` is a Parquet file that we did not write."""
    if path.suffix.lower() != ".parquet" or not path.is_file():
        return False
    from pyarrow import ArrowException, parquet

    try:
        return _MARK not in (parquet.read_schema(path).metadata or {})
    except (ArrowException, OSError):
        return True


class _Npy:
    def __init__(self, path: Path, array: BinaryIO, ids: BinaryIO) -> None:
        self._path, self._array, self._ids = path, array, ids
        self._count = self._width = 0

    def write(self, rows: Sequence[Row], vectors: np.ndarray, _encoder: "Encoder") -> None:
        with writing(self._path):
            if not self._count:
                self._width = vectors.shape[1]
                self._write_header()
            self._array.write(vectors.astype("<f4").tobytes())
            self._ids.writelines(json.dumps(row).encode() + b"\n" for row in rows)
        self._count += len(rows)

    def finish(self) -> None:
        self._array.seek(0)
        self._write_header()

    def abandon(self) -> None:
        pass

    def _write_header(self) -> None:
        """Write the header. It can be rewritten in place, since numpy pads it to a fixed size."""
        header = {"descr": "<f4", "fortran_order": False, "shape": (self._count, self._width)}
        np.lib.format.write_array_header_1_0(self._array, header)


class _Parquet:
    def __init__(self, path: Path, file: BinaryIO, passages: bool) -> None:
        self._path, self._file, self._passages = path, file, passages
        self._writer: Any = None
        self._rows: list[Row] = []
        self._vectors = bytearray()

    def write(self, rows: Sequence[Row], vectors: np.ndarray, encoder: "Encoder") -> None:
        with writing(self._path):
            self._writer = self._writer or self._start(encoder)
            self._rows += rows
            self._vectors += vectors.astype(np.float32).tobytes()
            if len(self._vectors) >= ROW_GROUP_BYTES:
                self._write_group()

    def finish(self) -> None:
        if self._rows:
            self._write_group()
        self._writer.close()

    def abandon(self) -> None:
        """Close the writer after an error, so that it does not complain when it is collected."""
        if self._writer:
            with suppress(OSError):
                self._writer.close()
            self._writer.is_open = False

    def _start(self, encoder: "Encoder") -> Any:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        place = [(name, pa.int64()) for name in ("start", "end", "page")]
        columns = [
            ("id", pa.string()),
            *([*place, ("text", pa.string())] if self._passages else []),
        ]
        columns.append(("vector", pa.list_(pa.float32(), encoder.dimension)))
        facts = {"model": encoder.name, "fingerprint": encoder.fingerprint}
        mark = {_MARK: json.dumps({"format_version": FORMAT_VERSION, **facts})}
        return ParquetWriter(self._file, pa.schema(columns, mark), use_dictionary=["id"])

    def _write_group(self) -> None:
        import pyarrow as pa

        schema, flat = self._writer.schema, np.frombuffer(self._vectors, np.float32)
        columns = {name: [row[name] for row in self._rows] for name in schema.names[:-1]}
        columns["vector"] = pa.FixedSizeListArray.from_arrays(flat, len(flat) // len(self._rows))
        self._writer.write_table(pa.table(columns, schema=schema))
        self._rows, self._vectors = [], bytearray()


@contextmanager
def vector_file(path: Path, passages: bool) -> Iterator[_Npy | _Parquet]:
    """Open a writer for `path`. The file appears only if the block succeeds."""
    with replacing(*files_of(path), private=True) as files:
        file = _Npy(path, *files) if len(files) == 2 else _Parquet(path, files[0], passages)
        try:
            yield file
            with writing(path):
                file.finish()
        except BaseException:
            file.abandon()
            raise
