"""Training without labels: a sentence or a title must find the text that it was taken out of.

n queries, P passages, W windows, K topics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.plan import plan_document
from xlnet_retrieval.records import Document
from xlnet_retrieval.train.finetuning.batches import PairBatch
from xlnet_retrieval.train.finetuning.questions import Tokenised, crop
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.judgments import Judged
from xlnet_retrieval.train.topics import topic_table, topic_vectors

_SENTENCE_TOKENS = 28  # a longer sentence is cut, and shorter ones are joined
_KIND_SHARES = {"title": 0.25, "nearby": 0.15, "taken": 0.35, "crop": 0.25}
_TOPICS = 200
# A batch is made of groups: a window, and some of its nearest among random candidates.
_GROUP, _NEAREST, _CANDIDATES = 4, 12, 4096
_WINDOW_SHARE = 0.5  # of a query's topic, beside its own words
# Half of the distillation target is the starting model, so a weak anchor is enough.
_ANCHORS = (0.25, 0.25)


class Sentence(NamedTuple):
    """A piece of a document, about a sentence long."""

    ids: np.ndarray
    start: int  # in tokens, from the title's first
    span: slice  # of the text's characters


@dataclass(frozen=True)
class Window:
    """Consecutive sentences of a document."""

    document: int
    sentences: list[Sentence]
    held_out: Sentence | None = None  # a sentence taken out as a test query, and never trained on

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate([sentence.ids for sentence in self.sentences])


def windows_of(documents: Sequence[Document], source: Bundle, length: int) -> list[Window]:
    """Cut each document evenly into windows of about `length` tokens."""
    walk = replace(source.walk, passage_length=min(_SENTENCE_TOKENS, max(length // 2, 4)))
    windows = []
    for number, document in enumerate(documents):
        plan = plan_document(source.tokenizer, document, walk)
        bounds = np.maximum(plan.bounds, plan.title_tokens).tolist()
        sentences = [
            Sentence(plan.ids[start:stop], start, slice(*span))
            for (start, stop), span in zip(pairwise(bounds), plan.offsets.tolist(), strict=True)
            if start < stop
        ]
        count = min(max(round(len(plan.ids) / length), 1), len(sentences))
        cuts = np.linspace(0, len(sentences), count + 1).astype(int)
        windows += [Window(number, sentences[first:stop]) for first, stop in pairwise(cuts)]
    return windows


def hold_out(
    windows: Sequence[Window], documents: Sequence[Document], most: int
) -> tuple[list[Window], list[Document], Judged]:
    """Take up to `most` sentences out of the windows, as queries.

    Returns the windows without them, and a collection: those windows and as many others.
    """
    rng, left = np.random.default_rng(0), list(windows)
    order = rng.permutation(len(left)).tolist()
    asked = [at for at in order if len(left[at].sentences) > 1][: min(most, len(left) // 2)]
    queries = {}
    for at in asked:
        kept = list(left[at].sentences)
        # Never the first, since a document's opening may be pinned in its memory.
        taken = kept.pop(rng.integers(1, len(kept)))
        left[at] = replace(left[at], sentences=kept, held_out=taken)
        queries[str(at)] = documents[left[at].document].text[taken.span]
    others = [at for at in order if not left[at].held_out][: len(asked)]

    def excerpt(at: int) -> Document:
        document = documents[left[at].document]
        text = " ".join(document.text[sentence.span] for sentence in left[at].sentences)
        return Document(str(at), text, title=document.title)

    judged = Judged(queries, {name: {name: 1} for name in queries})
    return left, list(map(excerpt, sorted(asked + others))), judged


class _ClozeExample(NamedTuple):
    """A training example: a window's passages, and the queries that they answer."""

    window: int
    passages: list[np.ndarray]
    pins: np.ndarray
    queries: list[np.ndarray]
    title_asked: bool = False  # by the last query


