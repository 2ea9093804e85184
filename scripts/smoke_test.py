"""What a user does first, run against an installed package from outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from install import ROOT

PACKAGE = "xlnet_retrieval"
QUERY, TOP_HIT = "how do I restart the pump after a power cut", "pump-manual.md"
SENTENCE = "The café by the harbour serves crème brûlée to the zookeepers."
SMALL_MODEL = {
    "batch_size": 4,
    "micro_batch": 4,
    "held_out_tokens": 200,
    "vocab_size": 400,
    "d_model": 16,
    "n_layer": 2,
    "n_head": 2,
    "d_inner": 24,
}
EMBED = """
from xlnet_retrieval import Encoder, read_corpus, write_embeddings
encoder = Encoder.load()
write_embeddings("vectors.parquet", read_corpus("formats"), encoder)
vector = encoder.embed("The ferry leaves at noon.")
print(float(vector @ vector))
"""
WATCH = """
import pathlib, threading
from xlnet_retrieval import Index
stop = threading.Event()
def edit_once(summary):
    if summary.added:
        stop.set()
    else:
        pathlib.Path("corpus/late.txt").write_text("An osprey.")
timer = threading.Timer(45, stop.set)  # before the watcher would look by itself
timer.start()
with Index.open("xlnet-index") as index:
    index.watch(stop, on_change=edit_once)
    timer.cancel()
    print("late.txt" in index)
"""
IMPORT_ALL_AND_SERVE = f"""
import http.client, importlib, json, pkgutil, threading, urllib.parse
import ir_datasets, pymilvus, ray, {PACKAGE}
from transformers import BertModel
for module in pkgutil.walk_packages({PACKAGE}.__path__, "{PACKAGE}."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)

from {PACKAGE}.server import ServerSettings
from {PACKAGE}.server.listener import Listener
listener = Listener({PACKAGE}.Index.open("xlnet-index"), ServerSettings(), "127.0.0.1", 0)
thread = threading.Thread(target=listener.run, daemon=True)
thread.start()
connection = http.client.HTTPConnection(urllib.parse.urlsplit(listener.url).netloc, timeout=300)
body = json.dumps({{"query": {QUERY!r}}})
headers = {{"Content-Type": "application/json", "Authorization": "Bearer " + listener.own_token}}
connection.request("POST", "/search", body, headers)
print(json.load(connection.getresponse())["hits"][0]["id"])
listener.stop()
thread.join()
"""
ASK_BY_MCP = f"""
import asyncio, os, sys
from mcp import Client, StdioServerParameters
arguments = ["-m", "{PACKAGE}", "mcp"]
command = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
async def ask():
    async with Client(command, read_timeout_seconds=300) as client:
        return await client.call_tool("search", {{"query": {QUERY!r}}})
print(asyncio.run(ask()).structured_content["passages"][0]["id"])
"""
# For each extra that brings a library, Python's arguments for something that needs it.
USES = {
    "ir-datasets": ("-m", PACKAGE, "index", "irds:absent"),
    "langchain": ("-c", f"import {PACKAGE}.integrations.langchain"),
    "llamaindex": ("-c", f"import {PACKAGE}.integrations.llamaindex"),
    "mcp": ("-m", PACKAGE, "mcp"),
    "milvus": ("-m", PACKAGE, "index", "corpus", "--index", "new", "--vectors", "milvus:absent.db"),
    "mteb": ("-c", f"import {PACKAGE}.integrations.mteb"),
    "pyterrier": ("-c", f"import {PACKAGE}.integrations.pyterrier"),
    "ray": ("-m", PACKAGE, "index", "corpus", "--ray", "auto"),
    "sentence-transformers": ("-c", f"import {PACKAGE}.integrations.sentence_transformers"),
    "server": ("-m", PACKAGE, "serve"),
    "transplant": ("-m", PACKAGE, "transplant", "absent", "--output", "transplanted"),
}


def require(condition: bool, error: str) -> None:
    if not condition:
        sys.exit(f"Install check failed: {error}")


def attempt(*command: str | Path, cwd: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=900)


def run(*command: str | Path, cwd: Path) -> str:
    done = attempt(*command, cwd=cwd)
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def write_formats(folder: Path) -> set[str]:
    """Write SENTENCE in each format that a library reads for us, and return the documents' ids."""
    import docx
    import matplotlib
    import openpyxl
    import pptx
    from matplotlib.figure import Figure

    folder.mkdir()
    for name, text, encoding in (
        ("ignored.txt", SENTENCE, "utf-8"),
        ("windows.txt", SENTENCE, "cp1252"),
        ("page.html", f"<meta charset=utf-8><p>{SENTENCE}</p>", "utf-8"),
        ("notes.md", f"---\ntags: [food]\n---\n# The *menu*\n\n{SENTENCE}", "utf-8"),
        ("paper.tex", f"\\section{{Men\\'u}}\n{SENTENCE}", "utf-8"),
        ("table.csv", f"id,text\ncsv-row,{SENTENCE}\n", "utf-8"),
        ("list.json", json.dumps([{"id": "json-row", "text": SENTENCE}]), "utf-8"),
    ):
        (folder / name).write_text(text, encoding=encoding)
    letter = docx.Document()
    letter.add_paragraph(SENTENCE)
    letter.save(str(folder / "letter.docx"))
    book, deck = openpyxl.Workbook(), pptx.Presentation()
    book.active.append([SENTENCE])
    book.save(folder / "sheet.xlsx")
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = SENTENCE
    deck.save(str(folder / "deck.pptx"))
    figure = Figure()
    figure.text(0, 0.5, SENTENCE)
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # which keeps the text as text
        figure.savefig(folder / "poster.pdf")
    unlisted = {"ignored.txt", "table.csv", "list.json"}
    return {path.name for path in folder.iterdir()} - unlisted | {"csv-row", "json-row"}


