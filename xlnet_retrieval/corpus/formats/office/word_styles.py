"""Word's styles and lists, which give a paragraph its level and number, and a run its effects."""

import re
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

from xlnet_retrieval.corpus.formats.inline import Effect
from xlnet_retrieval.corpus.formats.numerals import numeral
from xlnet_retrieval.corpus.formats.office.package import integer

HEIGHTS = {"superscript": Effect.RAISED, "subscript": Effect.LOWERED}
_LEVELS = 9
_MOST_ANCESTORS = 30  # styles can be based on each other in a circle
_FIRST_NUMERALS = {
    "none": "",
    "decimalZero": "01",
    "ordinal": "1st",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "russianLower": "а",
    "russianUpper": "А",
    "chineseCounting": "一",
    "chineseCountingThousand": "一",
    "japaneseCounting": "一",
    "taiwaneseCountingThousand": "一",
    "ideographTraditional": "甲",
    "decimalEnclosedCircle": "①",
    "decimalEnclosedCircleChinese": "①",
}


def value(element: Element | None, *path: str) -> str | None:
    """Return the `val` attribute of the descendant at a path of tags."""
    for tag in path:
        element = None if element is None else element.find(tag)
    return None if element is None else element.get("val")


def is_on(properties: Element, tag: str) -> bool | None:
    """Whether a switch such as `vanish` is on, or None if the properties do not set it."""
    switch = properties.find(tag)
    return None if switch is None else switch.get("val") not in ("0", "false", "off")


@dataclass(frozen=True)
class Font:
    """The properties of a run that bear on its text."""

    is_hidden: bool = False
    effect: Effect = Effect.PLAIN

    def changed_by(self, properties: Element | None) -> "Font":
        if properties is None:
            return self
        is_hidden, effect = is_on(properties, "vanish"), self.effect
        if (is_struck := is_on(properties, "strike") or is_on(properties, "dstrike")) is not None:
            effect = Effect.STRUCK if is_struck else Effect.PLAIN
        elif height := value(properties, "vertAlign"):
            effect = HEIGHTS.get(height, Effect.PLAIN)
        return Font(self.is_hidden if is_hidden is None else is_hidden, effect)


@dataclass(frozen=True)
class Style:
    """A paragraph's properties, with all that it inherits."""

    id: str = ""
    name: str = ""  # built-in names are stored in English, whatever the interface's language
    outline: int = _LEVELS  # from 0; 9 is body text
    list_id: str = "0"
    list_level: int | None = None
    list_style: str = ""  # the style that brought the list
    font: Font = Font()

    @property
    def heading_level(self) -> int:
        return self.outline + 1 if self.outline < _LEVELS else 0

    def changed_by(self, properties: Element | None) -> "Style":
        outline, list_id = value(properties, "outlineLvl"), value(properties, "numPr", "numId")
        level, style = value(properties, "numPr", "ilvl"), self
        if outline is not None:
            style = replace(style, outline=integer(outline, _LEVELS))
        if list_id is not None:
            style = replace(style, list_id=list_id, list_style=self.id)
        if level is not None:
            style = replace(style, list_level=integer(level, 0, _LEVELS - 1))
        return style


class Styles:
    def __init__(self, root: Element) -> None:
        self._defined = {style.get("styleId", ""): style for style in root.iter("style")}
        self._resolved: dict[str, Style] = {}

    def of(self, paragraph: Element) -> Style:
        properties = paragraph.find("pPr")
        return self.named(value(properties, "pStyle") or "").changed_by(properties)

    def font_of(self, run: Element, paragraph: Style) -> Font:
        font, properties = paragraph.font, run.find("rPr")
        if (name := value(properties, "rStyle")) and (own := self.named(name).font) != Font():
            font = own
        return font.changed_by(properties)

    def named(self, id: str, ancestors: int = 0) -> Style:
        if id not in self._resolved:
            element = self._defined.get(id, Element("style"))
            parent = value(element, "basedOn") if ancestors < _MOST_ANCESTORS else None
            style = self.named(parent, ancestors + 1) if parent else Style()
            style = replace(style, id=id, name=(value(element, "name") or id).lower())
            if heading := re.fullmatch(r"heading ?([1-9])", style.name):
                style = replace(style, outline=int(heading[1]) - 1)
            style = replace(style, font=style.font.changed_by(element.find("rPr")))
            self._resolved[id] = style.changed_by(element.find("pPr"))
        return self._resolved[id]


