"""The report of what was skipped, grouped so that a flood of one error hides no other."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from xlnet_retrieval.cli.console import warn
from xlnet_retrieval.corpus.discovery import OtherTypeError
from xlnet_retrieval.corpus.formats.registry import format_suffix
from xlnet_retrieval.errors import InputError

_MOST_RECORDS = 20  # of one file


def warn_of_skips(skipped: Iterable[InputError]) -> None:
    """Print one line for each type that is not read, then every bad file with its reason."""
    types: dict[str, list[InputError]] = defaultdict(list)
    files: dict[object, list[InputError]] = defaultdict(list)
    for number, error in enumerate(skipped):
        if isinstance(error, OtherTypeError):
            types[format_suffix(Path(error.path or ""))].append(error)
        else:
            # The error of a whole file stands alone, so that its bad records never hide it.
            files[str(error.path) if error.line else number].append(error)
    for first, *others in types.values():
        warn(f"skipped {first}" + (f" (and {len(others):,} more of this type)" if others else ""))
    for path, errors in files.items():
        for error in errors[:_MOST_RECORDS]:
            warn(f"skipped {error}")
        if len(errors) > _MOST_RECORDS:
            warn(f"skipped {len(errors) - _MOST_RECORDS:,} more records of {path}")


def most_telling(skipped: Sequence[InputError]) -> InputError:
    """Choose the error to show: a bad file of a type that is read, if there is one."""
    return min(skipped, key=lambda error: isinstance(error, OtherTypeError))
