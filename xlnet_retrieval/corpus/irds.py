"""`irds:NAME` in place of a path: the documents, queries or judgments of an ir_datasets name."""

import difflib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlnet_retrieval.corpus.formats.hidden import HiddenText
from xlnet_retrieval.corpus.formats.records.fields import Record, Role, Roles
from xlnet_retrieval.corpus.formats.web.html import charset_in, page_content
from xlnet_retrieval.corpus.objects import documents_of, fields_of
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.corpus.streams import StrPath
from xlnet_retrieval.errors import InputError, RetrievalError, require_extra
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed

PREFIX, FORMAT = "irds:", "irds"
DOCUMENT_BYTES = 1000  # what a document counts for in progress, since only their number is known
_PARTS = {"docs": "documents", "queries": "queries", "qrels": "judgments"}


def dataset_name(path: StrPath) -> str | None:
    """Return the NAME of `irds:NAME`, or None for a path or an existing file of that name."""
    text = os.fspath(path).replace(os.sep, "/")
    named = text.startswith(PREFIX) and not os.path.lexists(path)
    return text.removeprefix(PREFIX).rstrip("/") if named else None


def source_of(name: str, settings: Settings) -> Source:
    """Describe a data set as a source. Its splits share their documents, so they are one."""
    dataset = _load(name, "docs")
    import ir_datasets

    with _errors_named(name):
        owner, count = ir_datasets.docs_parent_id(name), dataset.docs_count() or 0
    settings = replace(settings, id_field=settings.id_field or "doc_id")
    size = count * DOCUMENT_BYTES
    return Source(Path(PREFIX + name), PREFIX + owner, name, size, None, FORMAT, settings)


def read_documents(source: Source) -> Iterator[Document | InputError]:
    source = replace(source, hidden=HiddenText(source.settings.hidden_text))
    chosen, title = source.settings.text_fields, Roles.of_documents(source.settings).title
    try:
        with _errors_named(source.id):
            items = _load(source.id, "docs").docs_iter()
            fields = (i._asdict() if chosen else _with_text(i, title, source) for i in items)
            yield from documents_of(source, fields)
        source.hidden.report(source.path)
    except InputError as error:
        yield error


def query_records(name: str, *, default_text: bool) -> Iterator[Record]:
    dataset = _load(name, "queries")
    with _errors_named(name):
        for number, query in enumerate(dataset.queries_iter(), 1):
            fields = fields_of(query)
            fields.pop("id", None)  # or it would be taken for the id in place of query_id
            if default_text and hasattr(query, "default_text"):
                fields["text"] = query.default_text()
            yield Record(fields, Place.of_record(PREFIX + name, number))


def judgments(name: str) -> dict[str, dict[str, int]]:
    """Read a data set's judgments. A document judged several times gets its highest grade."""
    dataset = _load(name, "qrels")
    table: dict[str, dict[str, int]] = {}
    with _errors_named(name):
        for qrel in dataset.qrels_iter():
            grades = table.setdefault(composed(str(qrel.query_id)), {})
            document, grade = composed(str(qrel.doc_id)), int(qrel.relevance)
            grades[document] = max(grade, grades.get(document, grade))
    if not table:
        raise input_error(PREFIX + name, "there are no judgments. Choose another data set")
    return table


def _with_text(item: Any, title: Role, source: Source) -> dict[str, Any]:
    """Add the data set's default text to an item's fields, less any title in front of it."""
    fields: dict[str, Any] = item._asdict()
    if isinstance(fields.get("body"), bytes) and "html" in str(fields.get("body_content_type")):
        headers = fields.get("http_headers") or b""
        charset = charset_in(headers if isinstance(headers, bytes) else headers.encode())
        with suppress(InputError):  # as our WARC reader has it, without scripts and menus
            page = page_content(fields["body"], item.doc_id, charset, source)
            fields["title"], fields["text"] = page.title, page.text
            return fields
    if hasattr(item, "default_text"):
        text, heading = item.default_text(), Record(fields, Place(PREFIX, 1)).take(title, set())
        if heading and text not in fields.values():
            text = composed(text).removeprefix(heading).lstrip()
        fields["text"] = text
    return fields


def _load(name: str, part: str) -> Any:
    require_extra("ir-datasets", f"{PREFIX}{name}", "ir_datasets")
    with _errors_named(name):
        import ir_datasets

        try:
            dataset = ir_datasets.load(name)
        except KeyError:
            close = difflib.get_close_matches(name, list(ir_datasets.registry))
            remedy = f"Did you mean {_listed(close)}?" if close else "List them: ir_datasets list"
            raise input_error(PREFIX + name, f"there is no such data set. {remedy}") from None
        if not dataset.has(part):
            below = [other for other in ir_datasets.registry if other.startswith(f"{name}/")]
            having = [other for other in below if ir_datasets.load(other).has(part)]
            remedy = (
                f"Name a part that has, such as {_listed(having)}" if having else "Name another"
            )
            raise input_error(PREFIX + name, f"this data set has no {_PARTS[part]}. {remedy}")
    return dataset


def _listed(names: list[str]) -> str:
    return " or ".join(PREFIX + name for name in names[:3])


@contextmanager
def _errors_named(name: str) -> Iterator[None]:
    """Turn any error of ir_datasets into an InputError. It raises errors of every type."""
    try:
        yield
    except (RetrievalError, ImportError, MemoryError):  # no fault of the data set
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise input_error(
            PREFIX + name,
            f"ir_datasets could not read it ({cause}). Check the network, or for "
            "a licensed collection that its files are in place under IR_DATASETS_HOME",
        ) from error
