from typing import NamedTuple

import pytest

from xlnet_retrieval.corpus import read_corpus


class Read(NamedTuple):
    documents: list
    skipped: list

    @property
    def texts(self):
        return {document.id: document.text for document in self.documents}

    @property
    def only(self):
        assert not self.skipped
        (document,) = self.documents
        return document

    @property
    def fault(self):
        (message,) = self.skipped
        return message


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Save some content under a name, and read it as a corpus."""
    folder = tmp_path_factory.mktemp("files")

    def save_and_read(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        skipped = []
        documents = list(read_corpus(folder / name, on_skip=skipped.append, **options))
        for error in skipped:
            assert error.path == folder / name
            place = str(error).removeprefix(str(error.path)).partition(": ")[0]
            assert str(error.line) in place if place else error.line is None
            if error.__cause__:  # a reader failed in a way that it did not foresee
                raise error
        return Read(documents, [str(error).removeprefix(str(folder))[1:] for error in skipped])

    return save_and_read
