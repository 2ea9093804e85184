"""The corpus as two endless streams of tokens: one to train on, and one held out."""

from dataclasses import dataclass

import numpy as np

from xlnet_retrieval.errors import InputError
from xlnet_retrieval.train.pretraining.settings import PretrainSettings

_MOST_HELD_OUT_ROWS = 32
_LARGEST_HELD_OUT_SHARE = 0.05
# A row needs room for a segment B that lies elsewhere.
_SHORTEST_ROW = 3


@dataclass(frozen=True)
class Stream:
    """A ring of tokens: `kept` from each of `bands` equal bands of the corpus.

    A row that reaches its end reads on into the next row's text, so its memory is always the text
    that came before.
    """

    ids: np.ndarray
    bands: int
    first: int  # where in its band the kept run begins
    kept: int
    rows: int  # of a batch; they start at even distances round the ring

    def __len__(self) -> int:
        return self.bands * self.kept

    @property
    def row_length(self) -> int:
        return len(self) // self.rows

    def read(self, start: int, count: int, stride: int = 1) -> np.ndarray:
        """Read `count` ids from `start`, going round the ring."""
        band, within = np.divmod((start + stride * np.arange(count)) % len(self), self.kept)
        return self.ids[band * (len(self.ids) // self.bands) + self.first + within].astype(np.int64)

    def counts(self, vocab_size: int) -> np.ndarray:
        """Estimate how often each token occurs, (V,), from at most a few million tokens."""
        stride = -(-len(self) // 8_000_000)
        return np.bincount(self.read(0, len(self) // stride, stride), minlength=vocab_size)

    def documents(self, end_id: int, runs: int, length: int) -> list[np.ndarray]:
        """Read about `runs` * `length` tokens from all over, cut where a document ends."""
        stretch = min(16 * length, len(self))
        count = min(len(self) // stretch, -(-runs * length // stretch))
        parts = (self.read(at * (len(self) // count), stretch) for at in range(count))
        return [text for ids in parts for text in np.split(ids, np.flatnonzero(ids == end_id) + 1)]


def unigram_losses(counts: np.ndarray) -> np.ndarray:
    """Return each token's loss in nats, (V,), if it is guessed from `counts` alone."""
    return -np.log((counts + 1) / (counts + 1).sum())


def split(ids: np.ndarray, settings: PretrainSettings) -> tuple[Stream, Stream | None]:
    """Split the corpus into a training stream and a held-out one.

    The end of each band is held out. The end of the corpus alone would be one file's subject.
    """
    least = _SHORTEST_ROW * settings.sequence_length
    wanted = min(settings.held_out_tokens, int(len(ids) * _LARGEST_HELD_OUT_SHARE))
    bands = max(1, min(_MOST_HELD_OUT_ROWS, wanted // least))
    held = max(wanted // bands, least) if settings.held_out_tokens else 0
    kept = len(ids) // bands - held
    needed = max(settings.streams * settings.sequence_length, least)
    if bands * kept < needed:
        raise InputError(
            f"the corpus is too small for the batch: it has {len(ids):,} tokens, and batch_size "
            f"{settings.batch_size} at sequence_length {settings.sequence_length} needs "
            f"{needed:,}, plus {bands * held:,} held out. Add text, or lower those two settings."
        )
    training = Stream(ids, bands, 0, kept, settings.streams)
    return training, Stream(ids, bands, kept, held, bands) if held else None