class ClozeBatches:
    """Draws batches of windows on like topics, with queries that are taken out of them."""

    def __init__(
        self,
        windows: Sequence[Window],
        texts: Sequence[Tokenised],
        source: Bundle,
        settings: FinetuneSettings,
    ) -> None:
        self._windows, self._texts = windows, texts
        self._walk, self._settings = source.walk, settings
        self._documents = np.array([window.document for window in windows])
        ids = [window.ids for window in windows]
        wholes = np.split(np.arange(len(ids)), np.flatnonzero(np.diff(self._documents)) + 1)
        known = [np.concatenate([self._title(w[0]), *(ids[at] for at in w)]) for w in wholes]
        self._table = topic_table(known, source.weights.config.vocab_size, _TOPICS)
        self._topics = topic_vectors(self._table, ids)  # (W, K)
        # A document counts by the root of its length, or long ones would fill the batches.
        weights = np.bincount(self._documents)[self._documents] ** -0.5
        self._thresholds = np.cumsum(weights / weights.sum())[:-1]

    def draw(self, rng: np.random.Generator) -> PairBatch:
        size = min(self._settings.batch_size, len(self._windows))
        chosen: dict[int, None] = {}
        while len(chosen) < size:
            first = int(np.searchsorted(self._thresholds, rng.random()))
            chosen |= dict.fromkeys([first, *self._neighbours(first, rng)])
        return self._assemble([self._example(at, rng) for at in list(chosen)[:size]])

    def held_out(self, count: int) -> list[PairBatch]:
        """Make up to `count` batches whose queries are held-out sentences."""
        size = self._settings.batch_size
        asked = [(at, w.held_out.ids) for at, w in enumerate(self._windows) if w.held_out]
        some = np.random.default_rng(0).permutation(len(asked))[: count * size]
        examples = [
            self._shown(at, self._windows[at].sentences, [query])
            for at, query in (asked[number] for number in some)
        ]
        return [self._assemble(examples[at : at + size]) for at in range(0, len(examples), size)]

    def _title(self, at: int) -> np.ndarray:
        text = self._texts[self._documents[at]]
        return text.ids[: min(text.title_length, self._walk.passage_length)]

    def _neighbours(self, at: int, rng: np.random.Generator) -> list[int]:
        count = len(self._windows)
        others = rng.choice(count, min(count, _CANDIDATES), replace=False)
        others = others[self._documents[others] != self._documents[at]]
        nearest = others[np.argsort(-(self._topics[others] @ self._topics[at]))[:_NEAREST]]
        return list(rng.permutation(nearest)[: _GROUP - 1].tolist())

    def _example(self, at: int, rng: np.random.Generator) -> _ClozeExample:
        """Make a window's queries. If it cannot give one kind of query, try the next kind."""
        window, title = self._windows[at], self._title(at)
        beside = [n for n in (at - 1, at + 1) if 0 <= n < len(self._windows)]
        nearby = [
            sentence
            for n in beside
            if self._documents[n] == window.document
            for sentence in self._windows[n].sentences[1:]
        ]
        kept, queries, title_asked = list(window.sentences), [], False
        shares = list(_KIND_SHARES.values())
        for kind in np.sort(rng.choice(len(shares), self._settings.window_queries, p=shares)):
            if kind == 0 and len(title) and not title_asked:
                title_asked = True
            elif kind <= 1 and nearby:
                queries.append(nearby.pop(rng.integers(len(nearby))).ids)
            elif kind <= 2 and 2 * (len(kept) - 1) >= len(window.sentences):
                queries.append(kept.pop(rng.integers(1, len(kept))).ids)
            else:
                queries.append(crop(kept[rng.integers(len(kept))].ids, rng))
        return self._shown(at, kept, queries, title_asked)

    def _shown(
        self, at: int, kept: list[Sentence], queries: list[np.ndarray], title_asked: bool = False
    ) -> _ClozeExample:
        """Join sentences into passages, with the title and the pins that an index would give."""
        text, passages = self._texts[self._documents[at]], [kept[0].ids]
        for sentence in kept[1:]:
            if len(passages[-1]) + len(sentence.ids) > self._walk.passage_length:
                passages.append(sentence.ids)
            else:
                passages[-1] = np.concatenate([passages[-1], sentence.ids])
        pins = text.pins_at(kept[0].start)
        if title_asked:  # the window is then read as a document with no title
            queries, pins = [*queries, self._title(at)], np.concatenate(passages)[: len(pins)]
        elif kept[0].start == text.title_length:
            passages[0] = np.concatenate([self._title(at), passages[0]])
        return _ClozeExample(at, passages, pins, queries, title_asked)

    def _assemble(self, examples: list[_ClozeExample]) -> PairBatch:
        asked = [
            (ids, example.window, example.title_asked and number == len(example.queries))
            for example in examples
            for number, ids in enumerate(example.queries, 1)
        ]
        queries, sources, is_title = zip(*sorted(asked, key=lambda q: len(q[0])), strict=True)
        passages = [passage for example in examples for passage in example.passages]
        source = np.array(sources)  # (n,)
        owner = np.array([example.window for example in examples for _ in example.passages])  # (P,)
        positive = source[:, None] == owner
        # Distant passages of the same document are negatives, so one document can be enough.
        near = (abs(source[:, None] - owner) <= 1) | np.array(is_title)[:, None]
        ignored = (self._documents[source, None] == self._documents[owner]) & near & ~positive
        query_topics = topic_vectors(self._table, queries) + _WINDOW_SHARE * self._topics[source]
        passage_topics = topic_vectors(self._table, passages) + self._topics[owner]
        return PairBatch(
            windows=[np.concatenate(example.passages) for example in examples],
            passage_lengths=list(map(len, passages)),
            queries=list(queries),
            positive=positive,
            ignored=ignored,
            anchors=_ANCHORS,
            pins=[example.pins for example in examples],
            topics=normalize(query_topics) @ normalize(passage_topics).T,
        )