def check_main_job(python: Path, folder: Path) -> None:
    """Run index, search, run, evaluate, embed() and pretrain in `folder`, which is made."""
    shutil.copytree(ROOT / "demo", folder)
    formats = write_formats(folder / "formats")

    def retrieve(*arguments: str) -> str:
        return run(python.with_name("xlnet-retrieve"), *arguments, cwd=folder)

    def search(*arguments: str) -> list[str]:
        return [hit["id"] for hit in json.loads(retrieve("search", *arguments, "--json"))]

    origin = Path(run(python, "-c", f"import {PACKAGE}; print({PACKAGE}.__file__)", cwd=folder))
    require(origin.is_relative_to(python.parents[1]), f"the package came from {origin}")

    retrieve("index", "corpus", "formats", "--exclude", "ignored.*", "--strict")
    found = search(QUERY)
    require(found[:1] == [TOP_HIT], f"{QUERY!r} found {found}, not {TOP_HIT} first")
    found = search("zookeepers", "--mode", "bm25")
    require(set(found) == formats, f"of {sorted(formats)}, a search found {sorted(found)}")

    retrieve("run", "queries.tsv", "--output", "knrm.run")
    retrieve("run", "queries.tsv", "--output", "bm25.run", "--mode", "bm25")
    table = retrieve("evaluate", "bm25.run", "knrm.run", "--qrels=qrels.txt", "--plot=runs.png")
    require("ndcg@20" in table.lower(), f"evaluate printed no NDCG@20:\n{table}")

    require(run(python, "-c", WATCH, cwd=folder) == "True", "a watcher missed a new file")

    square = float(run(python, "-c", EMBED, cwd=folder))
    require(abs(square - 1) < 1e-3, f"an embedding's squared length is {square}, not 1")

    settings = [f"--set={key}={value}" for key, value in SMALL_MODEL.items()]
    retrieve("pretrain", "corpus", "--output", "model", "--steps", "2", *settings)
    require((folder / "model" / "model.safetensors").exists(), "pretrain saved no model")


def check_missing_extra(extra: str, python: Path, folder: Path) -> None:
    done = attempt(python, *USES[extra], cwd=folder)
    named = done.returncode == 1 and done.stderr.strip().endswith(f'pip install ".[{extra}]"')
    require(named, f"without the extra {extra}, no install command is given:\n{done.stderr}")
    quiet = USES[extra][0] == "-c" or "Traceback" not in done.stderr
    require(quiet, f"without the extra {extra}, a command ends in a traceback:\n{done.stderr}")


def check_extras(python: Path, folder: Path) -> None:
    """Import each extra and each of our modules, and search `folder`'s index by HTTP and MCP."""
    found = run(python, "-c", IMPORT_ALL_AND_SERVE, cwd=folder)
    require(found.endswith(TOP_HIT), f"the server found {found}, not {TOP_HIT} first")
    found = run(python, "-c", ASK_BY_MCP, cwd=folder)
    require(found == TOP_HIT, f"the MCP server found {found}, not {TOP_HIT} first")
