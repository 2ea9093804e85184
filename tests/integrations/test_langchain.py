import asyncio

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.prompts import PromptTemplate
from langchain_core.tools import create_retriever_tool
from langchain_core.vectorstores import InMemoryVectorStore
from tiny_models import PROSE

from xlnet_retrieval import ConfigError, StorageError
from xlnet_retrieval.integrations.langchain import XLNetEmbeddings, XLNetRetriever

QUERY = "how do I restart the pump"


def ids(found):
    return [document.id for document in found]


def test_embeddings_are_the_encoders_and_read_to_the_end(ranking_encoder, ranking_folder):
    embeddings = XLNetEmbeddings(ranking_folder, device="cpu")
    texts = [PROSE[:4000], PROSE[:4000] + " red kite" * 50, ""]

    vectors = embeddings.embed_documents(texts)

    np.testing.assert_allclose(vectors, ranking_encoder.embed(texts), atol=1e-6)
    assert np.abs(np.subtract(*vectors[:2])).max() > 0.01
    assert type(vectors[0][0]) is float
    assert asyncio.run(embeddings.aembed_query("kite")) == embeddings.embed_query("kite")
    assert embeddings.embed_documents([]) == []
    with pytest.raises(ConfigError, match="give device to"):
        XLNetEmbeddings(ranking_encoder, device="cpu")


def test_a_vector_store_finds_each_text_by_itself(tiny_encoder):
    texts = ["red kite", "tide tables", "the ferry leaves at noon"]
    store = InMemoryVectorStore.from_texts(texts, XLNetEmbeddings(tiny_encoder))

    assert [store.similarity_search(text, k=1)[0].page_content for text in texts] == texts


def test_the_retriever_gives_the_hits_with_their_passages_in_reading_order(demo_index):
    found = XLNetRetriever(index=demo_index, k=3).invoke(QUERY)

    hits = demo_index.search(QUERY, 3)
    assert ids(found) == ids(hits) == [document.metadata["source"] for document in found]
    for document, hit in zip(found, hits, strict=True):
        passages, spans = sorted(hit.passages, key=lambda p: p.start), document.metadata["passages"]
        assert [(s["start"], s["confidence"]) for s in spans] == [
            (p.start, p.confidence) for p in passages
        ]
        assert document.page_content.split("\n\n[...]\n\n") == [p.prompt_text for p in passages]
        assert document.metadata["relevance_score"] == hit.score
        assert document.metadata["type"] == hit.metadata["type"]


def test_options_reach_the_search_by_every_route(demo_index, demo_folder):
    options = {"where": "type = 'txt'", "mode": "bm25"}
    retriever = XLNetRetriever(index=str(demo_folder), search_kwargs=options, full_text=True)
    expected = ids(demo_index.search("harbour", 2, **options))

    found = retriever.invoke("harbour", k=2, verbose=False)

    assert ids(found) == expected
    assert found[0].page_content == demo_index.get(expected[0]).text
    assert ids(asyncio.run(retriever.ainvoke("harbour", k=2))) == expected
    assert list(map(ids, retriever.batch(["harbour", "zzzz"], k=2))) == [expected, []]
    retriever.index.close()


def test_it_works_in_a_chain_and_as_a_tool(demo_index):
    retriever = XLNetRetriever(index=demo_index, k=1)
    (best,) = retriever.invoke(QUERY)
    chain = {"text": retriever | (lambda found: found[0].page_content)} | PromptTemplate(
        template="Read: {text}"
    )

    assert chain.invoke(QUERY).text == f"Read: {best.page_content}"
    assert create_retriever_tool(retriever, "find", "Finds").invoke(QUERY) == best.page_content


def test_mistakes_are_not_ignored(demo_index, tmp_path):
    with pytest.raises(ValueError, match="where"):
        XLNetRetriever(index=demo_index, where="year > 2020")
    with pytest.raises(StorageError, match="holds no index"):
        XLNetRetriever(index=tmp_path)


def test_documents_added_twice_are_held_once(tiny_encoder, tmp_path):
    documents = [
        Document("red kite", metadata={"source": "a.pdf", "page": 1, "title": "Birds"}),
        Document("tide tables", metadata={"source": "a.pdf", "page": 2}),
        Document("the ferry", id="own"),
    ]
    XLNetRetriever.from_documents(documents, tmp_path, tiny_encoder).index.close()

    retriever = XLNetRetriever.from_documents(documents, tmp_path, k=1)

    with retriever.index as index:
        (bird,) = retriever.invoke("birds", mode="bm25")
        assert (len(index), index.get("own").text) == (3, "the ferry")
    assert bird.page_content == "Birds\nred kite"
    assert bird.metadata.items() >= documents[0].metadata.items()


def test_documents_that_share_a_text_are_all_kept(tiny_encoder, tmp_path, caplog):
    documents = [Document("No change.", metadata={"year": year}) for year in (2023, 2024)]
    documents += [Document(" ", id="blank"), Document("", metadata={"title": "Red kite"})]
    XLNetRetriever.from_documents(documents, tmp_path, tiny_encoder).index.close()

    retriever = XLNetRetriever.from_documents(documents, tmp_path, search_kwargs={"mode": "bm25"})

    with retriever.index as index:
        assert len(index) == 3
        assert {found.metadata["year"] for found in retriever.invoke("change")} == {2023, 2024}
        assert retriever.invoke("kite")[0].page_content == "Red kite"
    assert "were empty, and are left out (such as 'blank')" in caplog.text


def test_passages_as_documents_have_ids_of_their_own_and_fit_a_budget(demo_index):
    retriever = XLNetRetriever(index=demo_index, k=6, unit="passage")
    hits = demo_index.search("the pump", 6, unit="passage")

    found = retriever.invoke("the pump")

    assert [d.page_content for d in found] == [hit.passages[0].prompt_text for hit in hits]
    assert [d.metadata["source"] for d in found] == [hit.id for hit in hits]
    assert len({d.id for d in found}) == 6
    assert 0 < len(retriever.invoke("the pump", budget=600)) < 6
