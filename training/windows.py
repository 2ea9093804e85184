"""Batches for training the encoder: windows of a few documents, and the queries that they answer.

A window is a run of passages with the pins of its part. n queries, P passages.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from labelled import Labelled, with_sections
from scipy.sparse import csr_array

from xlnet_retrieval import Document
from xlnet_retrieval.encoder.blocks import Pinned
from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.plan import plan_document

WINDOW_TOKENS = 192
DOCUMENTS, WINDOWS_A_DOCUMENT, QUERIES_A_WINDOW = 6, 3, 2
LABELLED_TOKENS, PLAIN_TOKENS = 1900, 1000  # a batch takes no further document
_NEIGHBOURS = 40  # similar queries, whose documents join a batch
_LONGEST_QUERY = 64
_HEADED_SHARE = 0.5
_OPENING_SHARE = 0.3
STRETCH_TOKENS = 700
_SHUFFLED = 8  # stretches, by which one moves from its place


class Question(NamedTuple):
    ids: np.ndarray
    document: int
    answers: np.ndarray  # numbers of the document's passages
    relevant: frozenset[int] = frozenset()  # other documents that are no negatives
    located: bool = True  # whether the answers were marked, so that other passages are wrong
    text: str = ""


class Window(NamedTuple):
    document: int
    first: int  # passage
    stop: int


@dataclass(frozen=True)
class Batch:
    source: str
    windows: list[Pinned]
    passage_lengths: np.ndarray  # (P,) the windows, end to end
    queries: list[np.ndarray]
    idf: np.ndarray  # of each token of the queries, end to end
    positive: np.ndarray  # (n, P)
    ignored: np.ndarray  # (n, P) neither right nor wrong
    same_document: np.ndarray  # (n, P)
    decoyed: np.ndarray  # for each window, whether its pins are prose from another document
    owners: np.ndarray  # (P,) each passage's document
    about: np.ndarray  # (n,) each query's document
    texts: list[str]  # of the queries and then the passages, for a teacher

    @property
    def tokens(self) -> int:
        return int(self.passage_lengths.sum()) + len(self.idf)

    def passages(self) -> list[Pinned]:
        """Each passage alone, with its window's pins unless they are a decoy."""
        ends = np.cumsum(self.passage_lengths)
        ids = np.split(np.concatenate([window.ids for window in self.windows]), ends[:-1])
        owners = np.searchsorted(np.cumsum([len(window.ids) for window in self.windows]), ends)
        return [
            Pinned.bare(own) if self.decoyed[at] else Pinned(own, self.windows[at].pins)
            for own, at in zip(ids, owners, strict=True)
        ]


