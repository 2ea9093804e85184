"""E-mail: a message is a document, with its attachments as sections. An mbox holds many."""

import codecs
import hashlib
import io
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.utils import parsedate_to_datetime
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, cast

from w3lib.encoding import to_unicode

from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.registry import READERS, SUFFIXES
from xlnet_retrieval.corpus.formats.web.html import labelled_encoding, page_markup, web_text
from xlnet_retrieval.corpus.formats.web.writer import write_html
from xlnet_retrieval.corpus.limits import UNPACKED_RATIO, UNPACKED_SIZE
from xlnet_retrieval.corpus.places import Place, Where, input_error
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document, Section
from xlnet_retrieval.text import composed

_ADDRESSES = {"sender": "from", "to": "to", "cc": "cc"}  # metadata fields, and their headers
_USUAL_HEADERS = ("from", "to", "subject", "date", "message-id", "received", "content-type")
# "From ada@example.org Mon Mar  4 09:30:00 2024" begins a message. Prose may begin with From too.
_ENVELOPE_DATE = re.compile(rb" [A-Z][a-z]{2} +[A-Z][a-z]{2} +\d\d? +\d\d?:\d\d")
_FIRST_HEADER = re.compile(
    rb"(?i)(?:return-path|received|delivered-to|from|to|date|subject|message-id|x-[\w-]+): "
)
_LINE_ENDS = (b"\n", b"\r")
_BODY_TYPES = ("text/plain", "text/html")
_TEXTLESS = re.compile(r"(?:image|audio|video)/.*|application/.*(?:-signature|pgp-keys|applefile)")
_RECORD_FORMATS = ("csv", "tsv", "json", "jsonl")  # attached, these are read as plain text
_LONGEST_ENCODED_HEADER = 20_000  # decoding takes the square of the length
_ENCODED_WORDS = re.compile(r"(?:=\?[^?\s]++\?[bq]\?[^?]*+\?=(?: (?==\?))?)++", re.IGNORECASE)
_MOST_NESTED = 20
_TOO_DEEP = "the message's parts are nested too deeply"
# A deleted message stays in its mbox until that is compacted. These bits of headers mark one.
_DELETED_BITS = {"x-mozilla-status": 0x8, "x-mozilla-status2": 0x200000, "x-evolution": 0x2}


class _Message(Message):
    def get_content_maintype(self) -> str:
        """Hide an encoded attached message from the parser, which would not decode it."""
        kind, transfer = super().get_content_maintype(), str(self["content-transfer-encoding"])
        is_encoded = transfer.strip().lower() in ("base64", "quoted-printable")
        return "application" if kind == "message" and is_encoded else kind


def read_eml(source: Source, data: bytes) -> Content:
    return _below_addresses(_message_content(_parsed(data, source.path), source, source.path)[0])


def read_mbox(source: Source, stream: BinaryIO) -> Iterator[Document | InputError]:
    # The file's time changes with each new message, and would mark all the others as changed.
    source = replace(source, modified=None)
    digests: dict[str, str] = {}  # by id
    for line, data in _messages(stream, source):
        place = Place(source.path, line)
        try:
            source.limits.check_document(len(data), place)
            if _is_deleted(message := _parsed(data, place)):
                continue
            content, name = _message_content(message, source, place)
        except InputError as error:
            yield error
            continue
        # The digest is not of the raw bytes, since mail programs rewrite headers.
        identity = ascii((content.title, content.metadata, content.text))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        name = name or digest
        if digests.get(name, digest) != digest:
            name = f"{name}-{digest}"
        if name not in digests:  # else it is a copy
            digests[name] = digest
            yield replace(source.document_of(_below_addresses(content)), id=f"{source.id}#{name}")


def _messages(stream: BinaryIO, source: Source) -> Iterator[tuple[int, bytes]]:
    """Yield each message and its first line's number. One past the limit is cut off just past it.

    The standard library's `mailbox` needs a path, so it cannot read gzip or standard input.
    """
    limit = source.limits.document_size
    lines = chain(_lines(stream), [b""])
    message, first, number, previous = bytearray(), 1, 1, b"\n"
    for line, following in pairwise(lines):
        if number == 1:
            line = line.removeprefix(codecs.BOM_UTF8)
        if previous.endswith(_LINE_ENDS) and _is_envelope(previous, line, following):
            if message.strip():
                yield first, bytes(message)
            message, first = bytearray(), number
        elif len(message) <= limit:
            is_escaped = line.startswith(b">") and line.lstrip(b">").startswith(b"From ")
            message += line[1:] if is_escaped else line
        number, previous = number + line.endswith(_LINE_ENDS), line
    if message.strip():
        yield first, bytes(message)


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    """Yield lines with their endings, whichever those are. A very long one comes in pieces."""
    text = io.TextIOWrapper(stream, "latin-1", newline="")  # Latin-1 keeps every byte
    try:
        while line := text.readline(1 << 20):
            yield line.encode("latin-1")
    finally:
        if not stream.closed:
            text.detach()  # the stream is the caller's to close


