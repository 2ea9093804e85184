"""Looking ahead in a stream of bytes, for formats whose records are found by their marks."""

import re
from collections.abc import Iterator

_LONGEST_MARK = 1024


class Scanner:
    """A look-ahead buffer. Offsets count from the first byte that has not been dropped."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self.line = 1

    def peek(self, start: int, end: int) -> bytes:
        while len(self._buffer) < end and self._grow():
            pass
        return bytes(self._buffer[start:end])

    def drop(self, count: int) -> None:
        while True:
            step = min(count, len(self._buffer))
            self.line += self._buffer.count(b"\n", 0, step)
            del self._buffer[:step]
            count -= step
            if not count or not self._grow():
                return

    def find(self, mark: re.Pattern[bytes], limit: int, start: int = 0) -> tuple[int, int] | None:
        """Find the next mark's span. It is empty at the stream's end, and None past `limit`."""
        at = start
        while not (found := mark.search(self._buffer, at)):
            if len(self._buffer) > limit + _LONGEST_MARK:
                return None
            at = max(start, len(self._buffer) - _LONGEST_MARK)
            if not self._grow():
                return (len(self._buffer),) * 2 if len(self._buffer) <= limit else None
        return found.span() if found.start() <= limit else None

    def skip_to(self, mark: re.Pattern[bytes]) -> int:
        """Drop all before the next mark, and give the mark's length: 0 at the stream's end."""
        while not (found := mark.search(self._buffer)):
            self.drop(max(0, len(self._buffer) - _LONGEST_MARK))
            if not self._grow():
                return 0
        start, end = found.span()
        self.drop(start)
        return end - start

    def _grow(self) -> bool:
        chunk = next(self._chunks, b"")
        self._buffer += chunk
        return bool(chunk)
