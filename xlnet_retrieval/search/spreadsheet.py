"""Hits as CSV that a spreadsheet opens safely."""

import csv
import io
import json
from collections.abc import Iterable

from xlnet_retrieval.records import Hit

_COLUMNS = ("rank", "id", "score", "title", "page", "passages")
# Spreadsheets in East Asia take the full-width signs too.
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def hits_to_csv(hits: Iterable[Hit]) -> str:
    """One row for each hit, with a column for each metadata field, and one for its index if named.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Write the result
    with `encoding="utf-8-sig", newline=""`, so that Excel knows its encoding.
    """
    hits = list(hits)
    fields = list(dict.fromkeys(name for hit in hits for name in hit.metadata))
    columns = (*_COLUMNS, "index") if any(hit.index for hit in hits) else _COLUMNS
    names = [f"metadata.{name}" if name in columns else name for name in fields]
    rows: list[list[object]] = [[*columns, *names]]
    for rank, hit in enumerate(hits, 1):
        page = hit.passages[0].page if hit.passages else None
        text = " … ".join(" ".join(passage.text.split()) for passage in hit.passages)
        rows.append([rank, hit.id, hit.score, hit.title, page, text, hit.index][: len(columns)])
        rows[-1] += [hit.metadata.get(name) for name in fields]
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return output.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool | list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "\ufffd")  # a spreadsheet would drop it, and bare what follows
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