def _is_envelope(previous: bytes, line: bytes, following: bytes) -> bool:
    if not line.startswith(b"From "):
        return False
    return bool(
        _ENVELOPE_DATE.search(line, 4, 300)
        or (previous.isspace() and _FIRST_HEADER.match(following))
    )


def _parsed(data: bytes, place: Where) -> Message:
    try:
        # The older policy leaves headers unparsed, so a malformed one cannot lose the message.
        message = message_from_bytes(data.removeprefix(codecs.BOM_UTF8).lstrip(), _Message)
    except RecursionError:
        raise input_error(place, _TOO_DEEP) from None
    if not any(name in message for name in _USUAL_HEADERS):
        cause = "this is not an e-mail message: it has no headers. Save it again as .eml"
        raise input_error(place, cause)
    return message


def _is_deleted(message: Message) -> bool:
    for header, bit in _DELETED_BITS.items():
        flags = re.fullmatch(r"\s*(?:\w+-)?([0-9a-fA-F]{4,8})\b.*", str(message.get(header, "")))
        if flags and int(flags[1], 16) & bit:
            return True
    return bool(re.fullmatch(r"[AFT ]*D[AFT ]*", str(message.get("x-status", ""))))


def _message_content(message: Message, source: Source, place: Where) -> tuple[Content, str]:
    """Read one message, and return it with its Message-ID."""
    try:
        reader = _MessageReader(source, place, sum(1 for _ in message.walk()))
        content = reader.content(message)
    except RecursionError:
        raise input_error(place, _TOO_DEEP) from None
    return content, "".join(reader.header(message, "message-id").split()).strip("<>")


def _below_addresses(content: Content) -> Content:
    """Put the sender and the recipients above a message's text, as a mail program shows them."""
    fields = ((header, content.metadata.get(name)) for name, header in _ADDRESSES.items())
    lines = "\n".join(f"{header.title()}: {value}" for header, value in fields if value)
    whole = _joined([Content(lines), content])
    return replace(content, text=whole.text, sections=whole.sections)


def _decoded_words(words: re.Match[str]) -> str:
    """Decode a run of a header's encoded words, such as =?utf-8?q?caf=C3=A9?=."""
    try:
        pieces = decode_header(words[0])
    except HeaderParseError:
        return words[0]
    return "".join(
        _labelled_text(data, charset) if isinstance(data, bytes) else data
        for data, charset in pieces
    )


def _labelled_text(data: bytes, charset: str | None) -> str:
    data = data.replace(b"\x1b(B\x1b", b"\x1b")  # where two words in ISO-2022-JP were joined
    return to_unicode(data, labelled_encoding((charset or "").partition("*")[0]) or "utf-8")


