"""What `index` says while it works, and when it is done."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from xlnet_retrieval.cli.console import Report, note, progress, warn
from xlnet_retrieval.cli.skips import warn_of_skips
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.records import AddSummary

_MOST_WARNINGS = 20


def warn_of(messages: list[str], say: Callable[[str], None] = warn) -> None:
    for message in messages[:_MOST_WARNINGS]:
        say(message)
    if len(messages) > _MOST_WARNINGS:
        say(f"and {len(messages) - _MOST_WARNINGS:,} more like these")


class Reporter:
    """The bars of the two phases, and the summary. `skipped` gathers the bad files of one pass."""

    def __init__(self) -> None:
        self.skipped: list[InputError] = []

    @contextmanager
    def reading(self) -> Iterator[Report]:
        self.skipped.clear()
        try:
            with progress("Reading", "documents") as report:
                yield report
        finally:
            warn_of_skips(self.skipped)

    def encoding(self) -> AbstractContextManager[Report]:
        return progress("Searchable by words. Encoding", "tokens")

    def summarise(self, summary: AddSummary) -> None:
        warn_of([f"skipped {clash}" for clash in summary.clashes])
        warn_of([f"skipped {name!r}: it is empty" for name in summary.empty])
        warn_of([f"the id {n!r} came twice; the later text is kept" for n in summary.repeated])
        warn_of([f"Added {n!r}: another file has its short id" for n in summary.renamed], note)
        warn_of([f"Removed {name!r}" for name in summary.removed], note)
        left_out = len(self.skipped) + len(summary.clashes) + len(summary.empty)
        removed = f", {len(summary.removed):,} removed" if summary.removed else ""
        note(
            f"{summary.added:,} added, {summary.replaced:,} changed, "
            f"{summary.unchanged:,} unchanged, {left_out:,} skipped{removed}."
        )
