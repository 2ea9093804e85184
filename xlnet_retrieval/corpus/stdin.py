"""Standard input as a file of a corpus."""

import hashlib
import tempfile
from pathlib import Path
from typing import BinaryIO, cast

from xlnet_retrieval.corpus.compression import chunks
from xlnet_retrieval.corpus.formats.signatures import guessed_format
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.corpus.streams import errors_named, standard_input

STDIN = "<stdin>"


def spool_standard_input(settings: Settings) -> Source:
    """Copy standard input to a temporary file, since readers rewind and passes repeat."""
    copy = cast(BinaryIO, tempfile.TemporaryFile())  # noqa: SIM115 (the corpus closes it)
    digest, kind = hashlib.sha256(), settings.format
    with errors_named(STDIN):
        for chunk in chunks(standard_input(), 1 << 20):
            copy.write(chunk)
            digest.update(chunk)
            if kind is None:
                copy.seek(0)
                kind = guessed_format(copy, settings)
                copy.seek(len(chunk))
            if kind in ("txt", "md", "html") and copy.tell() > settings.limits.document_size:
                break  # enough for its reader to refuse it
        copy.flush()
    # Named by content, so that one piped text does not replace the one before it.
    name = f"stdin-{digest.hexdigest()[:12]}"
    return Source(Path(STDIN), STDIN, name, copy.tell(), None, kind or "txt", settings, copy)
