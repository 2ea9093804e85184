"""Mining each judged query's answers and hard negatives, with an index of the starting model."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from xlnet_retrieval.encoder.bundle import Bundle
from xlnet_retrieval.encoder.plan import plan_document
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.records import Document, Hit
from xlnet_retrieval.train.finetuning.questions import Question, TokenSpan
from xlnet_retrieval.train.judgments import Judged, examples_of

CharSpan = tuple[str, int, int]  # a document's id, and characters of its text
Mined = dict[str, dict[str, list[Any]]]  # for each query, its "answers" and "negatives" as places

_NEGATIVES = 8


def mine(index: Index, judged: Judged) -> Mined:
    """Find each query's best passage in each relevant document, and the best wrong passages."""
    mined: Mined = {}
    for name, text in judged.queries.items():
        relevant = [document for document, grade in judged.qrels[name].items() if grade > 0]
        right = index.search(text, len(relevant), mode="hybrid", passages=1, among=relevant)
        found = index.search(text, _NEGATIVES + len(right), mode="hybrid", passages=1)
        wrong = [hit for hit in found if hit.id not in relevant][:_NEGATIVES]
        mined[name] = {"answers": _places(right), "negatives": _places(wrong)}
    return mined


def _places(hits: Sequence[Hit]) -> list[CharSpan]:
    return [(hit.id, passage.start, passage.end) for hit in hits for passage in hit.passages]


def judged_questions(
    mined: Mined, judged: Judged, documents: Sequence[Document], source: Bundle
) -> Mapping[str, list[Question]]:
    """Turn each mined query into a question for each of its relevant documents."""
    numbers = {document.id: number for number, document in enumerate(documents)}

    @lru_cache(maxsize=4096)
    def token_ends(number: int) -> tuple[int, np.ndarray]:
        plan = plan_document(source.tokenizer, documents[number], source.walk)
        return plan.title_tokens, plan.token_offsets[plan.title_tokens :, 1]

    def span(place: CharSpan) -> TokenSpan:
        name, start, end = place
        title, ends = token_ends(numbers[name])
        first, last = (int(np.searchsorted(ends, at, "right")) for at in (start, end))
        first = min(first, len(ends) - 1)
        return TokenSpan(numbers[name], title + first, title + max(last, first + 1))

    questions = {}
    for name, places in mined.items():
        ids = source.tokenizer.encode(judged.queries[name]).ids
        answers, negatives = (tuple(map(span, places[kind])) for kind in ("answers", "negatives"))
        if len(ids) and answers:
            relevant = frozenset(answer.document for answer in answers)
            questions[name] = [Question(ids, answer, relevant, negatives) for answer in answers]
    if not questions:
        raise InputError(
            f"nothing to train on: each of the {len(mined):,} judged queries (such as "
            f"{examples_of(mined)}) lacks tokens, or its relevant documents do"
        )
    return questions
