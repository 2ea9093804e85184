"""Saying what a build left out, so that a flood of one fault hides no other."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from xlnet_retrieval.corpus.discovery import OtherTypeError
from xlnet_retrieval.errors import InputError

_MOST_RECORDS = 20  # of one file
_RECORD_PLACE = re.compile(r"(.*?)(?::\d+\b| \((?:record|row) \d)")


def skip_report(skipped: Sequence[InputError]) -> Iterator[str]:
    """One line for each type that is not read, then every bad file with its reason."""
    types, files = defaultdict(list), defaultdict(list)
    for error in skipped:
        message = str(error)
        if isinstance(error, OtherTypeError):
            types[message.rpartition(": ")[2]].append(message)
        else:
            record = _RECORD_PLACE.match(message)
            files[record[1] if record else message].append(message)
    for first, *others in types.values():
        yield f"skipped {first}" + (f" (and {len(others):,} more of this type)" if others else "")
    for path, messages in files.items():
        yield from (f"skipped {message}" for message in messages[:_MOST_RECORDS])
        if len(messages) > _MOST_RECORDS:
            yield f"skipped {len(messages) - _MOST_RECORDS:,} more records of {path}"


def most_telling(skipped: Sequence[InputError]) -> InputError:
    """A scan among photographs is the file that the user meant to index."""
    return min(skipped, key=lambda error: isinstance(error, OtherTypeError))