class Windows:
    """Draws batches from one collection. Without labels, queries are cut from the text."""

    def __init__(
        self,
        name: str,
        documents: Sequence[Document],
        source: Bundle,
        labelled: Labelled | None = None,
        unanswered: int = 0,
    ) -> None:
        """Each document of a batch also gets `unanswered` questions about any of its passages."""
        self.documents, self._unanswered = documents, unanswered
        rng = np.random.default_rng(0)
        self.name, self._size = name, source.tokenizer.vocab_size
        self._pinned, self._pieces = source.walk.pinned, source.tokenizer.pieces()
        headed = [with_sections(d) if rng.random() < _HEADED_SHARE else d for d in documents]
        self._plans = [plan_document(source.tokenizer, d, source.walk) for d in headed]
        counts = np.bincount(np.concatenate([p.ids for p in self._plans]), minlength=self._size)
        self._idf = np.log(counts.sum() / 64 / (counts + 1) + 1).astype(np.float32)
        self._questions = self._read(labelled, documents, source) if labelled else []
        self._about: dict[int, list[Question]] = defaultdict(list)
        for question in self._questions:
            self._about[question.document].append(question)
        if self._questions:
            self._words = self._tf_idf([question.ids for question in self._questions])

    def _read(
        self, labelled: Labelled, documents: Sequence[Document], source: Bundle
    ) -> list[Question]:
        numbers, questions = {document.id: n for n, document in enumerate(documents)}, []
        for name, text in labelled.queries.items():
            ids = source.tokenizer.encode(text).ids[:_LONGEST_QUERY]
            relevant = frozenset(numbers[d] for d, grade in labelled.qrels[name].items() if grade)
            for number in sorted(relevant):
                starts, ends = self._plans[number].offsets.T
                spans = [s for s in labelled.spans.get(name, ()) if s[0] == documents[number].id]
                met = [np.flatnonzero((starts < end) & (ends > start)) for _, start, end in spans]
                answers = np.unique(np.concatenate(met)) if met else self._likeliest(ids, number)
                if len(answers):
                    questions.append(Question(ids, number, answers, relevant, bool(met), text))
        return questions

    def _likeliest(self, query: np.ndarray, document: int) -> np.ndarray:
        """The three passages in a row that have most of a query's rare words."""
        plan, words = self._plans[document], np.unique(query)
        held = np.add.reduceat(plan.ids[:, None] == words, plan.bounds[:-1]) > 0  # (P, words)
        rarity = np.log((len(held) + 1) / (held.sum(axis=0) + 1)) + self._idf[words] / 4
        padded = np.pad(held, ((1, 1), (0, 0)))
        best = int((((padded[:-2] | padded[2:] | held) + held / 2) @ rarity).argmax())
        return np.arange(max(best - 1, 0), min(best + 2, len(held)))

    def _tf_idf(self, texts: list[np.ndarray]) -> csr_array:
        words = [np.unique(ids) for ids in texts]
        weights = [self._idf[each] / np.linalg.norm(self._idf[each]) for each in words]
        starts = np.cumsum([0, *map(len, words)])
        shape = (len(texts), self._size)
        return csr_array((np.concatenate(weights), np.concatenate(words), starts), shape)

    def batches(self, rng: np.random.Generator, decoy_share: float) -> Iterator[Batch]:
        while True:
            yield self.draw(rng, decoy_share)

    def draw(self, rng: np.random.Generator, decoy_share: float) -> Batch:
        windows: list[Window] = []
        questions: list[Question] = []
        for document, first in self._documents(rng):
            own: list[Window] = []
            for passage, asked in self._places(document, first, rng):
                window = self._around(document, passage, rng)
                if all(window.stop <= w.first or w.stop <= window.first for w in own):
                    own.append(window)
                    questions += self._asked_of(window, asked, rng)
                if len(own) == WINDOWS_A_DOCUMENT:
                    break
            windows += own
            if self._unanswered and (about := self._about[document]):
                questions += [about[at] for at in rng.permutation(len(about))[: self._unanswered]]
            if sum(map(self._length, windows)) >= (
                LABELLED_TOKENS if self._questions else PLAIN_TOKENS
            ):
                break
        decoys = self._decoys(windows, decoy_share, rng) if self._pinned else {}
        return self._assemble(windows, sorted(questions, key=lambda q: len(q.ids)), decoys)

    def _decoys(
        self, windows: list[Window], share: float, rng: np.random.Generator
    ) -> dict[int, np.ndarray]:
        """For a share of the documents, pins that mislead: prose from a window of another."""
        decoys = {}
        for document in dict.fromkeys(window.document for window in windows):
            others = [window for window in windows if window.document != document]
            if others and rng.random() < share:
                owner, first, stop = others[rng.integers(len(others))]
                plan = self._plans[owner]
                start = plan.bounds[rng.integers(first, stop)]
                if start:  # an opening may well be a name
                    decoys[document] = plan.ids[start:][: self._pinned]
        return decoys

    def _documents(self, rng: np.random.Generator) -> list[tuple[int, Question | None]]:
        """Documents for a batch, each with a question. Similar questions make hard negatives."""
        if not self._questions:
            sizes = np.sqrt([len(plan.ids) for plan in self._plans])
            count = min(3 * DOCUMENTS, len(sizes))
            return [(n, None) for n in rng.choice(len(sizes), count, False, sizes / sizes.sum())]
        seed = int(rng.integers(len(self._questions)))
        likeness = self._words @ self._words[[seed]].toarray()[0]
        likeness[[q.document == self._questions[seed].document for q in self._questions]] = 0
        near = rng.permutation(np.argsort(-likeness)[:_NEIGHBOURS])
        far = rng.integers(len(self._questions), size=_NEIGHBOURS)
        chosen: dict[int, Question | None] = {}
        for number in (seed, *near[: DOCUMENTS - 2], *far):
            chosen.setdefault(self._questions[number].document, self._questions[number])
        return list(chosen.items())

    def _places(
        self, document: int, first: Question | None, rng: np.random.Generator
    ) -> list[tuple[int, Question | None]]:
        """Passages of one document to read. The opening lures a query that names the document."""
        others = self._about[document]
        asked = [others[at] for at in rng.permutation(len(others))[:WINDOWS_A_DOCUMENT]]
        places = [(int(rng.choice(q.answers)), q) for q in ([first, *asked] if first else [])]
        anywhere = rng.integers(len(self._plans[document].offsets), size=WINDOWS_A_DOCUMENT)
        opening = [(0, None)] * (rng.random() < _OPENING_SHARE)
        return [*places[:1], *opening, *places[1:], *((int(at), None) for at in anywhere)]

    def _around(self, document: int, passage: int, rng: np.random.Generator) -> Window:
        """A window that holds a passage, mostly with some before it, inside the passage's part."""
        plan = self._plans[document]
        part = np.searchsorted(plan.parts, passage, side="right") - 1
        low, high = plan.parts[part : part + 2]
        lead = rng.integers(WINDOW_TOKENS - 64)
        first = max(low, np.searchsorted(plan.bounds, plan.bounds[passage] - lead))
        stop = np.searchsorted(plan.bounds, plan.bounds[first] + WINDOW_TOKENS, side="right") - 1
        return Window(document, int(first), int(np.clip(stop, passage + 1, high)))

    def _length(self, window: Window) -> int:
        bounds = self._plans[window.document].bounds
        return int(bounds[window.stop] - bounds[window.first])

    def _asked_of(
        self, window: Window, asked: Question | None, rng: np.random.Generator
    ) -> list[Question]:
        """A window's questions. It costs far more than a query, so it gets more than one."""
        if not self._questions:
            return [self._cropped(window, rng)]
        others = [
            question
            for question in self._about[window.document]
            if question is not asked
            and ((window.first <= question.answers) & (question.answers < window.stop)).any()
        ]
        chosen = [others[at] for at in rng.permutation(len(others))]
        return ([asked, *chosen] if asked else chosen)[:QUERIES_A_WINDOW]

    def _cropped(self, window: Window, rng: np.random.Generator) -> Question:
        """Some words of a passage, after some of the document's first words half of the time."""
        plan, passage = self._plans[window.document], int(rng.integers(window.first, window.stop))
        sources = [np.arange(min(plan.title_tokens or 32, len(plan.ids)))] * (rng.random() < 0.5)
        sources.append(np.arange(*plan.bounds[passage : passage + 2]))
        crops = []
        for places in sources:
            length = min(len(places), int(rng.integers(4, 17)))
            crops.append(places[rng.integers(len(places) - length + 1) :][:length])
        ids = plan.ids[np.concatenate(crops)]
        text = "".join(self._pieces[n] for n in ids).strip()
        return Question(ids, window.document, np.array([passage]), located=False, text=text)

    def _assemble(
        self, windows: list[Window], questions: list[Question], decoys: dict[int, np.ndarray]
    ) -> Batch:
        texts, lengths = [], []
        for document, first, stop in windows:
            plan = self._plans[document]
            pins = plan.pins[np.searchsorted(plan.parts, first, side="right") - 1]
            ids = plan.ids[plan.bounds[first] : plan.bounds[stop]]
            texts.append(Pinned(ids, decoys.get(document, pins)))
            lengths.append(np.diff(plan.bounds[first : stop + 1]))
        owners = np.concatenate([[w.document] * (w.stop - w.first) for w in windows])
        numbers = np.concatenate([np.arange(w.first, w.stop) for w in windows])
        same = np.array([owners == question.document for question in questions])
        positive = same & np.array([np.isin(numbers, q.answers) for q in questions])
        unsure = np.array(
            [
                np.where(own, not q.located, np.isin(owners, list(q.relevant)))
                for q, own in zip(questions, same, strict=True)
            ]
        )
        queries = [question.ids for question in questions]
        return Batch(
            source=self.name,
            windows=texts,
            passage_lengths=np.concatenate(lengths),
            queries=queries,
            idf=self._idf[np.concatenate(queries)],
            positive=positive,
            ignored=unsure & ~positive,
            same_document=same,
            decoyed=np.array([window.document in decoys for window in windows]),
            owners=owners,
            about=np.array([question.document for question in questions]),
            texts=[*(q.text for q in questions), *map(self._text, owners, numbers)],
        )

    def _text(self, document: int, passage: int) -> str:
        own, (start, end) = self.documents[document], self._plans[document].offsets[passage]
        return f"{own.title} {own.text[start:end]}".strip()


