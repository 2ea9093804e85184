"""TREC runs: QUERY Q0 DOCUMENT RANK SCORE TAG."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from xlnet_retrieval.corpus.formats.records.cells import find_columns, split_line
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.evaluation.ids import Value, decode_ids, encode_id, encode_query_id
from xlnet_retrieval.evaluation.output import write_text
from xlnet_retrieval.evaluation.tables import (
    DOCUMENT_NAMES,
    QUERY_NAMES,
    TableSource,
    as_number,
    checked_table,
    data_lines,
)
from xlnet_retrieval.records import Hit

Run = dict[str, dict[str, float]]
Ranked = Iterable[tuple[str, float] | Hit] | Mapping[str, float]

_FORM = (
    "Write each line as QUERY Q0 DOCUMENT RANK SCORE TAG, such as: 51 Q0 memo-7 1 12.5 bm25, "
    "with %20 for a space in an id"
)
_HEADER = (QUERY_NAMES, DOCUMENT_NAMES, ("score",))
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_RUN_LINE = re.compile(rb'\S+\s+Q?0\s+\S+\s+\d+\s+\S+\s+\S|\{"query-id": .*"score": ')
_LONGEST_LINE = 100_000
_LARGEST_SCORE = 1e38  # float32 ends a little above


def read_run(path: StrPath, *, encoding: str | None = None) -> Run:
    """Read {query: {document: score}}, with the ids percent-decoded. A run may be empty.

    >>> _ = Path("bm25.run").write_text("51 Q0 my%20notes 1 12.5 bm25")
    >>> read_run("bm25.run")
    {'51': {'my notes': 12.5}}
    """
    run: Run = {}
    ambiguous, decimal_commas = None, False
    for place, (query, document, field) in _rows(path, encoding):
        score = as_number(field.replace(",", "."))
        if score is None:
            raise input_error(place, f"the score {field!r} is not a number. {_FORM}")
        if "," in field and _THOUSANDS.fullmatch(field):
            ambiguous = ambiguous or (place, field)
        elif "," in field:
            decimal_commas = True
        scores = run.setdefault(query, {})
        if document in scores:
            raise input_error(
                place,
                f"query {query!r} lists the document {document!r} twice. Keep one of the lines",
            )
        scores[document] = score
    if ambiguous and not decimal_commas:
        place, field = ambiguous
        cause = f"the comma in the score {field!r} may mark decimals or thousands"
        raise input_error(place, f"{cause}. Use a decimal point")
    return decode_ids(run)


def _rows(path: StrPath, encoding: str | None) -> Iterator[tuple[Place, list[str]]]:
    """Yield each line's place, and its query, document and score."""
    header: list[str] = []
    columns: list[int] = []
    for position, (place, line) in enumerate(data_lines(path, *_HEADER, encoding=encoding)):
        if not position and line.lstrip().startswith('{"'):
            cause = "this is JSON, not a TREC run. To score a passage run, give its gold spans"
            raise input_error(place, f"{cause} (--spans)")
        cells = split_line(line, "\t") if "\t" in line else line.split()
        if not position and (named := find_columns(cells, *_HEADER)):
            header, columns = cells, named
        if cells == header:
            continue
        if header and len(cells) == len(header):
            if not all(cells[column] for column in columns):
                raise input_error(place, f"a column is empty. {_FORM}")
            yield place, [cells[column] for column in columns]
            continue
        cells = _split(line)
        # Words after the tag are allowed, but a number in its place means a shifted line.
        shifted = len(cells) > 6 and as_number(cells[5]) is not None
        if len(cells) < 5 or shifted or (header and columns != [0, 2, 4]):
            expected = len(header) or 6
            raise input_error(place, f"expected {expected} columns but found {len(cells)}. {_FORM}")
        query, _, document, rank, score = cells[:5]
        if as_number(rank) is not None:
            yield place, [query, document, score]
        elif find_columns(cells, ["rank"], ["score"]) != [3, 4]:
            raise input_error(place, f"the rank {rank!r} is not a number. {_FORM}")


