"""DOCX: the body, with its tables, text boxes and tracked insertions; then notes and margins.

The XML is streamed. python-docx would pass over most of these parts.
"""

import posixpath
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO
from xml.parsers import expat

from xlnet_retrieval.corpus.compression import chunks, head_of, random_access
from xlnet_retrieval.corpus.places import input_error
from xlnet_retrieval.corpus.source import Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import Document

if TYPE_CHECKING:
    from zipfile import ZipFile

_OLE_MARK = b"\xd0\xcf\x11\xe0"  # the container of encrypted files, and of Word 97's
_FURTHER_PARTS = ("footnotes", "endnotes", "diagramData", "header", "footer")
# Deleted text, the old place of moved text, tab stops, and the readings above Japanese words.
_UNREAD = frozenset({"del", "moveFrom", "tabs", "rt", "pPrChange"})
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_JOINERS = {"p": "", "tc": " ", "tr": "\t", "tbl": "\n"}


def read_docx(source: Source, stream: BinaryIO) -> Iterator[Document]:
    import zipfile

    if head_of(stream, 4) == _OLE_MARK:
        raise input_error(
            source.path,
            "it needs a password, or is in Word's old format. Save a .docx copy without a password",
        )
    with random_access(stream) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                title, text = _Package(archive, source).read()
        except InputError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            expat.ExpatError,
            EOFError,
            LookupError,  # a part is missing
            OSError,
            RuntimeError,  # an unknown method of packing
            ValueError,
        ):
            raise input_error(
                source.path, "this is not a Word document, or is damaged. Save it again as .docx"
            ) from None
    yield source.document(text, title)


class _Part:
    """Takes the events of one XML part. Names come without their namespace."""

    def start(self, name: str, attributes: dict[str, str]) -> None:
        pass

    def end(self, name: str) -> None:
        pass

    def text(self, text: str) -> None:
        pass


class _Links(_Part):
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.targets: dict[str, list[str]] = {}

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if name == "Relationship" and attributes.get("TargetMode") != "External":
            target = posixpath.normpath(posixpath.join(self._folder, attributes["Target"]))
            kind = attributes["Type"].rpartition("/")[2]
            self.targets.setdefault(kind, []).append(target.lstrip("/"))


class _Properties(_Part):
    def __init__(self) -> None:
        self.title, self._inside = "", False

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._inside = name == "title"

    def end(self, name: str) -> None:
        self._inside = False

    def text(self, text: str) -> None:
        self.title += text if self._inside else ""


@dataclass
class _Block:
    """A paragraph, cell, row or table that is being read."""

    name: str
    parts: list[str] = field(default_factory=list)
    boxes: list[str] = field(default_factory=list)  # they follow their paragraph, not split it
    is_title: bool = False


class _Story(_Part):
    def __init__(self, source: Source, size: int) -> None:
        self._source = source
        self._open = [_Block("")]
        self._unread = 0  # how deep we are inside something that is not read
        self._in_text = False
        self._sizes_at_choices: list[int] = []
        self.blocks = self._open[0].parts
        self.root = self.title = ""
        self.size = size

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self.root = self.root or name
        # Word stores a text box twice, for new readers and for old.
        repeated = name in ("Choice", "Fallback") and self._sizes_at_choices[-1:] != [self.size]
        if self._unread or repeated or name in _UNREAD:
            self._unread += 1
        elif name == "t":
            self._in_text = True
        elif name in _JOINERS:
            self._open.append(_Block(name))
        elif name in _CHARACTERS and self._open[-1].name == "p":
            self._open[-1].parts.append(_CHARACTERS[name])
        elif name == "AlternateContent":
            self._sizes_at_choices.append(self.size)
        elif name == "pStyle":
            self._open[-1].is_title = "Title" in attributes.values()

    def end(self, name: str) -> None:
        self._in_text = False
        if self._unread:
            self._unread -= 1
        elif name == "AlternateContent":
            self._sizes_at_choices.pop()
        elif name in _JOINERS:
            block, outer = self._open.pop(), self._open[-1]
            text = _JOINERS[name].join(block.parts).strip()
            if block.is_title and not self.title:
                self.title = text
            kept = [text] if name == "tc" else filter(None, [text, *block.boxes])
            (outer.boxes if outer.name == "p" else outer.parts).extend(kept)

    def text(self, text: str) -> None:
        if self._in_text:
            self.size += len(text)
            self._source.limits.check_document(self.size, self._source.path)
            self._open[-1].parts.append(text.replace("\u00ad", ""))


class _Package:
    def __init__(self, archive: "ZipFile", source: Source) -> None:
        self._archive, self._source = archive, source
        self._names = {name.lower(): name for name in archive.namelist()}
        self._unpacked = 0

    def read(self) -> tuple[str, str]:
        """The title and the text."""
        top = self._links("")
        (main,) = top.get("officeDocument", ["word/document.xml"])
        body = _Story(self._source, 0)
        self._parse(main, body)
        if body.root != "document":
            raise ValueError("a workbook or a presentation")

        linked, size = self._links(main), body.size
        further: dict[str, None] = {}  # each section may repeat the same header
        for name in (name for kind in _FURTHER_PARTS for name in linked.get(kind, ())):
            story = _Story(self._source, size)
            self._parse(name, story, required=False)
            further["\n\n".join(story.blocks)], size = None, story.size

        properties = _Properties()
        for name in top.get("core-properties", ()):
            self._parse(name, properties, required=False)
        # Templates pass their own stored title on, so the one on the page comes first.
        title = body.title or properties.title.replace("Word Document", "")
        return " ".join(title.split()), "\n\n".join(filter(None, [*body.blocks, *further]))

    def _links(self, part: str) -> dict[str, list[str]]:
        folder, name = posixpath.split(part)
        links = _Links(folder)
        self._parse(posixpath.join(folder, "_rels", f"{name}.rels"), links, required=False)
        return links.targets

    def _parse(self, name: str, part: _Part, required: bool = True) -> None:
        if not required and name.lower() not in self._names:
            return
        entry = self._archive.getinfo(self._names[name.lower()])
        self._unpacked += entry.file_size  # zipfile reads no more than an entry declares
        self._source.limits.check_unpacked(self._unpacked, self._source.size, self._source.path)
        if entry.compress_type not in (0, 8):  # the other methods unpack without bounds
            raise ValueError("neither stored nor deflated")
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = lambda tag, keys: part.start(tag.rpartition(":")[2], keys)
        parser.EndElementHandler = lambda tag: part.end(tag.rpartition(":")[2])
        parser.CharacterDataHandler = part.text
        parser.StartDoctypeDeclHandler = _refuse_doctype
        with self._archive.open(entry) as stream:
            for chunk in chunks(stream, 1 << 20):  # type: ignore[arg-type]
                parser.Parse(chunk)
        parser.Parse(b"", True)


def _refuse_doctype(*_: object) -> None:
    raise ValueError("Word writes no DTD, and one could define entities without end")
