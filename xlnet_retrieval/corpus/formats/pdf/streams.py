"""A PDF's packed streams, measured before PDFium unpacks them."""

import re
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import chunks, inflated
from xlnet_retrieval.corpus.limits import Limits
from xlnet_retrieval.corpus.places import Where
from xlnet_retrieval.corpus.workers.service import restart_clock

_STREAM = re.compile(rb">>\s{0,9}stream\r?\n")
_DICTIONARY_BYTES = 1024


def check_streams(file: BinaryIO, place: Where, limits: Limits) -> None:
    """Refuse a PDF that unpacks past the limit. PDFium would fill the memory instead."""
    streams, offset, before = [], 0, b""
    for chunk in chunks(file, 1 << 20):
        window = before + chunk
        for found in _STREAM.finditer(window):
            keys = window[max(0, found.start() - _DICTIONARY_BYTES) : found.start()]
            keys = keys.rpartition(b"endobj")[2]
            # Reading text leaves images packed.
            if found.end() > len(before) and not re.search(rb"/Subtype\s*/Image", keys):
                streams.append((offset - len(before) + found.end(), keys.count(b"/FlateDecode")))
        offset, before = offset + len(chunk), window[-_DICTIONARY_BYTES:]
    size = packed = 0
    for start, layers in (stream for stream in streams if stream[1]):
        restart_clock()
        file.seek(start)
        pieces = chunks(file, 1 << 14)
        for _ in range(layers):
            pieces = inflated(pieces)
        for piece in pieces:
            size += len(piece)
            limits.check_unpacked(size, packed + file.tell() - start, place)
        packed += file.tell() - start
    file.seek(0)
