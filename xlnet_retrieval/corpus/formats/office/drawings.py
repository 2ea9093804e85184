"""The text that Word, PowerPoint and Excel keep in parts of their own: diagrams, charts, shapes."""

import posixpath
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

from xlnet_retrieval.corpus.formats.office.blocks import Block
from xlnet_retrieval.corpus.formats.office.package import Link, Package
from xlnet_retrieval.corpus.source import Source, log

DRAWINGS = ("diagramData", "chart", "chartEx", "drawing")
_EMBEDDED = ("oleObject", "package", "aFChunk")


def drawing_blocks(package: Package, link: Link) -> Iterator[Block]:
    """Yield a drawing's paragraphs, and a chart's titles and labels, each text once."""
    root = package.tree(link.part)
    texts = [run_text(paragraph) for paragraph in root.iter("p")]
    for cache in (*root.iter("strCache"), *root.iter("multiLvlStrCache"), *root.iter("strDim")):
        texts.append(", ".join("".join(point.itertext()).strip() for point in cache.iter("pt")))
    yield from (Block("paragraph", text) for text in dict.fromkeys(texts))
    if link.kind == "drawing":  # a sheet's canvas, on which its charts lie
        for inner in package.links(link.part):
            if inner.kind in DRAWINGS and inner.kind != "drawing":
                yield from drawing_blocks(package, inner)


def run_text(paragraph: Element) -> str:
    parts = (e for e in paragraph.iter() if e.tag in ("t", "br"))
    return "".join("\n" if part.tag == "br" else part.text or "" for part in parts)


def warn_of_embedded(source: Source, links: Iterable[Link]) -> None:
    if names := [posixpath.basename(link.part) for link in links if link.kind in _EMBEDDED]:
        warn_of_objects(source, names)


def warn_of_objects(source: Source, names: list[str]) -> None:
    listed = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
    log.warning(
        f"{source.path}: embedded objects were left out: {listed}. "
        "To search one, save it as a file of its own"
    )
