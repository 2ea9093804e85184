"""Batches of windows (runs of passages) and their queries. n queries, P passages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from xlnet_retrieval.train.finetuning.questions import (
    Question,
    Tokenised,
    TokenSpan,
    cropped_question,
)
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings

_COMMON_TOKENS = 150


@dataclass(frozen=True)
class PairBatch:
    """Windows, queries, and which passages are right for each query."""

    windows: list[np.ndarray]  # token ids; each is walked from its start
    passage_lengths: list[int]  # the windows, end to end, cut into P passages
    queries: list[np.ndarray]
    positive: np.ndarray  # (n, P)
    ignored: np.ndarray  # (n, P) elsewhere in a relevant document: neither right nor wrong
    anchors: tuple[float, float] = (1.0, 1.0)  # multiply the anchor of queries, and of passages
    pins: Sequence[np.ndarray] = ()  # for each window, or none at all
    topics: np.ndarray | None = None  # (n, P) cosines by the corpus's topics, to learn from

    @property
    def tokens(self) -> int:
        return sum(map(len, [*self.windows, *self.queries]))


class Batches:
    """Draws random batches from `judged` questions, and from queries cut from `documents`.

    `documents` are numbers of `texts`.
    """

    def __init__(
        self,
        texts: Sequence[Tokenised],
        documents: Sequence[int],
        judged: Sequence[Question],
        settings: FinetuneSettings,
        passage_length: int,
    ) -> None:
        self._texts, self._documents, self._judged = texts, documents, judged
        self._settings, self._passage = settings, passage_length
        self._window = passage_length * settings.window_passages
        # Weighted by the square root of their length, or long documents would fill a batch.
        weights = np.sqrt([len(texts[number].ids) for number in documents])
        self._thresholds = np.cumsum(weights / weights.sum())
        self._about: dict[int, list[Question]] = defaultdict(list)
        for question in judged:
            self._about[question.answer.document].append(question)

    def draw(self, rng: np.random.Generator) -> PairBatch:
        settings = self._settings
        windows: list[TokenSpan] = []
        questions: list[Question] = []
        while len(windows) < settings.batch_size:
            if self._judged and (not self._documents or rng.random() >= settings.own_share):
                first = self._judged[int(rng.integers(len(self._judged)))]
                windows.append(window := self._around(first.answer, rng))
                asked = self._asked_of(window, [first], rng)
                for _ in range(settings.hard_negatives):
                    read = {window.document for window in windows}
                    wrong = [s for q in asked for s in q.negatives if s.document not in read]
                    if wrong:
                        windows.append(window := self._around(wrong[rng.integers(len(wrong))], rng))
                        asked += self._asked_of(window, [], rng)
                questions += asked
            else:
                windows.append(window := self._anywhere(rng))
                questions += [
                    cropped_question(self._texts[window.document], window, self._passage, rng)
                    for _ in range(settings.window_queries)
                ]
        questions.sort(key=lambda question: len(question.ids))
        return self._assemble(windows, questions, rng)

    def _anywhere(self, rng: np.random.Generator) -> TokenSpan:
        number = self._documents[int(np.searchsorted(self._thresholds[:-1], rng.random()))]
        length = len(self._texts[number].ids)
        start = int(rng.integers(max(1, length - self._window + 1)))
        return TokenSpan(number, start, min(length, start + self._window))

    def _around(self, span: TokenSpan, rng: np.random.Generator) -> TokenSpan:
        """Place a window so that the span's middle has a passage before it, if it can."""
        length = len(self._texts[span.document].ids)
        lead = rng.integers(min(self._passage, self._window // 2), self._window)
        start = int(np.clip((span.start + span.end) // 2 - lead, 0, max(0, length - self._window)))
        return TokenSpan(span.document, start, min(length, start + self._window))

    def _asked_of(
        self, window: TokenSpan, given: list[Question], rng: np.random.Generator
    ) -> list[Question]:
        """Add other questions that the window answers. A query costs little beside its window."""
        others = [
            question
            for question in self._about[window.document]
            if question not in given and question.answer.meets(window)
        ]
        chosen = rng.permutation(len(others))[: self._settings.window_queries - len(given)]
        return [*given, *(others[at] for at in chosen)]

    @cached_property
    def _common(self) -> np.ndarray:
        counts = np.bincount(np.concatenate([text.ids for text in self._texts]))
        return np.argsort(-counts, kind="stable")[:_COMMON_TOKENS]

    def _cut(self, window: TokenSpan, rng: np.random.Generator) -> list[TokenSpan]:
        """Cut a window into passages of varying length, as an index would."""
        bounds = [window.start]
        while window.end - bounds[-1] > self._passage:
            step = rng.integers(self._passage * 5 // 8, self._passage) + 1
            bounds.append(min(bounds[-1] + int(step), window.end - self._passage // 4))
        return [TokenSpan(window.document, *pair) for pair in pairwise([*bounds, window.end])]

    def _shown(
        self, passages: list[TokenSpan], questions: list[Question], rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Drop from a passage some query words that occur in the two passages before it.

        The query then names what only memory can supply.
        """
        parts = [self._texts[p.document].ids[p.start : p.end] for p in passages]
        shown = parts[:1]
        for passage, ids in zip(passages[1:], parts[1:], strict=True):
            asked = [q.ids for q in questions if q.answer.shared(passage)]
            if asked and rng.random() < self._settings.hidden_share:
                said = np.intersect1d(np.concatenate(asked), np.concatenate(shown[-2:]))
                kept = ~np.isin(ids, np.setdiff1d(said, self._common))
                ids = ids[kept] if kept.any() else ids
            shown.append(ids)
        return shown

    def _assemble(
        self, windows: list[TokenSpan], questions: list[Question], rng: np.random.Generator
    ) -> PairBatch:
        cuts = [self._cut(window, rng) for window in windows]
        shown = [self._shown(cut, questions, rng) for cut in cuts]
        passages = [passage for cut in cuts for passage in cut]
        shared = np.array([[q.answer.shared(passage) for passage in passages] for q in questions])
        positive = 2 * shared >= shared.max(axis=1, keepdims=True)
        relevant = np.array([[p.document in q.relevant for p in passages] for q in questions])
        if len({window.document for window in windows}) == 1:
            relevant = shared > 0  # a lone document must supply its own negatives
        return PairBatch(
            windows=list(map(np.concatenate, shown)),
            passage_lengths=[len(ids) for window in shown for ids in window],
            queries=[question.ids for question in questions],
            positive=positive,
            ignored=relevant & ~positive,
            pins=[self._texts[window.document].pins_at(window.start) for window in windows],
        )
