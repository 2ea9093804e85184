"""Text that a file holds but does not show, such as a hidden sheet."""

import logging
from dataclasses import dataclass

from xlnet_retrieval.corpus.places import Where

log = logging.getLogger("xlnet_retrieval.corpus")


@dataclass
class HiddenText:
    """Decides whether one file's hidden text is read, and counts the words that are left out."""

    is_read: bool = False
    words: int = 0

    def leaves_out(self, text: str) -> bool:
        """Whether to leave out some hidden text. If so, its words are counted."""
        if not self.is_read:
            self.words += len(text.split())
        return not self.is_read

    def report(self, place: Where) -> None:
        if self.words:
            log.warning(
                f"{place}: hidden text was left out: {self.words:,} "
                f"word{'s' * (self.words > 1)}. Add --hidden-text to read it"
            )
