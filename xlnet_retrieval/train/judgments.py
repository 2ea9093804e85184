"""Matching judgments to the queries and documents that are at hand."""

import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from xlnet_retrieval.corpus import read_queries
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import with_document_ids, with_query_ids
from xlnet_retrieval.evaluation.qrels import Qrels, load_qrels
from xlnet_retrieval.evaluation.tables import TableSource
from xlnet_retrieval.text import composed

logger = logging.getLogger(__name__)

QuerySource = StrPath | Mapping[str, str]
_EXAMPLES = 3


@dataclass(frozen=True)
class Judged:
    """The queries that have text and a relevant document at hand, with their judgments."""

    queries: dict[str, str]
    qrels: Qrels


def examples_of(names: Collection[str]) -> str:
    """Quote the first few names, for a message."""
    return ", ".join(map(repr, sorted(names)[:_EXAMPLES]))


def match_judgments(
    queries: QuerySource,
    qrels: TableSource,
    documents: Collection[str],
    encoding: str | None = None,
) -> Judged:
    """Keep the judged queries that can be trained on, and warn of ids that match nothing."""
    if not isinstance(queries, Mapping | str | os.PathLike):
        raise InputError(f"the queries are a {type(queries).__name__}; give a path or {{id: text}}")
    texts = (
        dict(queries) if isinstance(queries, Mapping) else read_queries(queries, encoding=encoding)
    )
    if wrong := [name for name, text in texts.items() if not isinstance(text, str)]:
        raise InputError(f"the query {wrong[0]!r} is not text; give {{id: text}}")
    # Composed, as the ids of judgments and the text of searches are.
    texts = {composed(str(name)): composed(text) for name, text in texts.items() if text.strip()}
    judged = with_document_ids(with_query_ids(load_qrels(qrels, encoding), texts), documents)
    relevant = {
        query: {name for name, grade in row.items() if grade > 0} for query, row in judged.items()
    }
    wanted = {name for query in judged.keys() & texts.keys() for name in relevant[query]}

    errors = []
    if unknown := judged.keys() - texts.keys():
        errors.append(
            f"{len(unknown):,} of {len(judged):,} judged queries are not among the queries "
            f"(such as {examples_of(unknown)})"
        )
    if unknown := {name for name in wanted if name not in documents}:
        errors.append(
            f"{len(unknown):,} of {len(wanted):,} relevant documents are not among the documents "
            f"(such as {examples_of(unknown)})"
        )
    usable = [query for query in texts if relevant.get(query, set()) - unknown]
    place = qrels if isinstance(qrels, str | os.PathLike) else "qrels"
    if not usable:
        cause = "; ".join(errors) or "no grade is above 0"
        raise InputError(f"{place}: nothing to train on: {cause}. The ids must match.")
    if errors:
        logger.warning("%s: %s. That leaves %s queries.", place, "; ".join(errors), len(usable))
    return Judged({name: texts[name] for name in usable}, {name: judged[name] for name in usable})
