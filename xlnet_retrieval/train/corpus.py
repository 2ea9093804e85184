"""Reading a corpus for training: its texts, their digest, and an even sample of them."""

import hashlib
import logging
import os
import random
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from xlnet_retrieval.corpus import Corpus, read_corpus
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

logger = logging.getLogger(__name__)

# Up to 1,000 characters, ending at a word's end if there is one.
_EXCERPT = re.compile(r"\S.{0,999}(?!\S)|\S{1,1000}", re.DOTALL)

CorpusSource = StrPath | Iterable[StrPath] | Corpus


@dataclass(frozen=True)
class CorpusSample:
    """A corpus's digest, and a sample of its text."""

    digest: str  # of the texts in order, wherever their files lie
    excerpts: list[str]  # in random order


def corpus_of(corpus: CorpusSource, output: Path, skipped: list[InputError]) -> Corpus:
    """Open the corpus without the folder `output`. Files that are skipped go into `skipped`."""
    if isinstance(corpus, Corpus):
        return corpus
    paths = [corpus] if isinstance(corpus, str | os.PathLike) else list(corpus)
    if wrong := [path for path in paths if not isinstance(path, str | os.PathLike)]:
        raise InputError(
            f"the corpus holds a {type(wrong[0]).__name__}; give paths, or a read_corpus(...)"
        )
    return read_corpus(paths, on_skip=skipped.append, exclude=[output])


def texts_of(documents: Iterable[Document]) -> Iterator[str]:
    """Yield each title and text as running text. Checkpoints hold a digest of exactly these."""
    for document in documents:
        if text := f"{document.title}\n{document.text}".strip():
            yield text


def sample_corpus(documents: Iterable[Document], characters: int) -> CorpusSample:
    """Digest the texts, and sample about `characters` of them, the same whatever the seed."""
    digest, rng = hashlib.sha256(), random.Random(0)
    sample: list[str] = []
    seen = held = 0
    for text in texts_of(documents):
        digest.update(hashlib.sha256(text.encode()).digest())
        for match in _EXCERPT.finditer(text):
            seen += 1
            if held < characters:
                sample.append(match.group())
                held += len(sample[-1])
            elif (slot := rng.randrange(seen)) < len(sample):
                sample[slot] = match.group()
    rng.shuffle(sample)
    return CorpusSample(digest.hexdigest()[:16], sample)


def require_text(skipped: list[InputError], *, any_text: bool) -> None:
    """Refuse a corpus that has no text. Otherwise log what its first pass skipped."""
    if not any_text:
        cause = f" {len(skipped):,} skipped; the first: {skipped[0]}" if skipped else ""
        raise InputError(f"the corpus has no documents with text to train on.{cause}")
    for error in skipped:
        logger.warning("skipped %s", error)
