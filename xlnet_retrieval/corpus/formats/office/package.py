"""The zip archive of an office file, and its XML parts, read within the limits."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, cast
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from xlnet_retrieval.corpus.compression import chunks, entry_name, peek_bytes, random_access
from xlnet_retrieval.corpus.limits import Growth, unpacked_cost
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError

_OLE_MARK = b"\xd0\xcf\x11\xe0"  # the container of encrypted files, and of Office 97's
_XML_SUFFIXES = (".xml", ".rels")
# The Strict variant of the formats differs in its namespaces, which the libraries do not know.
_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    expat.ExpatError,
    EOFError,
    LookupError,  # a part is missing
    OSError,
    RuntimeError,  # an unknown method of packing, or endless nesting
    SyntaxError,  # the XML errors of ElementTree and lxml
    ValueError,
)


class Link(NamedTuple):
    """A relationship from one part to another."""

    id: str
    kind: str
    part: str


@contextmanager
def open_package(
    source: Source, stream: BinaryIO, noun: str, also_damage: tuple[type[Exception], ...] = ()
) -> Iterator["Package"]:
    """Open the archive, and turn any damage that reading it meets into one message."""
    suffix = f".{source.format}"
    if peek_bytes(stream, 4) == _OLE_MARK:
        raise input_error(
            source.path,
            f"it needs a password, or is in Office's old format. Save a {suffix} copy "
            "without a password",
        )
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *also_damage)
    with random_access(stream) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield Package(file, archive, source)
        except InputError:
            raise
        except damage:
            cause = f"this is not {noun}, or is damaged. Save it again as {suffix}"
            raise input_error(source.path, cause) from None


class Package:
    """Gives parts by name. The names of elements and attributes come without their namespace."""

    def __init__(self, file: BinaryIO, archive: zipfile.ZipFile, source: Source) -> None:
        self._file, self._archive, self.source = file, archive, source
        self._entries = {entry_name(entry).lower(): entry for entry in archive.infolist()}
        self._unpacked = self._markup_size = 0
        self._read: set[str] = set()
        # Unpacking is far quicker than parsing, so the whole cost is counted first.
        for entry in archive.infolist():
            if entry.filename.lower().endswith(_XML_SUFFIXES):
                self._markup_size += entry.file_size
                with self._open(entry) as stream:
                    for chunk in chunks(stream, 1 << 20):
                        self.count(unpacked_cost(chunk))

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._entries

    def count(self, size: int) -> None:
        """Count bytes, or work of that size, toward the limit on unpacking."""
        self._unpacked += size
        self._check(self._unpacked)

    def check_text(self, size: int) -> None:
        """Check the length of the text so far against the limits."""
        self.source.limits.check_document(size, self.source.path)
        Growth(self._markup_size, self.source.path).add(size)

    def checked_file(self) -> BinaryIO:
        """Check every part's size and prologue, and return the file for a library to read."""
        entries = self._archive.infolist()
        self._check(sum(entry.file_size for entry in entries))
        for entry in entries:
            with self._open(entry) as stream:
                if entry.filename.lower().endswith(_XML_SUFFIXES):
                    _parser().Parse(stream.read(4096))
        is_strict = "_rels/.rels" in self and _STRICT.search(self.read("_rels/.rels"))
        return self._as_transitional() if is_strict else self._file

    def _as_transitional(self) -> BinaryIO:
        copy = io.BytesIO()
        with zipfile.ZipFile(copy, "w") as archive:
            for name, entry in self._entries.items():
                data = self._archive.read(entry) if name.endswith(_XML_SUFFIXES) else b""
                data = _STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", data)
                archive.writestr(entry_name(entry), data)
        return copy

    def read(self, part: str) -> bytes:
        entry = self._entries[part.lower()]
        self._count_again(part)
        with self._open(entry) as stream:
            return b"".join(chunks(stream))

    def tree(self, part: str) -> Element:
        """Parse a whole part. A missing one is empty."""
        return list(self.elements(part)).pop() if part in self else Element("")

    def elements(self, part: str, within: Collection[str] = ()) -> Iterator[Element]:
        """Stream a part's outermost elements. One in `within` comes empty, before its children.

        Only one element is held at a time, so a long body needs little memory.
        """
        entry = self._entries[part.lower()]
        self._count_again(part)
        done: list[Element] = []
        builder, depth = TreeBuilder(), 0

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal depth
            tag = tag.rpartition(":")[2]
            if not depth and tag in within:
                done.append(Element(tag))
                return
            depth += 1
            builder.start(tag, {key.rpartition(":")[2]: v for key, v in attributes.items()})

        def end(tag: str) -> None:
            nonlocal builder, depth
            if depth:
                depth -= 1
                element = builder.end(tag)
                if not depth:
                    done.append(element)
                    builder = TreeBuilder()

        parser = _parser()
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler = lambda text: builder.data(text) if depth else None
        with self._open(entry) as stream:
            for chunk in chunks(stream, 1 << 20):
                parser.Parse(chunk)
                yield from done
                done.clear()
        parser.Parse(b"", True)
        yield from done

    def links(self, part: str = "") -> list[Link]:
        """List the parts that a part refers to, or that the package itself does."""
        folder, name = posixpath.split(part)
        found = []
        for link in self.tree(posixpath.join(folder, "_rels", f"{name}.rels")):
            if link.get("TargetMode") != "External":
                path = posixpath.normpath(posixpath.join(folder, link.get("Target", "")))
                path = path.lstrip("/")
                kind = link.get("Type", "").rpartition("/")[2]
                found.append(Link(link.get("Id", ""), kind, self._named(path)))
        return found

    def main_part(self, usual: str) -> str:
        return next((link.part for link in self.links() if link.kind == "officeDocument"), usual)

    def stored_title(self) -> str:
        parts = (link.part for link in self.links() if link.kind == "core-properties")
        return " ".join(self.tree(next(parts, "meta.xml")).findtext(".//title", "").split())

    def _count_again(self, part: str) -> None:
        """Count a part each time that it is read, since many links may lead to one part."""
        name = part.lower()
        if name in self._read or not name.endswith(_XML_SUFFIXES):
            self.count(self._entries[name].file_size)  # zipfile reads no more than this
        self._read.add(name)

    def _named(self, path: str) -> str:
        return path if path in self else unquote(path)

    def _check(self, size: int) -> None:
        self.source.limits.check_unpacked(size, self.source.size, self.source.path)

    def _open(self, entry: zipfile.ZipInfo) -> BinaryIO:
        if entry.compress_type not in (0, 8):  # the other methods unpack without bounds
            raise ValueError("neither stored nor deflated")
        return cast(BinaryIO, self._archive.open(entry))


def integer(text: str | None, default: int, most: int = 1 << 31) -> int:
    """Read an attribute as a number from 0 to `most`."""
    return min(int(text), most) if text and text.isdecimal() else default


def _parser() -> expat.XMLParserType:
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    return parser


def _refuse_doctype(*_: object) -> None:
    raise ValueError("office programs write no DTD, and one could define entities without end")
