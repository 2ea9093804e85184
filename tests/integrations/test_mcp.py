"""`xlnet-retrieve mcp`, through the official client."""

import json
import os
import sys
from contextlib import contextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client
from sample_files import pdf
from tiny_models import DEMO

from xlnet_retrieval import Document, Index, Section, read_corpus
from xlnet_retrieval.integrations.mcp import create_server

MANUAL = DEMO / "corpus" / "pump-manual.md"


class Agent:
    def __init__(self, portal, client):
        self.tools = portal.call(client.list_tools).tools
        self._call = partial(portal.call, client.call_tool)

    def call(self, tool, **arguments):
        result = self._call(tool, arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, **arguments):
        result = self._call(tool, arguments)
        assert result.is_error
        return result.content[0].text


@contextmanager
def connected(server, **options):
    client = Client(server, read_timeout_seconds=300, **options)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Agent(portal, client)


@pytest.fixture(scope="module")
def home(ranking_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    (folder / "tides.pdf").write_bytes(pdf("Low water.", "High water at Kittiwake Point."))
    (folder / "secret.txt").write_text("Never indexed.")
    with Index.create(folder / "xlnet-index", ranking_encoder) as index:
        index.add(
            read_corpus([MANUAL, DEMO / "corpus" / "ferry-inquiry.txt", folder / "tides.pdf"])
        )
    return folder


@pytest.fixture(scope="module")
def agent(home):
    """A client of the command in a process of its own, which logs what it imports."""
    arguments = ["-X", "importtime", "-m", "xlnet_retrieval", "mcp"]
    command = StdioServerParameters(
        command=sys.executable, args=arguments, env=dict(os.environ), cwd=home
    )
    with (
        (home / "log").open("w") as log,
        connected(stdio_client(command, log), mode="legacy") as it,
    ):
        yield it


def test_three_read_only_tools_describe_every_argument(agent):
    required = {tool.name: tool.input_schema.get("required") for tool in agent.tools}

    assert required == {"search": ["query"], "read": ["id"], "info": None}
    for tool in agent.tools:
        assert tool.annotations.read_only_hint and tool.description and tool.output_schema
        assert all(each["description"] for each in tool.input_schema["properties"].values())


def test_search_gives_the_librarys_passages_within_the_budget_and_without_torch(agent, home):
    found = agent.call("search", query="restart the pump", budget=400)

    with Index.open(home / "xlnet-index") as index:
        hits = index.search("restart the pump", unit="passage", budget=400)
        tokens = sum(index.shards.count_tokens(p["text"]) for p in found["passages"])
    assert [(p["id"], p["text"]) for p in found["passages"]] == [
        (hit.id, hit.passages[0].prompt_text) for hit in hits
    ]
    assert 0 < found["tokens"] == tokens <= 400 and "Raise `budget`" in found["notes"][0]
    imported = {line.split()[-1] for line in (home / "log").read_text().splitlines() if line}
    assert "onnxruntime" in imported and "torch" not in imported


def test_a_passage_names_its_source_section_page_and_line(agent):
    (passage,) = agent.call("search", query="impeller", where="type = 'md'", k=1)["passages"]
    (paged,) = agent.call("search", query="water", phrase="Kittiwake Point", k=1)["passages"]

    line = MANUAL.read_text(encoding="utf-8").splitlines()[passage["line"] - 1]
    path, text = passage["text"].split("\n", 1)
    assert path == " > ".join(passage["section"])
    assert passage["source"] == str(MANUAL) and text.splitlines()[0] in line
    assert text in agent.call("read", id=MANUAL.name, section=passage["section"])["text"]
    assert line in agent.call("read", id=MANUAL.name, lines=passage["line"])["text"]
    assert (paged["id"], paged["page"], paged["line"]) == ("tides.pdf", 2, None)


def test_read_goes_on_to_the_end_of_a_document(agent):
    parts = [agent.call("read", id=MANUAL.name, max_characters=900)]
    while "next" in parts[-1]:
        parts.append(agent.call("read", **parts[-1]["next"], max_characters=900))

    assert "".join(part["text"] for part in parts) == MANUAL.read_text(encoding="utf-8")
    assert len(parts) > 2 and max(len(part["text"]) for part in parts) <= 900
    assert parts[0]["metadata"]["type"] == "md" and "outline" not in parts[1]
    heading = parts[0]["outline"][2]
    section = agent.call("read", id=MANUAL.name, section=heading["heading"])
    assert (section["start"], section["end"]) == (heading["start"], heading["end"])


@pytest.mark.parametrize("context", [300, 10**9])
def test_reading_around_a_passage_keeps_it_in_view(agent, context):
    around = {"start": 1400, "end": 1500, "context": context, "max_characters": 1000}

    part = agent.call("read", id=MANUAL.name, **around)

    assert part["start"] <= 1250 and part["end"] >= 1650 and len(part["text"]) <= 1000


def test_info_offers_filters_that_search_takes(agent):
    facts = agent.call("info")

    assert (facts["documents"], facts["pending"]) == (3, 0)
    assert facts["fields"]["type"]["count"] == 3
    for where in facts["fields"]["path"]["common"]:
        assert len({p["id"] for p in agent.call("search", query="a", where=where)["passages"]}) == 1


def test_only_what_the_index_holds_is_served(agent, home):
    for name in ("secret.txt", str(home / "secret.txt"), "../secret.txt", str(home / "tides.pdf")):
        assert "no indexed document" in agent.error("read", id=name)
    assert "no indexed" not in agent.error("read", id="tides.pdf", index=str(home))
    (home / "tides.pdf").unlink()
    assert "Kittiwake" in agent.call("read", id="tides.pdf")["text"]


def test_a_mistake_gets_an_answer_that_says_what_to_do(agent):
    assert "column 8" in agent.error("search", query="pump", where="type = pdf")
    assert "It takes: query, k, budget, where" in agent.error("search", query="a", filter="a = 1")
    assert "less than or equal to 20000" in agent.error("search", query="pump", budget=10**6)
    assert "the query is empty" in agent.error("search", query=" ")
    assert "Its sections are" in agent.error("read", id=MANUAL.name, section="zebra")
    assert "no section '[1]'" in agent.error("read", id=MANUAL.name, section="[1]")
    assert agent.call("search", query="pump", phrase="[1]")["passages"] == []
    unknown, nothing = agent.call("search", query="pump", where="tyep = 'md'")["notes"]
    assert "Did you mean 'type'" in unknown and "Loosen `where`" in nothing


def test_several_indexes_are_one_and_new_documents_count_as_pending(tiny_encoder, tmp_path):
    a, b = names = [str(tmp_path / name) for name in "ab"]
    for name, text in zip(names, ("Kites nest here.", "Gulls nest there. " * 20), strict=True):
        with Index.create(name, tiny_encoder) as index:
            index.add([Document("birds", text)])
    with Index.open(names, tiny_encoder) as both, connected(create_server(both)) as agent:
        with Index.open(b, tiny_encoder) as index:
            index.add([Document("late", "A puffin came.")], words_only=True)
        found, facts = agent.call("search", query="puffin", mode="bm25"), agent.call("info")
        part = agent.call("read", id="birds", index=b, max_characters=100)

        assert [(p["id"], p["index"]) for p in found["passages"]] == [("late", b)]
        assert (found["pending"], facts["pending"], facts["indexes"]) == (1, 1, {a: 1, b: 2})
        assert agent.call("read", **part["next"])["text"].startswith(("Gulls", "nest"))
        assert all(name in agent.error("read", id="birds") for name in names)


def test_no_document_makes_a_result_long(index):
    sections = [Section(10 * n, 1 + n % 3, f"{n} " + "long " * 200) for n in range(300)]
    metadata = {f"field {n}": "value " * 40 for n in range(300)}
    index.add([Document("huge", "Some word " * 300, "title " * 500, metadata, sections=sections)])

    with connected(create_server(index)) as agent:
        results = [agent.call("search", query="word"), agent.call("read", id="huge")]
        results += [agent.call("info"), agent.error("read", id="huge", section="long")]

    assert max(len(json.dumps(result)) for result in results) < 25_000
    assert "250 more headings are not shown." in results[1]["notes"]


@pytest.mark.parametrize("nothing", [None, ""])
def test_null_or_an_empty_string_leaves_an_optional_argument_out(agent, nothing):
    needed = {"search": {"query": "pump"}, "read": {"id": "pump-manual.md"}}
    for tool in (tool for tool in agent.tools if tool.name in needed):
        blanks = dict.fromkeys(tool.input_schema["properties"], nothing)

        given = agent.call(tool.name, **blanks | needed[tool.name])

        assert given == agent.call(tool.name, **needed[tool.name])
    assert "query" in agent.error("search", query=nothing)


def test_search_says_how_likely_an_answer_is_and_what_it_corrected(encoder, folder):
    with Index.create(folder, encoder) as index:
        index.add(read_corpus(MANUAL))
        with connected(create_server(index)) as agent:
            found = agent.call("search", query="how do I restrat the pump after a power cut")
            lost = agent.call("search", query="who won the chess final", k=2)
            none = agent.call("search", query="who won the chess final", min_confidence=0.3)

    assert found["passages"][0]["confidence"] > 0.5
    assert found["passages"][0]["text"].startswith(found["passages"][0]["title"])
    assert found["notes"] == ["Searched with 'restart' for 'restrat', which no document has."]
    assert (len(lost["passages"]), none["passages"]) == (2, [])
    assert all(each["notes"][0].startswith("Nothing seems to answer") for each in (lost, none))


def test_a_sharded_index_gives_what_a_plain_one_does(ranking_encoder, tmp_path):
    results = []
    for shards in (None, 2):
        with Index.create(tmp_path / str(shards), ranking_encoder, shards=shards) as index:
            index.add(Document(f"n{n}", f"Pump {n} was mended.", "", {"n": n}) for n in range(6))
            with connected(create_server(index)) as agent:
                (found,) = agent.call("search", query="pump 4", k=1, mode="bm25")["passages"]
                results.append((found, agent.call("read", id="n4"), agent.call("info")))

    assert results[0] == results[1]
    assert results[1][0]["id"] == "n4"