class Stretches(Windows):
    """Draws batches from documents with a question on nearly every passage.

    A batch is a few long stretches with all their questions, so a passage's neighbours are its
    negatives. Every stretch is read once before any is read again.
    """

    def __init__(self, labelled: Labelled, source: Bundle) -> None:
        super().__init__(labelled.name, labelled.documents, source, labelled)

    def batches(self, rng: np.random.Generator, decoy_share: float) -> Iterator[Batch]:
        while True:
            for stretches in self._epoch(rng):
                windows = [window for stretch in stretches for window in self._by_part(stretch)]
                asked = {id(q): q for each in stretches for q in self._answered_in(each)}
                questions = sorted(asked.values(), key=lambda q: len(q.ids))
                yield self._assemble(windows, questions, self._decoys(windows, decoy_share, rng))

    def _epoch(self, rng: np.random.Generator) -> list[list[Window]]:
        """Each batch's stretches. Documents lie in order of their ids, so near ones are alike."""
        stretches = [s for n in range(len(self._plans)) for s in self._cut(n, rng)]
        order = np.argsort(np.arange(len(stretches)) + rng.normal(0, _SHUFFLED, len(stretches)))
        batches: list[list[Window]] = [[]]
        for at in order:
            if sum(map(self._length, batches[-1])) > LABELLED_TOKENS - STRETCH_TOKENS // 2:
                batches.append([])
            batches[-1].append(stretches[at])
        return [batches[at] for at in rng.permutation(len(batches))]

    def _cut(self, document: int, rng: np.random.Generator) -> list[Window]:
        """The stretches that have questions. Their ends move from epoch to epoch."""
        bounds = self._plans[document].bounds
        numbers = (bounds[:-1] + rng.integers(STRETCH_TOKENS)) // STRETCH_TOKENS
        cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        return [s for pair in pairwise(cuts) if self._answered_in(s := Window(document, *pair))]

    def _answered_in(self, window: Window) -> list[Question]:
        """The located questions with half or more of an answer's passages in a window."""
        return [
            question
            for question in self._about[window.document]
            for inside in [(window.first <= question.answers) & (question.answers < window.stop)]
            if question.located and inside.mean() >= 0.5
        ]

    def _by_part(self, stretch: Window) -> list[Window]:
        document, first, stop = stretch
        cuts = np.unique(self._plans[document].parts.clip(first, stop)).tolist()
        return [Window(document, *pair) for pair in pairwise(cuts)]
