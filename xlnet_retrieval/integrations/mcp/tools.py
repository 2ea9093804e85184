"""The three tools. A model reads their docstrings and the descriptions of their arguments."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from xlnet_retrieval.errors import MissingDocumentError
from xlnet_retrieval.index.filter_advice import filter_advice
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.integrations.mcp import results
from xlnet_retrieval.records import Document, Hit, Passage
from xlnet_retrieval.search import cross_encoder
from xlnet_retrieval.search.hits import correction_note, seems_unanswered, source_of, within_budget
from xlnet_retrieval.search.parts import DocumentPart, cut_short, part_of, section_spans, span_of

# No result may flood a model's context, whatever the documents hold.
_LONGEST_LABEL = 200
_MOST_METADATA = 2000  # characters of JSON
_MOST_LISTED = 50  # headings, fields or roots
_COMMON_VALUES = _MOST_COPIES = 5
_UNANSWERED = (
    "Nothing seems to answer this: even the best passage has a low confidence. Try other words, "
    "or tell the user that the documents may not say."
)

_WHERE = (
    "A filter on id, title and the fields that `info` lists, written as in SQL. Examples: "
    "type = 'pdf' and modified >= '2024-01-31'; path like 'minutes/%'; author in ('Ng', 'Li'). "
    "To search inside one document: id = 'manual.pdf'"
)
_PHRASE = "Keep only documents that hold these exact words, in this order."
_MODE = "knrm ranks best. bm25 matches words only, and dense meaning only. hybrid joins those two."
_SECTION = (
    "A heading, or a path such as: Setup > Linux. Reads that section with its subsections. "
    "If no single heading matches, the error lists those to choose from."
)
_CONTEXT = "With start and end: also read about this many characters before and after them."


class Tools:
    """Reads of an index. No argument ever names a file."""

    def __init__(self, index: Index, reranker: str | None = None) -> None:
        self._index, self._reranker = index, reranker
        if reranker is not None:
            cross_encoder.load(reranker)  # a wrong name is refused now, not at each search

    def search(
        self,
        query: Annotated[str, Field(description="A question or some words. It has no syntax.")],
        k: Annotated[int, Field(ge=1, le=100, description="The most passages to return.")] = 10,
        budget: Annotated[
            int, Field(ge=1, le=20_000, description="The most tokens of text in all.")
        ] = 2000,
        where: Annotated[str | None, Field(description=_WHERE)] = None,
        phrase: Annotated[str | None, Field(description=_PHRASE)] = None,
        mode: Annotated[
            Literal["knrm", "hybrid", "dense", "bm25"], Field(description=_MODE)
        ] = "knrm",
        min_confidence: Annotated[
            float | None, Field(ge=0, le=1, description="Leave out passages with a lower one.")
        ] = None,
        keep_duplicates: Annotated[
            bool, Field(description="Give a passage again for each of its `copies`.")
        ] = False,
    ) -> results.SearchResult:
        """Find the passages of the user's documents that best answer a query, by words and meaning.

        Ask one whole question at a time, with any names or codes that you know. Passages come best
        first, each with its document's id and source, and its section, page and line where it has
        them. `confidence` is the chance that one answers, and a note says when none seems to. To
        see more around one, give its id, start and end to `read`, with `context`.
        """
        index, count_tokens = self._index, self._index.shards.count_tokens
        where = where if where and where.strip() else None
        hits = index.search(
            query,
            k,
            where=where,
            phrase=phrase,
            mode=mode,
            unit="passage",
            min_confidence=min_confidence or None,
            keep_duplicates=keep_duplicates,
            reranker=self._reranker,
        )
        kept = within_budget(hits, budget, count_tokens)
        notes = index.shards.filter_warnings(where)
        notes += filter(None, [correction_note(hits)])
        if seems_unanswered(hits) or (min_confidence and not hits):
            notes.append(_UNANSWERED)
        if not hits:
            notes = notes or filter_advice(index.shards, where)
            filtered = "Loosen `where` or `phrase`" if where or phrase else "Try other words"
            notes.append(f"Nothing was found. {filtered}, or call `info` to see what is indexed.")
        elif left_out := len(hits) - len(kept):
            notes.append(
                f"{left_out} more did not fit in {budget} tokens. Raise `budget` for them."
            )
        pending = index.shards.pending()
        quotes = [
            _found_passage(hit, passage)
            for hit in kept
            for passage in hit.passages or [Passage(0, 0, "", hit.score)]  # a title alone
        ]
        tokens = sum(count_tokens(quote.text) for quote in quotes)
        return results.SearchResult(
            passages=quotes, tokens=tokens, pending=pending, notes=notes + _pending_note(pending)
        )

    def read(
        self,
        id: Annotated[str, Field(description="A document's id, exactly as `search` gave it.")],
        start: Annotated[int | None, Field(ge=0, description="The first character.")] = None,
        end: Annotated[int | None, Field(ge=0, description="The character to stop before.")] = None,
        context: Annotated[int, Field(ge=0, description=_CONTEXT)] = 0,
        lines: Annotated[str | None, Field(description="FIRST:LAST, such as 10:40.")] = None,
        section: Annotated[str | None, Field(description=_SECTION)] = None,
        max_characters: Annotated[
            int, Field(ge=100, le=60_000, description="The most text to return.")
        ] = 8000,
        index: Annotated[str | None, Field(description="The passage's `index`, if any.")] = None,
    ) -> results.ReadResult:
        """Read an indexed document: around a passage, a range, some lines or a section.

        Give one of: start and end (with `context` to see around a passage), lines, or section. With
        none, it reads from the beginning, and gives the metadata and an outline too. Where the text
        is cut short, call it again with the arguments in `next`. It cannot open other files.
        """
        try:
            name, document = self._index.shards.document(id, index)
        except MissingDocumentError:
            within = f" in {index!r}" if index else ""
            raise MissingDocumentError(
                f"no indexed document has the id {id[:_LONGEST_LABEL]!r}{within}. Give an `id` "
                f"that `search` returned{', with its `index`' if index else ''}, not a source or a "
                "title"
            ) from None
        text = document.text
        first, last = span_of(document, start=start, end=end, lines=lines, section=section)
        if context:
            last = first if start is not None and end is None else last
            # What comes before must leave room for the part that was asked for.
            before = min(context, max(max_characters - (last - first), 0) // 2)
            first = _word_start(text, first, before)
            last = cut_short(text, last, len(text), context)
        stop = cut_short(text, first, last, max_characters)
        excerpt = results.ReadResult(
            id=document.id,
            index=name,
            source=source_of(document.source, document.metadata),
            length=len(text),
            **_shown(document.title, part_of(document, first, stop)),
        )
        if stop < last:
            excerpt.next = {"id": document.id, "start": stop, "end": last}
            excerpt.next |= {} if name is None else {"index": name}
        if not (start or end or lines or section):
            excerpt.metadata, excerpt.outline = _metadata(document), _outline(document)
            excerpt.notes = [
                *_left_out(len(document.metadata) - len(excerpt.metadata), "metadata fields"),
                *_left_out(len(document.sections) - len(excerpt.outline), "headings"),
            ]
        return excerpt

    def info(self) -> results.InfoResult:
        """Say what is indexed: how many documents, from where, and the fields to filter them by.

        Each field comes with its commonest values, as filters that `search` takes as `where`.
        """
        facts = self._index.info()
        names = sorted(facts["fields"], key=lambda name: -facts["fields"][name]["count"])
        names = [name for name in names if len(name) <= _LONGEST_LABEL][:_MOST_LISTED]
        return results.InfoResult(
            **{
                key: facts[key] for key in ("documents", "passages", "pending", "language", "model")
            },
            roots=facts["roots"][:_MOST_LISTED],
            fields={name: self._field(name, facts["fields"][name]) for name in names},
            indexes={name: own["documents"] for name, own in facts.get("indexes", {}).items()},
            notes=[
                *_pending_note(facts["pending"]),
                *_left_out(len(facts["roots"]) - _MOST_LISTED, "roots"),
                *_left_out(len(facts["fields"]) - len(names), "fields"),
            ],
        )

    def _field(self, name: str, facts: dict[str, Any]) -> results.FieldInfo:
        values = self._index.field_values(name, _COMMON_VALUES)
        if facts["count"] > len(values) > 0 and values[0].count == 1:  # they are only examples
            values = values[:2]
        return results.FieldInfo(**facts, common={value.where: value.count for value in values})


def _found_passage(hit: Hit, passage: Passage) -> results.FoundPassage:
    return results.FoundPassage(
        **_shown(hit.title, replace(passage, text=passage.prompt_text)),
        id=hit.id,
        index=hit.index,
        source=hit.source,
        confidence=passage.confidence,
        copies=list(map(_label, passage.copies[:_MOST_COPIES])),
    )


def _shown(title: str, part: DocumentPart | Passage) -> dict[str, Any]:
    place = {name: getattr(part, name) for name in DocumentPart._fields}
    return place | {"title": _label(title), "section": list(map(_label, part.section))}


def _label(text: str) -> str:
    return text[:_LONGEST_LABEL]


def _word_start(text: str, at: int, reach: int) -> int:
    """Go back by up to `reach` characters, to the start of a line or else of a word."""
    if at <= reach:
        return 0
    gaps = (text.find(gap, at - reach, at - reach // 2) for gap in "\n ")
    return next((gap + 1 for gap in gaps if gap >= 0), at - reach)


def _metadata(document: Document) -> dict[str, Any]:
    kept, room = {}, _MOST_METADATA
    for name, value in document.metadata.items():
        if (size := len(json.dumps({name: value}, ensure_ascii=False))) <= room:
            kept[name], room = value, room - size
    return kept


def _outline(document: Document) -> list[results.OutlineEntry]:
    """List the highest headings, in reading order."""
    sections, spans = document.sections, section_spans(document)
    highest: Sequence[int] = sorted(range(len(sections)), key=lambda n: sections[n].level)
    return [
        results.OutlineEntry(
            heading=_label(sections[n].heading),
            level=sections[n].level,
            start=spans[n][0],
            end=spans[n][1],
        )
        for n in sorted(highest[:_MOST_LISTED])
    ]


def _left_out(count: int, what: str) -> list[str]:
    return [f"{count:,} more {what} are not shown."] if count > 0 else []


def _pending_note(pending: int) -> list[str]:
    note = f"Not yet encoded, so found by their words but not by meaning: {pending:,} documents."
    return [note] if pending else []
