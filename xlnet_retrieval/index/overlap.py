"""Work that goes on beside the encoder: reading ahead, and levelling the derived files."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from xlnet_retrieval.corpus import Corpus
from xlnet_retrieval.records import Document

AHEAD_CHARACTERS = 8_000_000
_LEAST_SIZE = 200  # what a document counts as, so that empty ones are bounded too


class Chore:
    """A job that runs on a thread of its own, one run at a time. Its fault becomes the caller's."""

    def __init__(self, job: Callable[[], object]) -> None:
        self._job = job
        self._thread: threading.Thread | None = None
        self._fault: BaseException | None = None

    def start(self) -> None:
        """Unless it is still running."""
        if not (self._thread and self._thread.is_alive()):
            self.finish()
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def finish(self) -> None:
        self.wait()
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    def _run(self) -> None:
        try:
            self._job()
        except BaseException as fault:
            self._fault = fault


class _Unwanted(Exception):
    """Ends a reader whose caller has stopped."""


@contextmanager
def _deferring_skips(
    documents: object, defer: Callable[[Callable[[], object]], None]
) -> Iterator[None]:
    """A corpus's `on_skip` is the user's own code, which may be bound to their thread."""
    if not isinstance(documents, Corpus) or (on_skip := documents._on_skip) is None:
        yield
        return
    documents._on_skip = lambda error: defer(partial(on_skip, error))
    try:
        yield
    finally:
        documents._on_skip = on_skip


@contextmanager
def read_ahead(documents: Iterable[Document]) -> Iterator[Iterator[Document]]:
    """The same documents and faults in the same order. Only for readers that any thread may run."""
    ready: deque[tuple[Document | Callable[[], object], int]] = deque()
    changed, held, ended = threading.Condition(), 0, False

    def end() -> None:
        nonlocal ended
        with changed:
            ended = True
            changed.notify_all()

    def put(item: Document | Callable[[], object], size: int = _LEAST_SIZE) -> None:
        nonlocal held
        with changed:
            ready.append((item, size))
            held += size
            changed.notify_all()
            changed.wait_for(lambda: ended or held < AHEAD_CHARACTERS)
            if ended:
                raise _Unwanted

    def read() -> None:
        try:
            with suppress(_Unwanted), _deferring_skips(documents, put):
                for document in documents:
                    put(document, len(document.text) + _LEAST_SIZE)
        finally:
            end()

    def taken() -> Iterator[Document]:
        nonlocal held
        reader.start()
        while True:
            with changed:
                changed.wait_for(lambda: ready or ended)
                if not ready:
                    break
                item, size = ready.popleft()
                held -= size
                changed.notify_all()
            if isinstance(item, Document):
                yield item
            else:
                item()
        reader.finish()

    reader = Chore(read)
    try:
        yield taken()
    finally:
        end()
        reader.wait()  # two threads must never be in the PDF library at once
