"""Batches. A row is `reused A <sep> B <sep> <cls>`, and follows from the seed, step and row alone.

So any number of processes see the same batch, and resuming needs no data position but the step.
B rows, Q tokens, P targets.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xlnet_retrieval.encoder.blocks import CLS_SEGMENT
from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.train.pretraining.settings import PretrainSettings
from xlnet_retrieval.train.pretraining.streams import Stream
from xlnet_retrieval.train.pretraining.targets import (
    SENTENCE,
    Boundaries,
    span_targets,
    token_targets,
)


class RowBatch(NamedTuple):
    """Rows of tokens, with their factorisation order and targets."""

    ids: Tensor  # (B, Q)
    segments: Tensor  # (B, Q)
    order: Tensor  # (B, Q) a token sees those whose number is no greater than its own
    targets: Tensor  # (B, P) positions
    labels: Tensor  # (B, P)
    backward: Tensor  # (B,) whether the row's text is reversed
    follows: Tensor  # (B,) whether B follows A

    def blocked(self) -> Tensor:
        """Build the (B, Q, Q) mask: true where i may not see j, and on the diagonal.

        The content stream opens the diagonal itself.
        """
        itself = torch.eye(self.order.shape[1], dtype=torch.bool, device=self.order.device)
        return (self.order[:, None, :] > self.order[:, :, None]) | itself

    def to(self, device: torch.device) -> "RowBatch":
        return RowBatch(*(tensor.to(device) for tensor in self))


class Examples:
    """Builds batches from a stream. Rows from `stream.rows` on are the earlier ones, backwards."""

    def __init__(
        self,
        stream: Stream,
        tokenizer: Tokenizer,
        settings: PretrainSettings,
        text_segment: int = 0,
    ) -> None:
        if settings.objective == "denoising" and tokenizer.mask_id is None:
            raise ConfigError("objective is 'denoising', but the model's tokenizer has no <mask>")
        self.stream, self.settings, self._tokenizer = stream, settings, tokenizer
        self._boundaries = Boundaries(tokenizer)
        # Only equality counts. A model that tells text from memory (id 0) must go on doing so.
        self._segment_ids = [text_segment, CLS_SEGMENT + 1 if text_segment else 1, CLS_SEGMENT]

    def batch(self, step: int, rows: Sequence[int]) -> RowBatch:
        columns = zip(*(self._example(step, row) for row in rows), strict=True)
        return RowBatch(*(torch.from_numpy(np.array(column)) for column in columns))

    def _example(self, step: int, row: int) -> tuple[np.ndarray | bool, ...]:
        settings, sep, cls = self.settings, self._tokenizer.sep_id, self._tokenizer.cls_id
        rng = np.random.default_rng([settings.seed, step, row])
        length, reuse = settings.sequence_length, settings.reuse_length
        text, gaps = self._read(row, step * reuse, length - 3)
        cut = reuse + 1 + _best_gap(rng, gaps[reuse + 1 : -1])
        second, second_gaps = text[cut:], gaps[cut:]
        if not (follows := bool(rng.integers(2))):
            second, second_gaps = self._elsewhere(rng, row, step * reuse, len(second))

        ids = np.concatenate([text[:cut], [sep], second, [sep, cls]])
        gaps = np.concatenate([gaps[: cut + 1], second_gaps, [SENTENCE, SENTENCE]])
        gaps[[cut, cut + 1, -3]] = SENTENCE
        segments = np.repeat(self._segment_ids, [cut + 1, len(second) + 1, 1])
        is_text = np.ones(length, bool)
        is_text[[cut, -2, -1]] = False

        targets = self._targets(rng, gaps, is_text)
        labels = ids[targets]
        if settings.objective == "denoising":
            ids[targets] = self._corrupted(rng, labels)
            # The reused part becomes memory, so it must not see the text that comes next.
            order = (np.arange(length) >= reuse).astype(np.int64)
        else:
            order = self._permuted(rng, np.concatenate([targets, np.flatnonzero(~is_text)]))
        return ids, segments, order, targets, labels, row >= self.stream.rows, follows

    def _read(self, row: int, offset: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Read `count` ids from `offset` along a row, and the `count` + 1 gaps around them."""
        backward, place = divmod(row, self.stream.rows)
        start = place * self.stream.row_length
        start += self.stream.row_length - offset - count if backward else offset
        ids = self.stream.read(start - 1, count + 2)
        direction = -1 if backward else 1
        return ids[1:-1][::direction], self._boundaries.between(ids)[::direction]

    def _elsewhere(
        self, rng: np.random.Generator, row: int, offset: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw a second segment that does not follow the first, starting at a boundary."""
        length = self.settings.sequence_length
        # The stream wraps round, so a start too far ahead would lie in the row's memory.
        room = len(self.stream) - 3 * length - self.settings.memory_length
        offset += length + int(rng.integers(max(1, min(room, self.stream.row_length))))
        slack = length - self.settings.reuse_length
        ids, gaps = self._read(row, offset, slack + count)
        start = _best_gap(rng, gaps[:slack])
        return ids[start : start + count], gaps[start : start + count + 1]

    def _targets(
        self, rng: np.random.Generator, gaps: np.ndarray, is_text: np.ndarray
    ) -> np.ndarray:
        settings = self.settings
        length, reuse = settings.sequence_length, settings.reuse_length
        total = length // settings.predict_one_in
        later = total * (length - reuse) // length
        parts = []
        for start, end, count in ((0, reuse, total - later), (reuse, length, later)):
            allowed = is_text[start:end]
            if settings.spans:
                part_gaps = gaps[start : end + 1]
                chosen = span_targets(rng, part_gaps, allowed, count, settings.predict_one_in)
            else:
                chosen = token_targets(rng, allowed, count)
            parts.append(start + chosen)
        return np.concatenate(parts)

    def _permuted(self, rng: np.random.Generator, ranked: np.ndarray) -> np.ndarray:
        """Draw the order: in each part, plain tokens together, then `ranked` ones one by one."""
        length, reuse = self.settings.sequence_length, self.settings.reuse_length
        ranks = []
        for part in (reuse, length - reuse):
            size = self.settings.permutation_size or part
            ranks.append((np.arange(0, part, size)[:, None] + rng.permutation(size)).ravel())
        order = np.where(np.arange(length) < reuse, 0, reuse + 1).astype(np.int64)
        order[ranked] += 1 + np.concatenate(ranks)[ranked]
        return order

    def _corrupted(self, rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
        """Corrupt targets as BERT does: 80% masked, 10% replaced at random, and 10% left."""
        draws = rng.random(len(labels))
        random = rng.integers(self._tokenizer.vocab_size, size=len(labels))
        return np.select([draws < 0.8, draws < 0.9], [self._tokenizer.mask_id or 0, random], labels)


def _best_gap(rng: np.random.Generator, gaps: np.ndarray) -> int:
    """Pick a random sentence end; failing that a word's end, and failing that any gap."""
    best = np.flatnonzero(gaps == gaps.max())
    return int(best[rng.integers(len(best))])
