"""TREC SGML: <DOC> records, of newswire or of web pages."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from xlnet_retrieval.corpus.compression import chunks, peek_bytes
from xlnet_retrieval.corpus.decoding import decoded, detect_encoding, text_chunks
from xlnet_retrieval.corpus.formats.records.fields import Record, Role, Roles, documents
from xlnet_retrieval.corpus.formats.records.scanner import Scanner
from xlnet_retrieval.corpus.formats.records.tags import Piece, attribute, pieces
from xlnet_retrieval.corpus.formats.web.html import charset_in, page_content
from xlnet_retrieval.corpus.places import Place, input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document
from xlnet_retrieval.text import composed

_START = re.compile(rb"<doc(?:\s[^<>]{0,999})?>", re.IGNORECASE)
# The next record ends one whose closing tag was lost.
_END = re.compile(rb"</doc\s{0,9}>|\n<doc(?:\s[^<>]{0,999})?>", re.IGNORECASE)
_HTTP_HEADER = re.compile(
    rb"(?>(.{0,4096}?)<dochdr>)(.{0,65536}?)</dochdr>", re.IGNORECASE | re.DOTALL
)

_IDS = ("docno", "docid")
_TITLES = frozenset({"title", "headline", "head", "hl", "ti", "ttl", "doctitle"})
_TEXTS = frozenset({"text", "lp", "leadpara", "abstract", "summary", "graphic"})
_BLOCKS = frozenset({"p", "/p", "br", "tablerow", "tablecell", "li"})
_BLANK_LINES = re.compile(r"\n\s*\n")


def read_sgml(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    encoding = detect_encoding(peek_bytes(stream, 4096), source.encoding, is_whole=False) or ""
    if encoding.startswith(("utf-16", "utf-32")):
        text = filter(None, text_chunks(stream, source.path, encoding))
        scanner = Scanner(chunk.encode(errors="surrogateescape") for chunk in text)
        source = replace(source, settings=replace(source.settings, encoding="utf-8"))
    else:  # decoded record by record, since each web page has an encoding of its own
        scanner = Scanner(chunks(stream))
    return documents(source, _records(source, scanner))


def _records(source: Source, scanner: Scanner) -> Iterator[Record | InputError]:
    while length := scanner.skip_to(_START):
        place = Place(source.path, scanner.line)
        end = scanner.find(_END, source.limits.document_size, length)
        if end is None:
            yield source.limits.too_large(place)
        elif end[0] == end[1]:
            yield input_error(place, "the file ends before </DOC>. Copy it again")
        else:
            try:
                yield Record(_fields(scanner.peek(0, end[0]), place, source), place)
            except InputError as error:
                yield error
        scanner.drop(end[0] if end else length)


def _fields(data: bytes, place: Place, source: Source) -> dict[str, str]:
    http = _HTTP_HEADER.match(data)
    markup = decoded(http[1] if http else data, place, source.encoding)
    roles = Roles.of_documents(source.settings)
    chosen = [role for role in (roles.id, roles.title, *roles.texts) if role.chosen]
    fields = _elements(markup, chosen)
    if http:
        page = page_content(data[http.end() :], place, charset_in(http[2]), source)
        fields["title"], fields["text"] = page.title, page.text
        if url := re.match(rb"\s*(\w+://\S+)", http[2]):
            fields["url"] = url[1].decode(errors="replace")
    name = next((fields.pop(key) for key in _IDS if fields.get(key)), "")
    if not name and not roles.id.chosen:
        raise input_error(place, "the record has no id. Give it one as <DOCNO>ID</DOCNO>")
    return {"_id": name, **fields} if name else fields


def _elements(markup: str, chosen: list[Role]) -> dict[str, str]:
    """Map a record's elements to fields: title, text, and the others by their tags."""
    opening, *inner = list(pieces(markup))[1:] or [Piece("doc", "", markup, 0)]
    found: dict[str, list[str]] = {
        "docid": [attribute(opening.attributes, "id")],
        "title": [attribute(opening.attributes, "title")],
    }
    everything = [opening.text]
    stack: list[tuple[str, str]] = []  # each open tag, and the field that its text goes to
    for tag, _, text, _ in inner:
        if tag.startswith("/"):
            # Inline tags are often left open, but not so many that all need looking through.
            depths = range(len(stack) - 1, max(-1, len(stack) - 1000), -1)
            del stack[next((n for n in depths if stack[n][0] == tag[1:]), len(stack)) :]
        else:
            stack.append((tag, _field(tag, stack[-1][1] if stack else "", chosen)))
        name = stack[-1][1] if stack else ""
        opens = len(stack) == 1 or (len(stack) > 1 and stack[-2][1] != name)
        gap = "\n\n" if tag in _BLOCKS or (opens and not tag.startswith("/")) else " "
        found.setdefault(name, []).append(gap + text)
        if name not in (*_IDS, "title"):
            everything.append(gap + text)

    fields = {name: " ".join("".join(texts).split()) for name, texts in found.items() if name}
    fields = {name: value for name, value in fields.items() if value}
    lines = "".join(found.get("text", everything)).splitlines()
    text = _BLANK_LINES.sub("\n\n", "\n".join(" ".join(line.split()) for line in lines)).strip()
    if "text" not in found and not chosen:  # all of it is the text, so none of it is metadata
        fields = {name: fields[name] for name in (*_IDS, "title") if name in fields}
    return fields | {"text": composed(text)}


def _field(tag: str, outer: str, chosen: list[Role]) -> str:
    if any(role.keys([tag]) for role in chosen):
        return tag
    if outer in ("text", "title") or (outer and any(role.keys([outer]) for role in chosen)):
        return outer
    if tag in _TITLES:
        return "title"
    return "text" if tag in _TEXTS else outer if outer and tag in _BLOCKS else tag
