"""What fine-tuning learns from, and what it holds out to judge the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.train.finetuning.batches import Batches, PairBatch
from xlnet_retrieval.train.finetuning.cloze import ClozeBatches, Window, hold_out, windows_of
from xlnet_retrieval.train.finetuning.negatives import Mined, judged_questions
from xlnet_retrieval.train.finetuning.questions import Tokenised, tokenised
from xlnet_retrieval.train.finetuning.settings import FinetuneSettings
from xlnet_retrieval.train.finetuning.task import BatchSource
from xlnet_retrieval.train.judgments import Judged

Item = TypeVar("Item")

_JUDGING_ONE_IN = 5
# For the logged loss, when no queries are held out to judge the result.
_LOGGED_ONE_IN, _LOGGED_BATCHES = 25, 4


@dataclass(frozen=True)
class TrainingData:
    """A corpus with its judgments, or else with the windows that queries are taken out of."""

    texts: list[Tokenised]
    judged: Judged | None
    windows: list[Window]
    held_out: Judged
    searched: Sequence[Document]  # where the held-out and the judged queries find their answers

    def words(self) -> np.ndarray | None:
        """List every token id of the batches, if the text is all that they are made from."""
        if not self.windows:
            return None
        return np.unique(np.concatenate([ids for t in self.texts for ids in (t.ids, *t.pins)]))

    def batches(
        self, mined: Mined, source: Bundle, settings: FinetuneSettings
    ) -> tuple[BatchSource, list[PairBatch]]:
        """Return what draws the training batches, and some batches for the held-out loss."""
        training: BatchSource
        if self.windows:
            training = ClozeBatches(self.windows, self.texts, source, settings)
            drawn = training.held_out(_LOGGED_BATCHES)
        else:
            training, testing = self._cropped_or_judged(mined, source, settings)
            seeds = range(_LOGGED_BATCHES)
            drawn = [testing.draw(np.random.default_rng(n)) for n in seeds] if testing else []
        # With no wrong passage to pick, as in one short document, any model's loss is 0.
        return training, [batch for batch in drawn if not (batch.positive | batch.ignored).all()]

    def _cropped_or_judged(
        self, mined: Mined, source: Bundle, settings: FinetuneSettings
    ) -> tuple[Batches, Batches | None]:
        length = source.walk.passage_length
        batches = partial(Batches, self.texts, settings=settings, passage_length=length)
        numbers = [number for number, text in enumerate(self.texts) if len(text.ids)]
        if not self.judged:
            kept, held = _split(numbers, len(numbers) // _LOGGED_ONE_IN)
            return batches(kept, []), batches(held, []) if held else None
        groups = judged_questions(mined, self.judged, self.searched, source)
        names, others = _split(list(groups), len(groups) // _LOGGED_ONE_IN)
        if unseen := self.held_out.queries.keys():
            names, others = [n for n in groups if n not in unseen], sorted(unseen & groups.keys())
        trained, tested = ([q for name in part for q in groups[name]] for part in (names, others))
        return batches(numbers, trained), batches([], tested) if tested else None


def training_data(
    documents: Sequence[Document], judged: Judged | None, source: Bundle, settings: FinetuneSettings
) -> TrainingData:
    """Tokenise the corpus, and hold out queries: judged ones if there are any, else sentences."""
    texts = tokenised(documents, source.tokenizer, source.walk)
    total, least = sum(len(text.ids) for text in texts), 4 * source.walk.passage_length
    if total < least:
        raise InputError(f"the corpus has {total:,} tokens; fine-tuning needs at least {least:,}")
    most = settings.held_out_queries
    if judged:
        return TrainingData(texts, judged, [], _held_out(judged, most), documents)
    if not settings.cloze:
        return TrainingData(texts, None, [], Judged({}, {}), [])
    # Four windows or more, so that even in one short document a query has a wrong one.
    length = min(settings.window_passages * source.walk.passage_length, total // 4)
    windows, excerpts, held_out = hold_out(windows_of(documents, source, length), documents, most)
    return TrainingData(texts, None, windows, held_out, excerpts)


def _held_out(judged: Judged, most: int) -> Judged:
    """Choose by text, so that one query under two ids is never on both sides."""
    distinct = sorted(set(judged.queries.values()))
    held = set(_split(distinct, min(most, len(distinct) // _JUDGING_ONE_IN))[1])
    queries = {name: text for name, text in judged.queries.items() if text in held}
    return Judged(queries, {name: judged.qrels[name] for name in queries})


def _split(items: list[Item], held: int) -> tuple[list[Item], list[Item]]:
    order = np.random.default_rng(0).permutation(len(items))
    return [items[at] for at in order[held:]], [items[at] for at in order[:held]]