def load_run(run: TableSource, encoding: str | None = None) -> Run:
    if isinstance(run, str | os.PathLike):
        return read_run(run, encoding=encoding)
    return checked_table(run, "run", as_number, "a number")


def ranking(scores: Mapping[str, float]) -> list[str]:
    """Sort ids best first. Ties go to the greater id as a file spells it, as in trec_eval."""
    return sorted(scores, key=lambda name: (scores[name], encode_id(name)), reverse=True)


def in_given_order(ranked: Mapping[str, Iterable[str]]) -> Run:
    """Make a run from each query's ids, which come best first."""
    return {
        query: {name: -float(rank) for rank, name in enumerate(names, 1)}
        for query, names in ranked.items()
    }


def write_run(
    path: StrPath,
    results: Mapping[str, Ranked] | Iterable[tuple[str, Ranked]],
    *,
    tag: str = "xlnet-retrieval",
) -> None:
    """Write each query's hits or (id, score) pairs, which come best first.

    A score that is not clearly below the one before it is lowered, so that every tool evaluates
    the order given. If this fails, an existing file stays as it was.

    >>> write_run("mine.run", {"51": [("memo-7", 12.5)]}, tag="mine")
    >>> Path("mine.run").read_text().strip()
    '51 Q0 memo-7 1 12.5 mine'
    """
    if tag.split() != [tag]:
        raise ConfigError(f"tag is {tag!r}; use one word")
    write_text(Path(path), _blocks(by_query(results), tag))


def by_query(
    results: Mapping[str, Value] | Iterable[tuple[str, Value]],
) -> Iterator[tuple[str, Value]]:
    """Yield each query's id as text, with its results. Refuse an empty or repeated id."""
    seen = set()
    for name, found in results.items() if isinstance(results, Mapping) else results:
        if not (query := str(name)) or query in seen:
            raise InputError(f"the query id {name!r} is empty or repeated; give each its own")
        seen.add(query)
        yield query, found


def holds_other_data(path: Path) -> bool:
    """Whether `path` is a file that begins with something other than a line of a run."""
    if str(path) == "-" or path.parts[1:2] == ("dev",) or not path.is_file():
        return False
    with path.open("rb") as file:
        line = file.readline(_LONGEST_LINE)
    return bool(line) and not _RUN_LINE.match(line)


def _split(line: str) -> list[str]:
    cells = split_line(line.strip(), "\t") if line.count("\t") >= 5 else []
    return cells if len(cells) == 6 and all(cells) else line.split()


def _blocks(results: Iterable[tuple[str, Ranked]], tag: str) -> Iterator[str]:
    for query_id, ranked in results:
        query = encode_query_id(query_id)
        yield "".join(
            f"{query} Q0 {encode_id(document)} {rank} {score!r} {tag}\n"
            for rank, (document, score) in enumerate(descending(query_id, ranked).items(), 1)
        )


def descending(query: str, ranked: Ranked) -> dict[str, float]:
    """Make scores fall at every step, even in float32, so that no tool has a tie to break."""
    if isinstance(ranked, Mapping):
        ranked = [(name, ranked[name]) for name in ranking(ranked)]
    scores: dict[str, float] = {}
    ceiling = _LARGEST_SCORE
    for item in ranked:
        name, value = (item.id, item.score) if isinstance(item, Hit) else item
        name, score = str(name), as_number(value)
        if not name or name in scores:
            raise InputError(
                f"query {query!r}: the document id {name!r} is empty or repeated; list each once"
            )
        if score is None or abs(score) > _LARGEST_SCORE:
            raise InputError(
                f"query {query!r}, document {name!r} has the score {value!r}; "
                "use a finite number that fits float32"
            )
        scores[name] = score = min(score, ceiling)
        # One part in a million is eight steps of float32 or more.
        ceiling = float(f"{score - max(abs(score) * 1e-6, 1e-12):.9g}")
    return scores
