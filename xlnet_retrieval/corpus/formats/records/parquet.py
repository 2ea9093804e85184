"""Parquet: one record a row, read in small batches."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow
from pyarrow.parquet import ParquetFile

from xlnet_retrieval.corpus.compression import random_access
from xlnet_retrieval.corpus.formats.records.fields import Record, Roles, documents
from xlnet_retrieval.corpus.json_values import as_json
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

_BATCH_ROWS = 256
_BATCH_BYTES = 500_000_000


def read_parquet(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    with random_access(stream) as file:
        try:
            yield from documents(source, _records(source, file))
        except InputError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).split())[:150]
            raise input_error(
                source.path, f"this is not a sound Parquet file ({cause}). Export it again"
            ) from None


def _records(source: Source, file: BinaryIO) -> Iterator[Record]:
    packed, limits = min(source.size, file.seek(0, io.SEEK_END)), source.limits
    table = ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
    groups = [table.metadata.row_group(n).total_byte_size for n in range(table.num_row_groups)]
    limits.check_unpacked(sum(groups), packed, source.path)
    # A dictionary lets every row of a batch be as large as its whole group.
    rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // max([1, *groups])))
    columns = _columns(source, table.schema_arrow)
    number = size = 0
    for batch in table.iter_batches(rows, columns=columns, use_threads=False):
        size += batch.nbytes
        limits.check_unpacked(size, packed, source.path)
        for cells in zip(*map(_as_list, batch.columns), strict=True):
            number += 1
            fields = dict(zip(batch.schema.names, as_json(cells, _spelled), strict=True))
            yield Record(fields, Place.of_record(source.path, number, "row"))


def _columns(source: Source, schema: Any) -> list[str]:
    """Choose the columns to read. One of bytes is left out unless it is an id, title or text."""
    roles = Roles.of_documents(source.settings)

    def holding(*wanted: Any) -> list[str]:
        outer_names = {name.partition(".")[0] for role in wanted for name in role.names}
        named = [key for role in wanted for key in role.keys(schema.names)]
        return named + [name for name in schema.names if name in outer_names]

    if not holding(*roles.texts):
        raise roles.texts[0].missing(source.path, schema.names)
    kept = holding(roles.id, roles.title, *roles.texts)
    return [
        field.name
        for field in schema
        if field.name in kept
        or not ("binary" in str(field.type) or field.name.startswith("__index_level_"))
    ]


def _as_list(column: Any) -> list[Any]:
    kind = column.type
    if getattr(kind, "unit", "") == "ns":  # finer than Python's times
        if pyarrow.types.is_timestamp(kind):
            kind = pyarrow.timestamp("us", kind.tz)
        else:
            kind = pyarrow.time64("us") if pyarrow.types.is_time(kind) else pyarrow.duration("us")
        column = column.cast(kind, safe=False)
    if pyarrow.types.is_float32(kind):  # by way of text, so that 0.1 stays 0.1
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    values: list[Any] = column.to_pylist()
    if pyarrow.types.is_map(kind):
        return [None if pairs is None else dict(pairs) for pairs in values]
    return values


def _spelled(value: object) -> str:
    """Spell a value that JSON has no form for. Parquet's text in a column of bytes is UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
