import base64
import json
from dataclasses import asdict

import numpy as np
import openai
import pytest
from tiny_models import PROSE

from xlnet_retrieval import Document
from xlnet_retrieval.index.folder import write_lock

JSON = {"Content-Type": "application/json"}
ODD_IDS = ["a/b", "a/../b", "/", "..", "a%2Fb", "a b+c&id=d#e?", "line\nbreak", "🙂", "007", "7"]


def as_json(hits):
    """A passage's section is a tuple in Python, and an array in JSON."""
    return json.loads(json.dumps(list(map(asdict, hits))))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "bm25", "k": 2, "passages": 1, "context": 80},
        {"mode": "dense", "where": "type = 'md'"},
        {"mode": "hybrid", "phrase": "sea wall"},
        {"phrase": ["the", "flood"], "rerank_depth": 1},
        {"query": "", "phrase": "sea wall"},
        {"min_similarity": 1},
    ],
)
def test_search_gives_what_python_gives(client, demo, options):
    options = {"query": "the flood", **options}

    hits = client.post("/search", json=options).json()["hits"]

    assert hits == as_json(demo.search(**options))
    assert bool(hits) != ("min_similarity" in options)


def test_a_whole_number_may_have_a_point(client):
    assert len(client.post("/search", json={"query": "a", "k": 2.0}).json()["hits"]) == 2


def test_similar_explain_and_info_give_what_python_gives(client, demo):
    likeness = {"id": "pump-manual.md", "k": 3, "where": "type = 'txt'"}
    question = {"id": "pump-manual.md", "query": "power cut"}

    similar = client.post("/similar", json=likeness).json()["hits"]

    assert len(similar) == 3 and similar == as_json(demo.similar(**likeness))
    assert client.post("/explain", json=question).json() == asdict(demo.explain(**question))
    assert client.get("/info").json()["documents"] == 8
    assert client.get("/health").json() == {"status": "ok"}


def test_offsets_count_code_points(start, empty):
    text = "🙂🙂 İzmir… ﬁne 東京 lighthouse. The end."
    empty.add([Document("a", text, "🙂 lighthouses")])
    client, at = start(), text.index("lighthouse")

    (hit,) = client.post("/search", json={"query": "lighthouse", "marks": True}).json()["hits"]
    wanted = {"id": "a", "start": 2, "end": 10**30, "highlight": "lighthouse"}
    part = client.get("/documents", params=wanted).json()

    assert (hit["marks"]["title"], hit["marks"]["length"]) == ([[2, 13]], len(text))
    assert hit["marks"]["passages"] == [[[at, at + 10]]]
    assert (part["text"], part["end"], part["highlights"]) == (text[2:], len(text), [[at, at + 10]])


def test_documents_with_any_id_are_added_got_and_deleted(start, empty, refused):
    client = start(writable=True)
    documents = [
        {"id": id, "text": f"text {n}", "metadata": {"n": n}} for n, id in enumerate(ODD_IDS)
    ]

    added = client.post("/documents", json={"documents": [*documents, {"id": "e", "text": " "}]})

    assert (added.json()["added"], added.json()["empty"]) == (len(ODD_IDS), ["e"])
    for document in documents:
        assert (
            document.items()
            <= client.get("/documents", params={"id": document["id"]}).json().items()
        )
    assert client.delete("/documents", params={"id": [*ODD_IDS[1:], "x"]}).json() == {"deleted": 9}
    assert refused(client.get("/documents", params={"id": ".."})) == (404, "id")
    assert [hit.id for hit in empty.search("text")] == ["a/b"]


def test_sections_are_taken_obeyed_and_given_back(start, empty):
    client = start(writable=True)
    sections = [
        {"start": 0, "level": 1, "heading": "Tides"},
        {"start": 18, "level": 2, "heading": "Dues"},
    ]
    document = {"id": "a", "text": "Tides\n\nLow water\n\nDues\n\nPay now", "sections": sections}

    client.post("/documents", json={"documents": [document]})

    assert client.get("/documents", params={"id": "a", "start": 20}).json()["sections"] == sections
    assert empty.info()["passages"] == 2


