"""Places in a user's files, and the errors that name them."""

import os
from dataclasses import dataclass, replace
from typing import Self

from xlnet_retrieval.errors import InputError


@dataclass(frozen=True, slots=True)
class Place:
    """A line of a file, or a numbered record where the file has no lines.

    >>> print(Place("a.csv", 7), Place.of_record("a.parquet", 7, "row"))
    a.csv:7 a.parquet (row 7)
    """

    path: str | os.PathLike[str]
    line: int
    label: str = ""  # shown after the path, instead of ":LINE"

    @classmethod
    def of_record(
        cls, path: str | os.PathLike[str], number: int, noun: str = "record", name: str = ""
    ) -> Self:
        return cls(path, number, f" ({noun} {number}, {name})" if name else f" ({noun} {number})")

    def narrowed(self, detail: str) -> Self:
        """Say which record is meant, where several share a line."""
        return replace(self, label=f":{self.line} ({detail})")

    def __str__(self) -> str:
        return f"{self.path}{self.label}" if self.label else f"{self.path}:{self.line}"


Where = Place | str | os.PathLike[str]  # a place in a file, or the whole file


def input_error(place: Where, cause: str) -> InputError:
    """Make an error that names a place, in its message and in its `path` and `line`."""
    path, line = (place.path, place.line) if isinstance(place, Place) else (place, None)
    return InputError(f"{place}: {cause}", path=path, line=line)