def _utc(text: str) -> str:
    """Write a message's date in UTC, so that dates compare as text. A bad one is left out."""
    with suppress(ValueError, OverflowError, IndexError):
        moment = parsedate_to_datetime(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
        return moment.replace(tzinfo=None).isoformat() + "Z"
    return ""


class _MessageReader:
    def __init__(self, source: Source, place: Where, part_count: int) -> None:
        self._source, self._place, self._part_count = source, place, part_count
        self._size = 0

    def header(self, message: Message, name: str) -> str:
        values = (value for key, value in message.raw_items() if key.lower() == name)
        return self._decoded(next(values, ""), message)

    def content(self, message: Message, depth: int = 0) -> Content:
        """Read a message's body, then each attachment under its name."""
        if depth > _MOST_NESTED:
            raise RecursionError
        builder, attachments = TextBuilder(), []
        for part in _shown_parts(message):
            if not _is_body(part):
                attachments.append(part)
                continue
            try:
                self._write_body(builder, part)
            except InputError as error:
                self._warn("a part of the message", error)
        pieces = [builder.content()]
        for part in attachments:
            if attached := self._attachment(part, depth):
                pieces.append(attached)
        fields = {name: self.header(message, header) for name, header in _ADDRESSES.items()}
        fields["date"] = _utc(self.header(message, "date"))
        metadata = {name: value for name, value in fields.items() if value}
        return replace(_joined(pieces), title=self.header(message, "subject"), metadata=metadata)

    def _decoded(self, raw: str, message: Message) -> str:
        with suppress(UnicodeEncodeError, InputError):  # it is decoded already, or is no text
            if not raw.isascii():  # bytes that should have been encoded as words
                data, charset = raw.encode("ascii", "surrogateescape"), _charset(message)
                raw = web_text(data, self._place, charset, self._source.encoding)
        text = " ".join(raw.split())
        if "=?" in text and len(text) <= _LONGEST_ENCODED_HEADER:
            text = " ".join(_ENCODED_WORDS.sub(_decoded_words, text).split())
        return composed(text)

    def _text(self, part: Message) -> str:
        return web_text(_payload(part), self._place, _charset(part), self._source.encoding)

    def _write_body(self, builder: TextBuilder, part: Message) -> None:
        if part.get_content_type() == "text/html":
            markup = page_markup(_payload(part), self._place, _charset(part), self._source.encoding)
            write_html(builder, markup, self._place, self._source.hidden)
            return
        text = self._text(part)
        if str(part.get_param("format")).lower() == "flowed":
            space = "" if str(part.get_param("delsp")).lower() == "yes" else " "
            # A space ends each line that the sender's program wrapped. "-- " opens a signature.
            text = re.sub(r"(?<!\n--)(?<!\n) \n(?!\n)(?:>+ ?| )?", space, text)
        for paragraph in re.split(r"\n[ \t]*+\n", text):
            builder.paragraph(paragraph)

    def _attachment(self, part: Message, depth: int) -> Content | None:
        kind = part.get_content_type()
        name = self._file_name(part)
        try:
            if part.is_multipart():  # a forwarded message
                messages = cast(list[Message], part.get_payload())
                inner = [_below_addresses(self.content(each, depth + 1)) for each in messages]
                name = (inner[0].title if inner else "") or name or "Attached message"
                content = _joined(inner)
            elif (found := self._file_content(part, name, depth)) is None:
                return None
            else:
                content, self._size = found, self._size + len(found.text)
        except InputError as error:
            self._warn(f"the attachment {name or kind!r}", error)
            return None
        self._source.limits.check_document(self._size, self._place)
        heading = content.title or name or "Attachment"
        lowered = tuple(replace(section, level=section.level + 1) for section in content.sections)
        above = Content(heading, sections=(Section(0, 1, heading),))
        return _joined([above, replace(content, sections=lowered)])

    def _file_name(self, part: Message) -> str:
        name = part.get_param("filename", header="content-disposition") or part.get_param("name")
        if isinstance(name, tuple):  # its charset, language and bytes
            return composed(_labelled_text(name[2].encode("raw-unicode-escape"), name[0]).strip())
        return self._decoded(name or "", part)

    def _file_content(self, part: Message, name: str, depth: int) -> Content | None:
        """Read an attached file with its format's reader. A picture or a signature gives None."""
        kind, data = part.get_content_type(), _payload(part)
        format = SUFFIXES.get("." + name.lower().rpartition(".")[2]) or SUFFIXES.get(
            mimetypes.guess_extension(kind) or ""
        )
        if not data or (not format and _TEXTLESS.fullmatch(kind)):
            return None
        if format == "eml" or kind.startswith("message/"):
            return _below_addresses(self.content(message_from_bytes(data, _Message), depth + 1))
        if format in ("txt", *_RECORD_FORMATS) or (not format and kind.startswith("text/")):
            return Content(composed(self._text(part).strip()))
        if format in (None, "mbox"):
            raise InputError("files of its type are not read")
        attached = self._attached_source(name, str(format), len(data))
        contents = []
        try:
            for item in READERS[attached.format](attached, io.BytesIO(data)):
                if isinstance(item, InputError):
                    raise item
                contents.append(Content(item.text, sections=tuple(item.sections)))
        except (InputError, ImportError):  # a missing library is not the attachment's fault
            raise
        except Exception as error:  # an attachment that trips up its reader costs only itself
            raise InputError(f"the {format} reader failed with {error!r}") from error
        return _joined(contents)

    def _attached_source(self, name: str, format: str, size: int) -> Source:
        # The attachments share one allowance for unpacking, or many small bombs would pass.
        limits = self._source.limits
        share = max(UNPACKED_SIZE // self._part_count, UNPACKED_RATIO * size)
        limits = replace(limits, unpacked_size=limits.unpacked_size or share)
        settings = replace(self._source.settings, limits=limits)
        path = Path(f"{self._place} ({name})")
        return replace(self._source, path=path, size=size, format=format, settings=settings)

    def _warn(self, what: str, error: InputError) -> None:
        if error.path is None:
            log.warning(f"{self._place}: {what} was left out: {error}")
        else:
            log.warning(f"{what} was left out: {error}")


def _shown_parts(part: Message) -> Iterator[Message]:
    """Yield a message's parts in order. Of the alternative forms of one text, only one is given."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    groups = [list(_shown_parts(child)) for child in cast(list[Message], part.get_payload())]
    if part.get_content_subtype() == "alternative":
        # The last is the fullest, and the one that mail programs show.
        texts = [
            group for group in groups if any(_is_body(p) and _payload(p).strip() for p in group)
        ]
        groups = [*texts[-1:], *(group for group in groups if not any(map(_is_body, group)))]
    yield from chain.from_iterable(groups)


def _is_body(part: Message) -> bool:
    if part.is_multipart() or part.get_content_disposition() == "attachment":
        return False
    # A multipart that lacks its boundary was not split, and is read as it stands.
    return part.get_content_type() in _BODY_TYPES or part.get_content_maintype() == "multipart"


def _payload(part: Message) -> bytes:
    return cast(bytes, part.get_payload(decode=True) or b"")


def _charset(part: Message) -> str:
    return part.get_content_charset() or ""


def _joined(pieces: list[Content]) -> Content:
    texts: list[str] = []
    sections: list[Section] = []
    offset = 0
    for piece in (piece for piece in pieces if piece.text):
        sections += (replace(section, start=section.start + offset) for section in piece.sections)
        texts.append(piece.text)
        offset += len(piece.text) + 2
    return Content("\n\n".join(texts), sections=tuple(sections))
