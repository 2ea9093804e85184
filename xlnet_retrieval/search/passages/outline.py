"""A document's headings, as passages and hits need them."""

from bisect import bisect_right
from collections.abc import Sequence

from xlnet_retrieval.records import Section


class Outline:
    """Sections are numbered from 0 in reading order. Text before the first heading is in -1."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self.sections = sections
        self.starts = [section.start for section in sections]
        self.parents: list[int] = []
        for number, section in enumerate(sections):
            parent = number - 1
            while parent >= 0 and sections[parent].level >= section.level:
                parent = self.parents[parent]
            self.parents.append(parent)

    def lineage(self, number: int) -> list[int]:
        """A section and those above it, the highest last."""
        numbers = []
        while number >= 0:
            numbers.append(number)
            number = self.parents[number]
        return numbers

    def path(self, offset: int) -> tuple[str, ...]:
        """The headings above an offset, the highest first."""
        lineage = self.lineage(bisect_right(self.starts, offset) - 1)
        return tuple(self.sections[number].heading for number in reversed(lineage))
