"""A stored document, from whichever of several indexes has it."""

from xlnet_retrieval.errors import MissingDocumentError
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.records import Document
from xlnet_retrieval.search.shards import Name, holder_of


def document_in(index: Index, id: str, name: Name = None) -> tuple[Name, Document]:
    """Return a document that must be there, with its index's name as a hit would give it."""
    name, _ = holder_of(id, index.shards.entries(id), name)
    if (document := index.get(id, index=name)) is None:
        raise MissingDocumentError(f"the document {id!r} has just been deleted", param="id")
    return name, document
