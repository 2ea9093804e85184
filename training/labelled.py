"""A collection's training split, shared out between the encoder and the ranker.

The ranker must learn how far to trust the encoder on queries that the encoder has never seen.
"""

import json
import random
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from xlnet_retrieval import Document, Section, read_corpus, read_queries
from xlnet_retrieval.evaluation import read_qrels
from xlnet_retrieval.text import SENTENCE_GAP
from xlnet_retrieval.train.finetuning.negatives import CharSpan

Qrels = dict[str, dict[str, int]]

# The share of each collection's documents that the encoder is not trained on. By default it is
# enough for RANKER_QUERIES, up to a half. A collection that is not here is all the ranker's.
HELD_OUT = {
    "fairytaleqa": None,
    "squad-pairs": None,
    "qmsum-dev": None,
    "scifact": None,
    "timeqa-train": 0.35,
    "cuad-train": 0.16,
    "medquad": 0.15,
    "selqa": 0.25,
    "documentation-train": 0.1,
    "documentation-more-train": 0.07,
    "drcd-zh": 0.25,
    "jsquad-ja": 0.25,
}
BY_PARAGRAPH = ("squad-pairs",)
RANKER_QUERIES = 1200
_LEAST_SENTENCE_WORDS = 12
_HEADING = re.compile(
    r"(?<=\n)(?=[A-Z0-9])(?=.*[A-Za-z]{3}).{2,70}(?<![,;?!\"])(?<![a-z]\.)$", re.M
)


def headings_in(text: str) -> list[Section]:
    """These collections are flat text, so a short line that ends no sentence stands for one."""
    lines = (line for line in _HEADING.finditer(text) if len(line[0].split()) <= 8)
    return [Section(line.start(), 1, line[0]) for line in lines]


def with_sections(document: Document) -> Document:
    return replace(document, sections=document.sections or headings_in(document.text))


def documents_in(folder: Path) -> list[Document]:
    """A collection's documents. `documentation.py` keeps them as files, for their headings."""
    return list(read_corpus(folder / "files" if (folder / "files").is_dir() else folder))


@dataclass(frozen=True)
class Labelled:
    """A collection's documents, with its training queries and their judgments."""

    name: str
    documents: list[Document]
    queries: dict[str, str]
    qrels: Qrels
    spans: dict[str, list[CharSpan]]  # what a query was written about, where that is known

    @classmethod
    def read(cls, folder: Path, own_documents: bool = True, split: str = "train") -> Self:
        """Read a BEIR folder. With `own_documents`, those of the other splits stay out."""
        qrels, texts = read_qrels(folder / "qrels" / f"{split}.tsv"), read_queries(folder)
        documents, spans = documents_in(folder), defaultdict(list)
        if (folder / "spans.jsonl").exists():
            with (folder / "spans.jsonl").open(encoding="utf-8") as lines:
                for row in map(json.loads, lines):
                    spans[row["query-id"]].append((row["corpus-id"], row["start"], row["end"]))
        whole = cls(folder.name, documents, texts, qrels, dict(spans))
        return whole.about(whole.judged_documents if own_documents else {d.id for d in documents})

    @cached_property
    def judged_documents(self) -> set[str]:
        return {document for grades in self.qrels.values() for document in grades}

    def about(self, ids: set[str]) -> Self:
        """Keep those documents, and the queries about them."""
        qrels = {name: grades for name, grades in self.qrels.items() if grades.keys() <= ids}
        return replace(
            self,
            documents=[document for document in self.documents if document.id in ids],
            queries={name: self.queries[name] for name in qrels},
            qrels=qrels,
        )

    def for_ranker(self) -> Self:
        """Keep all documents, and the queries about a few that the encoder is not trained on."""
        return replace(self.about(self._ranker_documents()), documents=self.documents).harder()

    def for_encoder(self) -> Self:
        """Keep the judged documents that the ranker does not get, and their queries."""
        return self.about(self.judged_documents - self._ranker_documents()).harder()

    def harder(self) -> Self:
        """Make the task harder, with shorter documents or shorter queries."""
        return self._as_paragraphs() if self.name in BY_PARAGRAPH else self._with_sentences()

    def _with_sentences(self) -> Self:
        """Add each sentence of a long query as a query of its own."""
        queries, qrels = dict(self.queries), dict(self.qrels)
        for name, text in self.queries.items():
            sentences = SENTENCE_GAP.split(text)
            for number, sentence in enumerate(sentences if len(sentences) > 1 else ()):
                if len(sentence.split()) >= _LEAST_SENTENCE_WORDS and name not in self.spans:
                    queries[f"{name}#{number}"], qrels[f"{name}#{number}"] = sentence, qrels[name]
        return replace(self, queries=queries, qrels=qrels)

    def _as_paragraphs(self) -> Self:
        """Make each span a document, where the collection's own are too easy to tell apart."""
        whole = {document.id: document for document in self.documents}
        documents, qrels, spans = {}, {}, {}
        for name, ((owner, start, end), *_) in self.spans.items():
            if owner in whole:
                part = f"{owner}:{start}"
                documents[part] = Document(part, whole[owner].text[start:end], whole[owner].title)
                if name in self.queries:
                    qrels[name], spans[name] = {part: 1}, [(part, 0, end - start)]
        return type(self)(
            f"{self.name}-paragraphs", [*documents.values()], self.queries, qrels, spans
        )

    def _ranker_documents(self) -> set[str]:
        if self.name not in HELD_OUT:
            return {document.id for document in self.documents}
        judged = sorted(self.judged_documents)
        share = HELD_OUT[self.name] or min(RANKER_QUERIES / len(self.qrels), 0.5)
        return set(random.Random(0).sample(judged, round(share * len(judged))))
