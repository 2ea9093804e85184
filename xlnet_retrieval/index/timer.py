"""Keeping the work that a kill can lose to a few seconds, on any machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

COMMIT_SECONDS = 8.0
_FIRST_JOB_CHARACTERS = 1000  # while the speed is unknown


class CommitTimer:
    """The time since the last commit, and the encoder's speed as last measured."""

    def __init__(self) -> None:
        self._since = monotonic()
        self._speed = 0.0  # characters a second

    @property
    def job_characters(self) -> float:
        """How many characters to encode at once."""
        return self._speed * COMMIT_SECONDS / 2 or _FIRST_JOB_CHARACTERS

    def restart(self) -> None:
        self._since = monotonic()

    def is_due(self, characters: int = 0) -> bool:
        """Whether to commit now, rather than after encoding this much more."""
        coming = characters / self._speed if self._speed else 0.0
        return monotonic() - self._since + coming >= COMMIT_SECONDS

    @contextmanager
    def measuring(self, characters: Callable[[], float]) -> Iterator[None]:
        """Time the block. Afterwards, `characters` says how many it encoded."""
        began = monotonic()
        yield
        self._speed = characters() / max(monotonic() - began, 1e-6) or self._speed
