"""Text that a file holds but does not show, such as a hidden sheet."""

from dataclasses import dataclass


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
