"""A corpus tokenised once, as one memory-mapped array with an end mark after each document."""

import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import writing
from xlnet_retrieval.model.tokenizer import JsonTokenizer, SentencePieceTokenizer, Tokenizer
from xlnet_retrieval.train.loop.run_folder import read_record, write_record

logger = logging.getLogger(__name__)

_RECORD, _IDS = "tokens.json", "tokens.bin"
_SECONDS_BETWEEN_LINES = 15


class TokenCache:
    """A folder with the ids, their tokenizer, and a record that is written last."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def holds(self, origin: dict[str, Any]) -> bool:
        """Whether the cache is whole, and was made from that corpus and tokenizer."""
        record, ids = read_record(self.folder / _RECORD), self.folder / _IDS
        if record is None or record["origin"] != origin or not ids.is_file():
            return False
        return bool(ids.stat().st_size == record["tokens"] * np.dtype(record["type"]).itemsize)

    def write(self, origin: dict[str, Any], texts: Iterable[str], tokenizer: Tokenizer) -> None:
        """Tokenise `texts` into the cache, replacing what it held."""
        kind = "<u2" if tokenizer.vocab_size <= 1 << 16 else "<u4"
        count, said = 0, time.monotonic()
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            for name in (_RECORD, JsonTokenizer.FILE, SentencePieceTokenizer.FILE):
                (self.folder / name).unlink(missing_ok=True)
            tokenizer.save(self.folder)
            with (self.folder / _IDS).open("wb") as file:
                for text in texts:
                    for ids in tokenizer.ids_in_parts(text):
                        file.write(np.array(ids, kind).tobytes())
                        count += len(ids)
                    file.write(np.array(tokenizer.document_end_id, kind).tobytes())
                    count += 1
                    if time.monotonic() - said >= _SECONDS_BETWEEN_LINES:
                        said = time.monotonic()
                        logger.info("Tokenising: %s tokens so far", f"{count:,}")
                file.flush()
                os.fsync(file.fileno())
            write_record(self.folder / _RECORD, {"origin": origin, "type": kind, "tokens": count})

    def ids(self) -> np.ndarray:
        """Map the ids into memory."""
        record = read_record(self.folder / _RECORD)
        if record is None:
            raise StorageError(
                f"{self.folder} has no tokens. All processes must see the same output folder."
            )
        # A plain array on the same mapping: slicing a memmap is slow.
        return np.asarray(np.memmap(self.folder / _IDS, record["type"], mode="r"))
