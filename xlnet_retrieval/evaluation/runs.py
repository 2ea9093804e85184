"""TREC runs: QUERY Q0 DOCUMENT RANK SCORE TAG."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from xlnet_retrieval.corpus.cells import find_columns, split_tabs
from xlnet_retrieval.corpus.decoding import StrPath
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.evaluation.ids import decode_ids, encode_id, encode_query_id
from xlnet_retrieval.evaluation.output import write_text
from xlnet_retrieval.evaluation.tables import TableSource, as_number, checked_table, data_lines
from xlnet_retrieval.records import Hit

Run = dict[str, dict[str, float]]
Ranked = Iterable[tuple[str, float] | Hit] | Mapping[str, float]

_FORM = (
    "Write each line as QUERY Q0 DOCUMENT RANK SCORE TAG, such as: 51 Q0 memo-7 1 12.5 bm25, "
    "with %20 for a space in an id"
)
_LARGEST_SCORE = 1e38  # float32 ends a little above


def read_run(path: StrPath) -> Run:
    """Read {query: {document: score}}, with the ids percent-decoded. A run may be empty."""
    run: Run = {}
    for number, line in data_lines(path):
        cells = _split(line)
        # Words after the tag are allowed, but a number in its place means a shifted line.
        if len(cells) < 5 or (len(cells) > 6 and as_number(cells[5]) is not None):
            raise InputError(f"{path}:{number}: expected 6 columns but found {len(cells)}. {_FORM}")
        query, _, document, rank, field = cells[:5]
        score = as_number(field)
        if score is None and find_columns(cells, ["rank"], ["score"]) == [3, 4]:
            continue
        if score is None or as_number(rank) is None:
            raise InputError(
                f"{path}:{number}: the rank {rank!r} and the score {field!r} are not both "
                f"numbers. {_FORM}"
            )
        scores = run.setdefault(query, {})
        if document in scores:
            raise InputError(
                f"{path}:{number}: query {query!r} lists the document {document!r} twice. "
                "Keep one of the lines"
            )
        scores[document] = score
    return decode_ids(run)


def load_run(run: TableSource) -> Run:
    if isinstance(run, str | os.PathLike):
        return read_run(run)
    return checked_table(run, "run", as_number, "a number")


def ranking(scores: Mapping[str, float]) -> list[str]:
    """Best first. Ties go to the greater id as a file spells it, which is trec_eval's order."""
    return sorted(scores, key=lambda name: (scores[name], encode_id(name)), reverse=True)


def write_run(
    path: StrPath,
    results: Mapping[str, Ranked] | Iterable[tuple[str, Ranked]],
    *,
    tag: str = "xlnet-retrieval",
) -> None:
    """Write each query's hits or (id, score) pairs, which come best first.

    A score that is not clearly below the one before it is lowered, so that every tool evaluates
    the order given. If this fails, an existing file stays as it was.
    """
    if tag.split() != [tag]:
        raise ConfigError(f"tag is {tag!r}; use one word")
    pairs = results.items() if isinstance(results, Mapping) else results
    write_text(Path(path), _blocks(pairs, tag))


def _split(line: str) -> list[str]:
    cells = split_tabs(line.strip()) if line.count("\t") >= 5 else []
    return cells if len(cells) == 6 and all(cells) else line.split()


def _blocks(results: Iterable[tuple[str, Ranked]], tag: str) -> Iterator[str]:
    seen = set()
    for query_id, ranked in results:
        query = encode_query_id(str(query_id))
        if not query or query in seen:
            raise InputError(f"the query id {query_id!r} is empty or repeated; give each its own")
        seen.add(query)
        yield "".join(
            f"{query} Q0 {encode_id(document)} {rank} {score!r} {tag}\n"
            for rank, (document, score) in enumerate(_descending(query_id, ranked).items(), 1)
        )


def _descending(query: str, ranked: Ranked) -> dict[str, float]:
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
