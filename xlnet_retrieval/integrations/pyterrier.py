"""PyTerrier: an indexer, a retriever and a reranker. None needs Java."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xlnet_retrieval.corpus.objects import documents_of
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.errors import ConfigError, InputError, require_extra
from xlnet_retrieval.evaluation.runs import descending
from xlnet_retrieval.index import runs
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.integrations.opening import (
    IndexSource,
    add_and_warn,
    as_index,
    require_search_options,
)
from xlnet_retrieval.records import Document, Hit
from xlnet_retrieval.search.texts import rerank

require_extra("pyterrier", "The PyTerrier adapter", "pyterrier")

import pandas as pd
import pyterrier as pt

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

__all__ = ["XLNetIndexer", "XLNetReranker", "XLNetRetriever"]

logger = logging.getLogger(__name__)


class XLNetIndexer(pt.Indexer):
    """Adds records with a `docno` to the index in `folder`, making it if need be.

    The text and the title are found as in a file of records, unless you name their fields. The
    other fields become metadata, except bytes and what is over 1,000 characters long.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        encoder: "Encoder | None" = None,
        *,
        text_field: str | Sequence[str] = (),
        title_field: str | None = None,
        language: str | None = None,
    ) -> None:
        self.folder, self.encoder, self.language = folder, encoder, language
        self.text_field, self.title_field = text_field, title_field

    def index(self, iter: "Iterable[Mapping[str, Any]] | pd.DataFrame") -> Index:
        """Takes dictionaries or a data frame, and returns the open index."""
        records = iter.to_dict(orient="records") if isinstance(iter, pd.DataFrame) else iter
        index = Index.create(self.folder, self.encoder, language=self.language)
        try:
            add_and_warn(index, self._documents(records))
        except BaseException:
            index.close()
            raise
        return index

    def index_inputs(self) -> list[list[str]]:
        return [["docno", *(_several(self.text_field) or ["text"])]]

    def _documents(self, records: Iterable[Mapping[str, Any]]) -> Iterator[Document]:
        settings = Settings("docno", _several(self.text_field), self.title_field)
        source = Source(Path("the corpus"), "", "", 0, None, "", settings)
        for document in documents_of(source, records):
            if isinstance(document, InputError):
                raise document
            yield document

    def __repr__(self) -> str:
        return f"XLNetIndexer({os.fspath(self.folder)!r})"


class XLNetRetriever(pt.Transformer):
    """Finds each query's best `num_results` documents. `index` may be a folder.

    `metadata` names further columns: `title`, `text`, `passage` (the best one) or a metadata
    field. `options` are those of `Index.search`, such as `where`.
    """

    def __init__(
        self,
        index: IndexSource,
        *,
        num_results: int = 100,
        mode: str = "knrm",
        metadata: str | Sequence[str] = (),
        **options: Any,
    ) -> None:
        require_search_options(options, "num_results, metadata")
        if options.get("unit") == "passage":
            raise ConfigError(
                "a PyTerrier result has each docno once, so unit cannot be passage. "
                'For the best passage of each document, give metadata="passage"',
                param="unit",
            )
        self.index, self.num_results, self.mode = as_index(index), num_results, mode
        self.metadata, self.options = metadata, options

    def transform(self, inp: "pd.DataFrame") -> "pd.DataFrame":
        pt.validate.query_frame(inp, ["query"])
        asked = inp.loc[list(map(_has_words, inp["qid"], inp["query"]))]
        columns = [name for name in _several(self.metadata) if name != "docno"]
        options = {"mode": self.mode, "passages": int("passage" in columns), **self.options}
        found = self.index.search_many(map(str, asked["query"]), self.num_results, **options)
        rows = [row for row, hits in enumerate(found) for _ in hits]
        results = asked.iloc[rows].reset_index(drop=True)
        results["docno"] = pd.Series([hit.id for hits in found for hit in hits], dtype=str)
        for name in columns:
            results[name] = [self._value(hit, name) for hits in found for hit in hits]
        scores = (descending(*pair).values() for pair in zip(asked["qid"], found, strict=True))
        results["score"] = pd.Series([score for part in scores for score in part], dtype=float)
        return pt.model.add_ranks(results)

    def _value(self, hit: Hit, column: str) -> Any:
        if column == "text":
            document = self.index.get(hit.id, index=hit.index)
            return document.text if document else ""  # deleted since the search
        if column == "passage":
            return hit.passages[0].text if hit.passages else ""
        return hit.title if column == "title" else hit.metadata.get(column)

    def __repr__(self) -> str:
        return f"XLNetRetriever({self.mode})"


class XLNetReranker(pt.Transformer):
    """Puts all of each query's results into a new order, with the KNRM ranker.

    With an `index` it scores the stored documents, and those that the index lacks keep their
    order below. Without one it encodes the column `text_field`, and `title` if there is one.
    """

    def __init__(
        self,
        index: IndexSource | None = None,
        *,
        encoder: "Encoder | None" = None,
        text_field: str = "text",
    ) -> None:
        if index is not None and encoder is not None:
            raise ConfigError("an index has its own encoder; give index or encoder, not both")
        self.index = None if index is None else as_index(index)
        self.encoder, self.text_field = encoder, text_field

    def transform(self, inp: "pd.DataFrame") -> "pd.DataFrame":
        pt.validate.result_frame(inp, ["query", *([self.text_field] * (self.index is None))])
        results = inp.reset_index(drop=True)
        order, scores = [], []
        for qid, group in results.groupby("qid", sort=False, dropna=False):
            if "score" in group:
                group = group.sort_values("score", ascending=False, kind="stable")
            names, query = group["docno"].map(str), group["query"].iloc[0]
            ranked = [(name, 0.0) for name in names.unique()]
            if _has_words(qid, query):
                ranked = self._ranked(
                    str(query), group.assign(docno=names).drop_duplicates("docno")
                )
            new = names.map(descending(qid, ranked)).sort_values(ascending=False, kind="stable")
            order += list(new.index)
            scores += list(new)
        results = results.loc[order].reset_index(drop=True)
        results["score"] = pd.Series(scores, dtype=float)
        if self.index is not None:
            _warn_of_absent(results["docno"].map(str).unique(), self.index)
        return pt.model.add_ranks(results)

    def _ranked(self, query: str, rows: "pd.DataFrame") -> list[tuple[str, float]]:
        names = list(rows["docno"])
        if self.index is not None:
            return runs.rerank_candidates(self.index, query, names, rerank_depth=len(names))
        titles = _strings(rows["title"]) if "title" in rows else [""] * len(rows)
        documents = map(Document, names, _strings(rows[self.text_field]), titles)
        ranked = rerank(query, documents, encoder=self.encoder, passages=0)
        return [(names[text.position], text.score) for text in ranked]

    def __repr__(self) -> str:
        return "XLNetReranker()"


def _several(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _strings(column: "pd.Series") -> list[str]:
    """Turn a column into strings, since pandas reads a title such as 1984 as a number."""
    return ["" if gap else str(value) for value, gap in zip(column, column.isna(), strict=True)]


def _has_words(qid: object, query: object) -> bool:
    if empty := bool(pd.isna(query) or not str(query).strip()):
        logger.warning("query %r is empty, so it ranks nothing", qid)
    return not empty


def _warn_of_absent(names: Sequence[str], index: Index) -> None:
    if absent := [name for name in names if name not in index]:
        logger.warning(
            f"{len(absent):,} of the {len(names):,} candidates are not in the index (such as "
            f"{absent[0]!r}). They keep their order below the others."
        )