def test_odd_but_valid_json_is_stored_and_comes_back(start):
    client, deep = start(writable=True), json.loads("[" * 300 + "]" * 300)
    document = {"id": "a", "text": "half \ud83d a\0 pair", "metadata": {"deep": deep, "n": np.nan}}

    client.post("/documents", content=json.dumps({"documents": [document]}), headers=JSON)
    found = client.post("/search", content='\ufeff{"query": "pair"}'.encode(), headers=JSON)

    (hit,) = found.json()["hits"]
    assert hit["metadata"] == {"deep": deep, "n": None}
    assert hit["passages"][0]["text"] == "half \ufffd a\0 pair"


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        ({"id": 7}, "id"),
        ({"id": ""}, "id"),
        ({"page_starts": [3]}, "page_starts"),
        ({"sections": [{"start": 4, "level": 1, "heading": "Past the end"}]}, "sections"),
        ({"sections": [{"start": 0, "level": 0, "heading": "bad"}]}, "sections"),
        ({"sections": [{"start": 0, "level": 1}]}, "sections[0].heading"),
        ({"metadata": {"a": json.loads("[" * 600 + "]" * 600)}}, "metadata"),
        ({"source": "/a/file"}, "source"),
    ],
)
def test_one_bad_document_refuses_the_whole_request(start, empty, refused, bad, field):
    documents = [{"id": "a", "text": "good"}, {"id": "b", "text": "bad", **bad}]

    response = start(writable=True).post("/documents", json={"documents": documents})

    assert refused(response) == (400, f"documents[1].{field}")
    assert len(empty) == 0


