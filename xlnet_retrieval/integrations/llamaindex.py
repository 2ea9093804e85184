"""LlamaIndex: a retriever that gives the passages that answer, with no node parser."""

import asyncio
from typing import Any

from xlnet_retrieval.errors import require_extra
from xlnet_retrieval.integrations.opening import IndexSource, as_index, require_search_options
from xlnet_retrieval.records import Hit, Passage

require_extra("llamaindex", "The LlamaIndex adapter", "llama_index")

from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import (
    NodeRelationship,
    NodeWithScore,
    QueryBundle,
    RelatedNodeInfo,
    TextNode,
)

__all__ = ["XLNetRetriever"]


class XLNetRetriever(BaseRetriever):
    """A node for each of the best `similarity_top_k` passages. `index` may be a folder.

    A node's text is the passage's `prompt_text`, and its `ref_doc_id` the document's id. Its
    metadata has the stored fields, `title`, `source`, `section`, `page`, `line`, `confidence` and
    `copies`. `options` are those of `Index.search`, such as `where` and `budget`.
    """

    def __init__(self, index: IndexSource, similarity_top_k: int = 4, **options: Any) -> None:
        super().__init__(callback_manager=options.pop("callback_manager", None))
        require_search_options(options, "similarity_top_k")
        self.index, self.similarity_top_k = as_index(index), similarity_top_k
        self.options = {"unit": "passage", **options}

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self.index.search(query_bundle.query_str, self.similarity_top_k, **self.options)
        return [_node(hit, passage) for hit in hits for passage in hit.passages]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


def _node(hit: Hit, passage: Passage) -> NodeWithScore:
    place = {"title": hit.title, "source": hit.source, "section": " > ".join(passage.section)}
    numbers = {"page": passage.page, "line": passage.line}
    judged = {"confidence": passage.confidence, "copies": list(passage.copies) or None}
    node = TextNode(
        id_=f"{hit.id}#{passage.start}-{passage.end}",
        text=passage.prompt_text,
        start_char_idx=passage.start,
        end_char_idx=passage.end,
        metadata={name: value for name, value in (place | numbers).items() if value}
        | {name: value for name, value in judged.items() if value is not None}
        | hit.metadata,
        excluded_llm_metadata_keys=["title", "section"],  # the text begins with them
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=hit.id)},
    )
    return NodeWithScore(node=node, score=hit.score)
