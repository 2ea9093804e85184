import asyncio

import pytest
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine

from xlnet_retrieval import ConfigError
from xlnet_retrieval.integrations.llamaindex import XLNetRetriever


def test_nodes_are_the_best_passages_with_their_places(demo_index, demo_folder):
    retriever = XLNetRetriever(demo_folder, 5, where="type = 'md'")
    hits = demo_index.search("the pump", 5, unit="passage", where="type = 'md'")

    nodes = retriever.retrieve("the pump")

    assert [(n.node.ref_doc_id, n.score) for n in nodes] == [(h.id, h.score) for h in hits] != []
    for found, hit in zip(nodes, hits, strict=True):
        node, text = found.node, demo_index.get(found.node.ref_doc_id).text
        assert text[node.start_char_idx : node.end_char_idx] == hit.passages[0].text
        assert node.text == hit.passages[0].prompt_text
        assert node.metadata["confidence"] == hit.passages[0].confidence
        assert node.metadata["source"].endswith(node.ref_doc_id)
    assert asyncio.run(retriever.aretrieve("the pump")) == nodes


def test_a_query_engine_puts_the_passages_in_its_prompt(demo_index):
    engine = RetrieverQueryEngine.from_args(XLNetRetriever(demo_index, 1), llm=MockLLM())
    (hit,) = demo_index.search("the pump", 1, unit="passage")

    assert hit.passages[0].text in str(engine.query("the pump"))  # the mock repeats its prompt


def test_a_misspelt_option_is_refused(demo_index):
    with pytest.raises(ConfigError, match="no option wehre"):
        XLNetRetriever(demo_index, wehre="year > 1")