def test_a_write_is_refused_while_another_program_writes(start, empty):
    client = start(writable=True)

    with write_lock(empty.shards.head.folder):
        response = client.delete("/documents", params={"id": "a"})

    assert response.status_code == 409 and "another program" in response.text


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/search", {}, 400, "query"),
        ("/search", {"query": " "}, 400, "query"),
        ("/search", {"query": 7}, 400, "query"),
        ("/search", {"query": "a" * 250_001}, 400, "query"),
        ("/search", {"phrase": "a", "min_similarity": 0}, 400, "query"),
        ("/search", {"query": "a", "k": 0}, 400, "k"),
        ("/search", {"query": "a", "k": 1.5}, 400, "k"),
        ("/search", {"query": "a", "k": True}, 400, "k"),
        ("/search", {"query": "a", "k": 1001}, 400, "k"),
        ("/search", {"query": "a", "rerank_depth": 1001}, 400, "rerank_depth"),
        ("/search", {"query": "a", "mode": "fast"}, 400, "mode"),
        ("/search", {"query": "a", "where": "year >"}, 400, "where"),
        ("/search", {"query": "a", "phrase": ["a", " "]}, 400, "phrase[1]"),
        ("/search", {"query": "a", "min_similarity": np.nan}, 400, "min_similarity"),
        ("/search", {"query": "a", "top_k": 3}, 400, "top_k"),
        ("/search", ["a"], 400, "body"),
        ("/search", b'{"query": ', 400, "body"),
        ("/search", b'{"query": "\xff"}', 400, "body"),
        ("/search", b"[" * 100_000, 400, "body"),
        ("/search", b"", 400, "body"),
        ("/similar", {"id": "none\ud83d"}, 404, "id"),
        ("/similar", {"id": "pump-manual.md", "where": ""}, 400, "where"),
        ("/explain", {"query": "a", "id": "pump-manual.md", "where": "year >"}, 400, "where"),
        ("/explain", {"query": "a", "id": "none"}, 404, "id"),
        ("/embed", {"texts": []}, 400, "texts"),
        ("/embed", {"texts": ["a", None]}, 400, "texts[1]"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, 400, "input"),
        ("/v1/embeddings", {"input": "a", "dimensions": 8}, 400, "dimensions"),
        ("/nowhere", {}, 404, None),
        ("/info", {}, 405, None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_request_gets_a_4xx_that_names_the_field(client, refused, path, body, status, field):
    content = body if isinstance(body, bytes) else json.dumps(body)

    assert refused(client.post(path, content=content, headers=JSON)) == (status, field)


@pytest.mark.parametrize(
    ("query", "field"), [("", "id"), ("id=a&start=-1", "start"), ("id=a&start=2&end=1", "end")]
)
def test_a_bad_query_string_names_the_field(client, refused, query, field):
    assert refused(client.get(f"/documents?{query}")) == (400, field)


def test_embed_gives_what_python_gives(client, demo):
    texts = ["red kite", ""]
    for kind, embed in (("document", demo.encoder.embed), ("query", demo.encoder.embed_queries)):
        vectors = client.post("/embed", json={"texts": texts, "kind": kind}).json()["vectors"]

        np.testing.assert_array_equal(vectors, embed(texts))


@pytest.fixture(scope="module")
def official(serving, demo):
    token = "a-token-for-the-tests"
    with serving(demo, token=token) as ours:
        direct = openai.DefaultHttpxClient(trust_env=False)  # never through a proxy
        with openai.OpenAI(base_url=f"{ours.url}/v1", api_key=token, http_client=direct) as theirs:
            yield theirs


@pytest.mark.parametrize("encoding", [openai.omit, "float", "base64"])
def test_the_openai_client_gets_the_vectors_of_whole_texts(official, demo, encoding):
    texts = ["red kite", PROSE, "put <sep> before 東京 🙂"]

    found = official.embeddings.create(model="any", input=texts, encoding_format=encoding)

    vectors = [item.embedding for item in found.data]
    if encoding == "base64":  # the client decodes it only when the choice was its own
        vectors = [np.frombuffer(base64.b64decode(vector), "<f4") for vector in vectors]
    np.testing.assert_array_equal(vectors, demo.encoder.embed(texts))
    assert [item.index for item in found.data] == [0, 1, 2]
    assert found.usage.total_tokens > 8192  # OpenAI's own limit


def test_the_openai_client_reads_our_model_and_our_errors(official, demo):
    (model,) = official.models.list()
    one = official.embeddings.create(model=model.id, input="red kite", user="me")

    assert one.model == demo.encoder.name
    assert one.usage.prompt_tokens == len(demo.encoder.embed_tokens("red kite").ids)
    np.testing.assert_array_equal(one.data[0].embedding, demo.encoder.embed("red kite"))
    with pytest.raises(openai.BadRequestError, match="token ids") as caught:
        official.embeddings.create(model="any", input=[[1, 2]])
    assert caught.value.param == "input"
    with pytest.raises(openai.AuthenticationError):
        official.with_options(api_key="wrong").models.list()


def test_the_openai_client_can_look_the_model_up(official, demo):
    assert official.models.retrieve(demo.encoder.name).id == demo.encoder.name
    with pytest.raises(openai.NotFoundError):
        official.models.retrieve("another")


def test_a_client_that_names_another_of_our_models_gets_no_vectors(official):
    with pytest.raises(openai.NotFoundError, match="xlnet-mini-v1"):
        official.embeddings.create(model="xlnet-mini-v1", input="High tide.")


@pytest.mark.parametrize(("kind", "is_query"), [("query", True), ("passage", False), (None, False)])
def test_input_type_says_that_a_text_is_a_query(client, demo, monkeypatch, kind, is_query):
    monkeypatch.setattr(demo.encoder, "embed_queries", lambda texts: np.zeros((1, 32)))

    answer = client.post("/v1/embeddings", json={"input": "High tide.", "input_type": kind})

    assert any(answer.json()["data"][0]["embedding"]) != is_query


def test_a_request_filters_by_confidence_but_cannot_name_a_reranker(client, demo, refused):
    def search(**more):
        return client.post("/search", json={"query": "the pump", "unit": "passage", **more})

    chances = [hit["passages"][0]["confidence"] for hit in search().json()["hits"]]
    kept = search(min_confidence=max(chances), keep_duplicates=True).json()["hits"]

    assert [hit["passages"][0]["confidence"] for hit in kept] == [max(chances)]
    assert refused(search(reranker="someone/model")) == (400, "reranker")
    assert refused(search(mode="bm25", min_confidence=0.5)) == (400, "min_confidence")
