"""EPUB: a book's chapters in reading order, as one document."""

import posixpath
import re
import zlib
from contextlib import suppress
from typing import Any, BinaryIO
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from xlnet_retrieval.corpus.compression import entry_name, random_access
from xlnet_retrieval.corpus.formats.builder import Content, TextBuilder
from xlnet_retrieval.corpus.formats.web.html import page_markup
from xlnet_retrieval.corpus.formats.web.writer import write_html
from xlnet_retrieval.corpus.limits import unpacked_cost
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.source import Source, log
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.text import composed

# KeyError is a missing part, and RuntimeError a password or an unknown method of packing.
_DAMAGE = (BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ElementTree.ParseError)
_HEADING = re.compile(r"<h[1-6][\s>]", re.IGNORECASE)
_FIELDS = {"creator": "author", "subject": "tags"} | {
    name: name for name in ("title", "date", "language", "publisher")
}


def read_epub(source: Source, stream: BinaryIO) -> Content:
    with random_access(stream) as file:
        try:
            with ZipFile(file) as archive:
                return _Book(archive, source).read()
        except InputError:
            raise
        except (*_DAMAGE, OSError, LookupError, ValueError):
            cause = "this is not an EPUB book, or is damaged. Download or export it again"
            raise input_error(source.path, cause) from None


class _Book:
    def __init__(self, archive: ZipFile, source: Source) -> None:
        self._archive, self._source, self._unpacked = archive, source, 0
        self._entries = {entry_name(entry): entry for entry in archive.infolist()}
        roots = self._xml("META-INF/container.xml").findall(".//{*}rootfile")
        self._path = roots[0].attrib["full-path"]
        self._package = self._xml(self._path)
        self._items = {item.get("id"): item for item in self._package.findall(".//{*}item")}

    def read(self) -> Content:
        builder, chapters, labels = TextBuilder(), self._chapters(), self._labels()
        if self._encrypted() & set(chapters):
            cause = "the book is locked by DRM. Get a copy without it"
            raise input_error(self._source.path, cause)
        lost = []
        for name in chapters:
            try:
                markup = page_markup(self._bytes(name), self._source.path)
            except _DAMAGE:
                lost.append(name)
                continue
            if name in labels and not _HEADING.search(markup):
                builder.heading(labels[name], 1)
            write_html(builder, markup, self._source.path, self._source.hidden, is_page=True)
        if len(lost) == len(chapters):
            raise BadZipFile("no chapter can be read")
        if lost:
            names = ", ".join(lost[:20])
            log.warning(f"{self._source.path}: missing or damaged chapters were left out: {names}")
        metadata = self._metadata()
        content = builder.content(metadata.pop("title", ""), metadata)
        if not content.text:
            cause = "the book has only pictures. Run OCR on it, and index the text"
            raise input_error(self._source.path, cause)
        return content

    def _chapters(self) -> list[str]:
        """List the files to read, each once, without the table of contents."""
        names = []
        for reference in self._package.findall(".//{*}itemref"):
            item = self._items.get(reference.get("idref"), Element("item"))
            is_picture = re.match("image/(?!svg)", item.get("media-type", ""))
            if not is_picture and "nav" not in item.get("properties", "").split():
                names.append(_resolved(self._path, item.get("href") or reference.get("idref", "")))
        return list(dict.fromkeys(names))

    def _labels(self) -> dict[str, str]:
        """Map each file to its title in the table of contents, for books with no headings."""
        labels: dict[str, str] = {}
        for item in self._items.values():
            is_ncx = item.get("media-type") == "application/x-dtbncx+xml"
            if not is_ncx and "nav" not in item.get("properties", "").split():
                continue
            path = _resolved(self._path, item.get("href", ""))
            with suppress(*_DAMAGE):
                for entry in self._xml(path).findall(".//{*}navPoint" if is_ncx else ".//{*}a"):
                    target = entry.find("{*}content") if is_ncx else entry
                    label = entry.find("{*}navLabel") if is_ncx else entry
                    if target is not None and label is not None:
                        link = target.get("src") or target.get("href", "")
                        labels.setdefault(_resolved(path, link), "".join(label.itertext()))
        return labels

    def _encrypted(self) -> set[str]:
        with suppress(*_DAMAGE):
            parts = self._xml("META-INF/encryption.xml").findall(".//{*}CipherReference")
            return {_resolved("", part.get("URI", "")) for part in parts}
        return set()

    def _metadata(self) -> dict[str, Any]:
        found = {}
        for element, name in _FIELDS.items():
            nodes = self._package.findall(f"{{*}}metadata//{{*}}{element}")
            values = [composed(" ".join(node.text.split())) for node in nodes if node.text]
            if values:
                is_list = name == "tags" or (name == "author" and len(values) > 1)
                found[name] = values if is_list else values[0]
        return found

    def _xml(self, name: str) -> Element:
        data = self._bytes(name)
        if b"<!ENTITY" in data.replace(b"\0", b""):  # entities can unpack without limit
            raise BadZipFile("it declares entities")
        return ElementTree.fromstring(data.lstrip())

    def _bytes(self, name: str) -> bytes:
        part, source = self._entries[composed(name)], self._source
        if part.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile("EPUB allows no other method of packing")
        source.limits.check_unpacked(self._unpacked + part.file_size, source.size, source.path)
        source.limits.check_document(part.file_size, source.path)
        with self._archive.open(part) as file:
            data = file.read(part.file_size + 1)  # so that a false size unpacks no further
        self._unpacked += unpacked_cost(data)
        source.limits.check_unpacked(self._unpacked, source.size, source.path)
        return data


def _resolved(path: str, link: str) -> str:
    """Resolve a link in the file `path` to a name in the archive."""
    target = posixpath.join(posixpath.dirname(path), unquote(link.partition("#")[0]))
    return posixpath.normpath(target).lstrip("/")
