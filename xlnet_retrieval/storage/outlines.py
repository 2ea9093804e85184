"""A document's sections and line starts, packed for the table `outlines`. None stands for none."""

import json
import zlib
from collections.abc import Sequence

import numpy as np

from xlnet_retrieval.records import Section


def sections_json(sections: Sequence[Section]) -> str:
    """Spell sections as JSON. Content hashes are made from this, so it must never change."""
    rows = [(section.start, section.level, section.heading) for section in sections]
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":"))


def pack_sections(sections: Sequence[Section]) -> bytes | None:
    return zlib.compress(sections_json(sections).encode()) if sections else None


def unpack_sections(packed: bytes | None) -> tuple[Section, ...]:
    return tuple(Section(*row) for row in json.loads(zlib.decompress(packed))) if packed else ()


def pack_line_starts(starts: Sequence[int]) -> bytes | None:
    """Pack the lines' lengths, which compress to about a byte each."""
    return zlib.compress(np.diff(starts, prepend=0).astype("<u4").tobytes()) if starts else None


def unpack_line_starts(packed: bytes | None) -> tuple[int, ...]:
    return tuple(np.frombuffer(zlib.decompress(packed), "<u4").cumsum().tolist()) if packed else ()
