"""Relevance judgments, in TREC's four or five columns, BEIR's three, or under a header."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.formats.records.cells import find_columns, split_line
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import decode_ids, listed, with_query_ids
from xlnet_retrieval.evaluation.tables import (
    DOCUMENT_NAMES,
    QUERY_NAMES,
    TableSource,
    as_number,
    checked_table,
    data_lines,
)

logger = logging.getLogger(__name__)

Qrels = dict[str, dict[str, int]]

_GRADE_NAMES = ("score", "relevance", "rel", "grade", "label", "judgment")
_HEADER = (QUERY_NAMES, DOCUMENT_NAMES, _GRADE_NAMES)
_FORMS = (
    "Write each line as QUERY 0 DOCUMENT GRADE, such as: 51 0 memo-7 2, "
    "or as QUERY<TAB>DOCUMENT<TAB>GRADE"
)


def read_qrels(path: StrPath, *, encoding: str | None = None) -> Qrels:
    """Read {query: {document: grade}} from a file or `irds:NAME`. TREC's ids are decoded.

    >>> from pathlib import Path
    >>> _ = Path("qrels.txt").write_text("51 0 memo-7 2")
    >>> read_qrels("qrels.txt")
    {'51': {'memo-7': 2}}
    """
    if (dataset := irds.dataset_name(path)) is not None:
        return irds.judgments(dataset)
    qrels: Qrels = {}
    trec = False
    for place, (query, document, field), width in _rows(path, encoding):
        trec = width >= 4
        grade = _as_grade(field)
        if grade is None:
            raise input_error(place, f"the grade {field!r} is not an integer. {_FORMS}")
        earlier = qrels.setdefault(query, {}).setdefault(document, grade)
        if earlier != grade:
            raise input_error(
                place,
                f"query {query!r} grades the document {document!r} both "
                f"{earlier} and {grade}. Keep one of the lines",
            )
    if not qrels:
        raise input_error(path, f"there are no judgments. {_FORMS}")
    return decode_ids(qrels) if trec else qrels


def load_qrels(qrels: TableSource, encoding: str | None = None) -> Qrels:
    if isinstance(qrels, str | os.PathLike):
        return read_qrels(qrels, encoding=encoding)
    table = checked_table(qrels, "qrels", _as_grade, "an integer")
    if not table:
        raise InputError("qrels: there are no judgments; give {query: {document: grade}}")
    return table


def judged_queries(
    queries: Mapping[str, str], qrels: TableSource, *, encoding: str | None = None
) -> dict[str, str]:
    """Keep the queries that are judged under either spelling of their id, in their order.

    A warning names the judged queries that are missing.

    >>> judged_queries({"1": "kite", "2": "tide"}, {"2": {"a": 1}})
    {'2': 'tide'}
    """
    judged = load_qrels(qrels, encoding)
    own = with_query_ids({name: name for name in queries}, judged)
    if kept := {name: queries[name] for spelled, name in own.items() if spelled in judged}:
        warn_of_missing("the set of queries", own, judged)
    return kept


def warn_of_missing(label: object, queries: Collection[str], judged: Collection[str]) -> None:
    """Name the judged queries that are not among `queries`, since each scores 0."""
    present = set(queries)
    if not (missing := [query for query in judged if query not in present]):
        return
    message = (
        f"{label} lacks {len(missing):,} of the {len(judged):,} judged queries, "
        f"which score 0: {listed(missing)}."
    )
    if unjudged := [query for query in queries if query not in judged]:
        message += (
            f" It also has {len(unjudged):,} that are not judged ({listed(unjudged, 3)}), "
            "so check that both number the queries in the same way."
        )
    logger.warning("%s", message)


def _rows(path: StrPath, encoding: str | None) -> Iterator[tuple[Place, list[str], int]]:
    """Yield each line's place, its query, document and grade, and the file's column count."""
    header: list[str] = []
    columns: list[int] = []
    width = 0
    for place, line in data_lines(path, *_HEADER, encoding=encoding):
        cells = _split(line, width)
        if not any(cells) or cells == header:
            continue
        if not width:  # the first line fixes the layout, so that a lost column is noticed
            if named := find_columns(cells, *_HEADER):
                header, columns, width = cells, named, len(cells)
                continue
            if len(cells) == 3 or _is_prel(cells):
                columns, width = [0, 1, 2], len(cells)
            else:
                columns, width = [0, 2, 3], 4
        # Under a header, a column of remarks may be empty or hold spaces.
        if header and "\t" in line and len(tabbed := split_line(line, "\t")) == width:
            cells = tabbed
        if len(cells) != width:
            raise input_error(place, f"expected {width} columns but found {len(cells)}. {_FORMS}")
        if not all(cells[column] for column in columns):
            raise input_error(place, f"a column is empty. {_FORMS}")
        yield place, [cells[column] for column in columns], width


def _is_prel(cells: list[str]) -> bool:
    """Whether a line is a sampled judgment: QUERY DOCUMENT GRADE METHOD PROBABILITY."""
    if len(cells) != 5 or cells[1] in ("0", "Q0"):
        return False
    probability = as_number(cells[4])
    graded = _as_grade(cells[2]) is not None and cells[3].isdigit()
    return graded and probability is not None and 0 <= probability <= 1


def _split(line: str, width: int) -> list[str]:
    words = line.split()
    if "\t" not in line:
        return words
    cells = split_line(line.strip(), "\t")
    # Between tabs an id may hold spaces, but TREC files also mix tabs and spaces freely.
    if width:
        mixed = len(cells) != width or (width == len(words) == 4 and "" in cells)
        return words if mixed else cells
    trec = len(words) == 4 and words[1] in ("0", "Q0")
    return words if trec or len(cells) < 3 or "" in cells else cells


def _as_grade(value: Any) -> int | None:
    number = as_number(value.removesuffix(",0") if isinstance(value, str) else value)
    return int(number) if number is not None and number.is_integer() else None
