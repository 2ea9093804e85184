"""The text that Word, PowerPoint and Excel keep in parts of their own: diagrams, charts, shapes."""

from collections.abc import Iterable, Iterator
from posixpath import basename
from xml.etree.ElementTree import Element

from xlnet_retrieval.corpus.formats.inline import Effect, spelled_out
from xlnet_retrieval.corpus.formats.office.blocks import ContentBlock
from xlnet_retrieval.corpus.formats.office.package import Link, Package
from xlnet_retrieval.corpus.formats.pictures import description
from xlnet_retrieval.corpus.source import Source, log

DRAWINGS = ("diagramData", "chart", "chartEx", "drawing")
_EMBEDDED = ("oleObject", "package", "aFChunk")


def drawing_blocks(package: Package, link: Link) -> Iterator[ContentBlock]:
    """Yield a drawing's paragraphs, and a chart's titles and labels, each text once."""
    root = package.tree(link.part)
    texts = [run_text(paragraph) for paragraph in root.iter("p")]
    texts += (description(shape.get("descr")) for shape in root.iter("cNvPr"))
    for cache in (*root.iter("strCache"), *root.iter("multiLvlStrCache"), *root.iter("strDim")):
        texts.append(", ".join("".join(point.itertext()).strip() for point in cache.iter("pt")))
    yield from (ContentBlock("paragraph", text) for text in dict.fromkeys(texts))
    if link.kind == "drawing":  # a sheet's canvas, on which its charts lie
        for inner in package.links(link.part):
            if inner.kind in DRAWINGS and inner.kind != "drawing":
                yield from drawing_blocks(package, inner)


def run_text(paragraph: Element) -> str:
    """Join the runs of a paragraph in a shape or a comment. Tags may have their namespace."""
    parts = []
    for element in paragraph.iter():
        tag = str(element.tag).rpartition("}")[2]
        text = "\n" if tag == "br" else element.findtext("{*}t", "")
        parts.append(_effect(element.find("{*}rPr")).around(text) if text else "")
    return spelled_out("".join(parts))


def _effect(properties: Element | None) -> Effect:
    if properties is None:
        return Effect.PLAIN
    if (height := properties.get("baseline", "0")).strip("0.%"):
        return Effect.LOWERED if height.startswith("-") else Effect.RAISED
    return Effect.PLAIN if properties.get("strike", "noStrike") == "noStrike" else Effect.STRUCK


def warn_of_embedded(source: Source, links: Iterable[Link]) -> None:
    warn_of_objects(source, [basename(link.part) for link in links if link.kind in _EMBEDDED])


def warn_of_objects(source: Source, names: list[str]) -> None:
    if names:
        more = f" and {len(names) - 10} more" if len(names) > 10 else ""
        log.warning(
            f"{source.path}: embedded objects were left out: {', '.join(names[:10])}{more}. "
            "To search one, save it as a file of its own"
        )
