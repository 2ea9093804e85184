"""Dealing queries into the folds of a cross-validation, at random or as a file says."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from xlnet_retrieval.corpus.decoding import read_lines
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.evaluation.ids import listed, with_query_ids
from xlnet_retrieval.text import composed
from xlnet_retrieval.train.ranker.fit import split_folds

_LEAST_QUERIES_A_FOLD = 2
_LINE = re.compile(r'\s*"?([^\t,;]+?)"?\s*[\s,;]\s*"?([^\s,;"]+)"?\s*')
_FORMS = "Write each line as QUERY FOLD, such as: 51 2, or give a JSON list of each fold's ids"


def random_folds(keys: Iterable[str], folds: int, seed: int) -> dict[str, int]:
    """Map each distinct key to the fold that holds it out, counted from 0."""
    distinct = sorted(set(keys))
    splits = split_folds(len(distinct), folds, seed)
    return {distinct[at]: fold for fold, (_, held_out) in enumerate(splits) for at in held_out}


def require_enough(names: Iterable[str], keys: Mapping[str, str], folds: int, what: str) -> None:
    """Refuse queries that are too few for the folds. Queries with the same key count as one."""
    queries = sorted({keys[name]: name for name in names}.values())
    if len(queries) < (least := _LEAST_QUERIES_A_FOLD * folds):
        such_as = f" ({listed(queries, 3)})" if queries else ""
        raise InputError(
            f"only {len(queries)} {what}{such_as}, and {folds} folds need at least {least}. "
            "Judge more queries, or use fewer folds."
        )


def read_folds(path: StrPath, queries: Iterable[str]) -> dict[str, str]:
    """Map each of `queries` to the name that the file gives its fold."""
    folds: dict[str, str] = {}
    for place, query, fold in _rows(path):
        if folds.setdefault(composed(query), fold) != fold:
            raise input_error(place, f"query {query!r} is in two folds. {_FORMS}")
    wanted = dict.fromkeys(queries)
    folds = with_query_ids(folds, wanted)
    if missing := [query for query in wanted if query not in folds]:
        raise input_error(path, f"these judged queries are in no fold: {listed(missing)}. {_FORMS}")
    if len({folds[query] for query in wanted}) < 2:
        raise input_error(path, "all the judged queries are in one fold. Give two or more")
    return {query: folds[query] for query in wanted}


def _rows(path: StrPath) -> Iterator[tuple[Place | StrPath, str, str]]:
    """Yield the place, the query and the fold of each entry."""
    lines = [(n, line) for n, line in read_lines(path) if not line.startswith("#")]
    if lines and lines[0][1].lstrip().startswith("["):
        try:
            folds = json.loads("".join(line for _, line in lines))
        except ValueError as error:
            raise input_error(path, f"this is not JSON ({error}). {_FORMS}") from None
        if not all(isinstance(fold, list) for fold in folds):
            raise input_error(path, f"a fold is not a list. {_FORMS}")
        yield from ((path, str(q), str(n)) for n, fold in enumerate(folds, 1) for q in fold)
        return
    for number, line in lines:
        if not (match := _LINE.fullmatch(line)):
            raise input_error(Place(path, number), f"expected two columns. {_FORMS}")
        yield Place(path, number), match[1], match[2]  # a header names no query, so it is ignored
