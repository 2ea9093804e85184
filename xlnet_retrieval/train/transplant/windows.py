"""The text that a transplant is fitted on, and batches of it. B windows, W tokens in a window."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.encoder.head import calibration_texts
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.model.files import digest
from xlnet_retrieval.records import Document
from xlnet_retrieval.train.corpus import sample_corpus
from xlnet_retrieval.train.transplant.embedder import Embedder

SHORTEST_WINDOW, LONGEST_WINDOW = 3, 126
MOST_CHARACTERS = 4_000_000
_LONGEST_QUERY = 32
_SHAPES_A_ROUND, _STEPS_A_ROUND = 9, 54
_SENTENCE_START = re.compile(r"(?<=[.?!]\s)\w|(?<=[\n\u3002])\w")
_COMMON_TOKENS = 80  # of a source. They carry its grammar, so they are never swapped.
_PROSE = re.compile(r"[A-Z][^*=|>]{100,}[.:]")


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # (B, W), with no prefix
    cuts: list[int]  # where the student's second and later segments begin
    are_queries: bool = False


def sources_at_hand() -> list[list[str]]:
    """Load the English text that every installation has: our sample, and Python's reference."""
    from pydoc_data.topics import topics

    blocks = (" ".join(block.split()) for text in topics.values() for block in text.split("\n\n"))
    paragraphs = dict.fromkeys(filter(_PROSE.fullmatch, blocks))  # topics repeat each other
    texts = ("\n".join(calibration_texts()), "\n".join(paragraphs))
    return [sample_corpus([Document("text", text)], MOST_CHARACTERS).excerpts for text in texts]


class Windows:
    """Random windows of text. Each source is drawn equally often, whatever its size.

    Up to `swapped` of a window's words give way to any of the vocabulary. That stretches a small
    or narrow text.
    """

    def __init__(
        self, sources: Sequence[Sequence[str]], donor: Embedder, swapped: float = 0.0
    ) -> None:
        tokenizer, self._swapped = donor.tokenizer, swapped
        self.identity = {"text": digest(sources)[:16], "swapped": swapped}
        prefix = max(len(tokenizer.encode(p)) for p in (donor.query_prefix, donor.document_prefix))
        self._longest = min(LONGEST_WINDOW, donor.longest - 2 - prefix)
        if self._longest < SHORTEST_WINDOW:
            raise InputError(f"a prefix has {prefix} tokens, and the donor reads {donor.longest}")
        pieces = tokenizer.pieces() if swapped else []
        self._words = np.flatnonzero([p[:1] == " " and p[2:].isalpha() for p in pieces])
        self._streams = []
        for number, texts in enumerate(sources, 1):
            text = "\n".join(texts)
            tokens = tokenizer.encode(text)
            if len(tokens) < 4 * LONGEST_WINDOW:
                raise InputError(
                    f"{'the text' if len(sources) == 1 else f'text source {number}'} has "
                    f"{len(tokens)} tokens to fit on; a transplant needs at least "
                    f"{4 * LONGEST_WINDOW}"
                )
            characters = [0, *(match.start() for match in _SENTENCE_START.finditer(text))]
            starts = np.searchsorted(tokens.offsets[:, 0], characters)
            common = np.argsort(-np.bincount(tokens.ids), kind="stable")[:_COMMON_TOKENS]
            swappable = np.isin(tokens.ids, np.setdiff1d(self._words, common))
            self._streams.append(
                (tokens.ids, starts[starts <= len(tokens) - LONGEST_WINDOW], swappable)
            )

    def batch(self, seed: int, step: int, tokens: int) -> Batch:
        """Draw a step's batch of about `tokens` tokens."""
        # A CPU compiles its bf16 kernels anew for each shape, so a few shapes take turns.
        rng = np.random.default_rng([seed, step // _STEPS_A_ROUND, step % _SHAPES_A_ROUND])
        # A third are as short as queries; the rest are documents of one to three segments.
        short = step % 3 == 1
        longest = min(_LONGEST_QUERY, self._longest) if short else self._longest
        length = int(rng.integers(SHORTEST_WINDOW, longest + 1))
        segments = 1 if short or length < 32 else rng.choice([1, 2, 3], p=[0.35, 0.45, 0.2])
        cuts = rng.choice(np.arange(4, length - 1), segments - 1, replace=False)
        rng = np.random.default_rng([seed, step])
        rows = [self._window(rng, length) for _ in range(max(1, tokens // (length + 2)))]
        are_queries = rng.random() < (0.85 if short else 0.15)  # either kind has any length
        return Batch(torch.from_numpy(np.stack(rows)), sorted(cuts.tolist()), are_queries)

    def _window(self, rng: np.random.Generator, length: int) -> np.ndarray:
        ids, starts, swappable = self._streams[rng.integers(len(self._streams))]
        start = rng.choice(starts) if rng.random() < 0.7 else rng.integers(len(ids) - length)
        window = ids[start : start + length].copy()
        chosen = swappable[start : start + length] & (
            rng.random(length) < self._swapped * rng.random()
        )
        # Vocabularies list their frequent words first, and those are drawn more often.
        window[chosen] = self._words[(rng.random(chosen.sum()) ** 2 * len(self._words)).astype(int)]
        return window