@dataclass(frozen=True)
class _Level:
    start: int
    format: str
    template: str  # such as "%1.%2"
    restarts_after: int  # a paragraph of a lower level number than this restarts it
    is_legal: bool  # every numeral in digits
    style: str

    @classmethod
    def of(cls, element: Element) -> "_Level":
        formats = (found.get("val", "") for found in element.iter("numFmt"))
        return cls(
            integer(value(element, "start"), 0),
            next((name for name in formats if name != "custom"), "decimal"),
            (value(element, "lvlText") or "")[:255],
            integer(value(element, "lvlRestart"), _LEVELS),
            bool(is_on(element, "isLgl")),
            value(element, "pStyle") or "",
        )


@dataclass
class _List:
    levels: dict[int, _Level]
    counts: dict[int, int]  # shared by all the lists of one definition
    restarts: dict[int, int]  # by level: a number to begin with, used once


class Numbering:
    """Counts a document's numbered paragraphs. Ask for their markers in order."""

    def __init__(self, root: Element, styles: Styles) -> None:
        abstract = {found.get("abstractNumId"): found for found in root.findall("abstractNum")}
        levels = {id: _levels(found) for id, found in abstract.items()}
        links = {id: value(found, "numStyleLink") for id, found in abstract.items()}
        lists = {found.get("numId", ""): found for found in root.findall("num")}
        definitions = {id: value(found, "abstractNumId") for id, found in lists.items()}
        counts: dict[str | None, dict[int, int]] = {}
        self._lists: dict[str, _List] = {}
        for id, element in lists.items():
            definition = definitions[id]
            if link := links.get(definition):
                definition = definitions.get(styles.named(link).list_id)
            restarts = {
                integer(override.get("ilvl"), 0): integer(start, 1)
                for override in element.findall("lvlOverride")
                if (start := value(override, "startOverride"))
            }
            own = levels.get(definition, {}) | _levels(element)
            self._lists[id] = _List(own, counts.setdefault(definition, {}), restarts)

    def marker(self, style: Style) -> tuple[str, int]:
        """Count a paragraph, and return its marker and depth. Outside a list there is no marker."""
        if style.list_id == "0" or style.list_id not in self._lists:
            return "", 0
        found = self._lists[style.list_id]
        levels, counts, depth = found.levels, found.counts, style.list_level
        if depth is None:
            names = {style.id, style.list_style} - {""}
            depth = next((n for n, level in levels.items() if level.style in names), 0)
        if depth not in levels:
            return "", 0
        level = levels[depth]
        following = counts[depth] + 1 if depth in counts else level.start
        counts[depth] = found.restarts.pop(depth, following)
        for n, other in levels.items():
            if n < depth:
                counts.setdefault(n, other.start)
            elif depth < min(n, other.restarts_after):
                counts.pop(n, None)
        if level.format == "bullet":
            return "-", depth

        def shown(placeholder: re.Match[str]) -> str:
            n = int(placeholder[1]) - 1
            if n not in counts or n not in levels:
                return ""
            first = _FIRST_NUMERALS.get(levels[n].format, "1")
            return numeral(counts[n], "1" if level.is_legal and first != "01" else first)

        return re.sub(r"%([1-9])", shown, level.template).strip(), depth


def _levels(parent: Element) -> dict[int, _Level]:
    return {integer(e.get("ilvl"), 0, _LEVELS - 1): _Level.of(e) for e in parent.iter("lvl")}
