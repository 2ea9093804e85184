"""LangChain: embeddings that read all of a text, and a retriever that needs no text splitter."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from xlnet_retrieval.errors import ConfigError, require_extra
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.integrations.opening import add_and_warn, as_index
from xlnet_retrieval.records import Document, Hit
from xlnet_retrieval.text import well_formed

require_extra("langchain", "The LangChain adapter", "langchain_core")

from langchain_core.documents import Document as LangChainDocument
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables.config import run_in_executor
from pydantic import ConfigDict, Field, field_validator

if TYPE_CHECKING:
    from xlnet_retrieval.encoder.encoder import Encoder

__all__ = ["XLNetEmbeddings", "XLNetRetriever"]

_GAP = "\n\n[...]\n\n"  # between two passages of a document


class XLNetEmbeddings(Embeddings):
    """One unit vector for all of a text. Give an `Encoder`, or the arguments of `Encoder.load`."""

    def __init__(
        self, model: "Encoder | str | os.PathLike[str] | None" = None, **options: Any
    ) -> None:
        from xlnet_retrieval.encoder.encoder import Encoder

        if isinstance(model, Encoder) and options:
            raise ConfigError(f"the encoder is loaded already; give {min(options)} to Encoder.load")
        self.encoder = model if isinstance(model, Encoder) else Encoder.load(model, **options)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(self.encoder.embed(texts).tolist())

    def embed_query(self, text: str) -> list[float]:
        return list(self.encoder.embed_queries(text).tolist())


class XLNetRetriever(BaseRetriever):
    """A document for each hit, which holds its best passages' `prompt_text` in reading order.

    Its `id` is the hit's. Its metadata has the stored fields, `source`, `title`,
    `relevance_score`, and `passages` with their `start`, `end`, `page`, `section`, `line`,
    `confidence` and `copies`. With `unit="passage"` there is a document for each passage instead,
    and `budget` caps their tokens. `invoke` also takes `k` and the options of `Index.search`.
    """

    model_config = ConfigDict(extra="forbid")  # or a misplaced filter would be ignored

    index: Index  # or its folder
    k: int = 4
    search_kwargs: dict[str, Any] = Field(default_factory=dict)  # options of Index.search
    full_text: bool = False  # the whole text in place of the passages
    unit: str = "document"
    budget: int | None = None

    @field_validator("index", mode="before")
    @classmethod
    def _opened(cls, index: object) -> Index:
        return as_index(index)

    @classmethod
    def from_documents(
        cls,
        documents: Iterable[LangChainDocument],
        folder: str | os.PathLike[str],
        encoder: "Encoder | None" = None,
        **fields: Any,
    ) -> Self:
        """Add LangChain documents to the index in `folder`, making it if need be.

        One without an id gets a hash of its source and text, so adding it again changes nothing.
        """
        index = Index.create(folder, encoder)
        try:
            retriever = cls(index=index, **fields)
            add_and_warn(index, _from_langchain(documents))
        except BaseException:
            index.close()
            raise
        return retriever

    def _get_relevant_documents(
        self, query: str, *, run_manager: object, **options: Any
    ) -> list[LangChainDocument]:
        options.pop("verbose", None)  # LangChain's own, which it passes on
        own = {"k": self.k, "unit": self.unit, "budget": self.budget}
        chosen: dict[str, Any] = own | self.search_kwargs | options
        found = list(map(self._as_langchain, self.index.search(query, **chosen)))
        for document in found if chosen["unit"] == "passage" else ():
            # LangChain's stores and ensembles take equal ids for one document.
            (passage,) = document.metadata["passages"]
            document.metadata["document_id"] = document.id
            document.id = f"{document.id}#{passage['start']}-{passage['end']}"
        return found

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: object, **options: Any
    ) -> list[LangChainDocument]:
        """Search on a thread. LangChain's own version of this method refuses search options."""
        search = self._get_relevant_documents
        return await run_in_executor(None, search, query, run_manager=None, **options)

    def _as_langchain(self, hit: Hit) -> LangChainDocument:
        passages = sorted(hit.passages, key=lambda passage: passage.start)
        whole = self.index.get(hit.id, index=hit.index) if self.full_text else None
        text = whole.text if whole else _GAP.join(passage.prompt_text for passage in passages)
        metadata = {"source": hit.id, "title": hit.title, **hit.metadata}
        metadata["relevance_score"] = hit.score
        metadata["passages"] = [
            {name: getattr(p, name) for name in ("start", "end", "page", "line", "confidence")}
            | {"section": list(p.section), "copies": list(p.copies)}
            for p in passages
        ]
        return LangChainDocument(text or hit.title, id=hit.id, metadata=metadata)


def _from_langchain(documents: Iterable[LangChainDocument]) -> Iterator[Document]:
    seen: Counter[str] = Counter()  # two rows may share a text, and differ in their metadata
    for document in documents:
        text, metadata, name = document.page_content, document.metadata, document.id
        if not name:
            key = well_formed(f"{metadata.get('source', '')}\n{text}")
            name = hashlib.sha256(key.encode()).hexdigest()[:16]
            seen[name] += 1
            name += f"-{seen[name]}" if seen[name] > 1 else ""
        title = metadata.get("title")
        yield Document(name, text, title if isinstance(title, str) else "", metadata)
