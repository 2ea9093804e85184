"""Every example of every page is run, or else parsed by the code that would run it.

Examples run in a folder that holds the files they name (see `samples`). Commands get a tiny model
as the default and Python gets the real one; training is cut to a step. An example is only parsed if
it reaches another machine, names what is not in that folder, or has <!-- not run: why --> above it.
Those that need a server are run by server/test_manual.py.
"""

import doctest
import json
import re
import runpy
import shutil
import socket
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from doc_examples import (
    ELSEWHERE,
    PROGRAM,
    blocks,
    calls,
    check_call,
    check_python,
    inline_commands,
)
from sample_files import pdf
from tiny_models import DEMO, ROOT
from tiny_runs import SMALL

import xlnet_retrieval
from xlnet_retrieval import Encoder, Index, errors, read_corpus, read_queries, write_run
from xlnet_retrieval.cli import main
from xlnet_retrieval.evaluation import read_qrels
from xlnet_retrieval.model import builtin
from xlnet_retrieval.train.finetuning.settings import chosen_settings
from xlnet_retrieval.train.pretraining.settings import chosen_values

# Imported now, so that no help text is written while a test has another default model.
COMMANDS = list(main.commands.values())
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").rglob("*.md")),
    DEMO / "README.md",
]
WHOLLY_RUN = (
    "README.md",
    "guide.md",
    "embedding.md",
    "evaluation.md",
    "filters.md",
)  # but for `serve`
REMOTE_LIBRARIES = ("ir_datasets", "pymilvus", "ray")  # which connect without Python's sockets too
OUTPUTS = ("output", "output_run", "plot", "folder")
FIXED_AT_CREATION = ("model", "segment_length", "memory_length", "no_memory", "layer")


def pages_with(*languages):
    def has_one(page):
        return any(block.language in languages for block in blocks(read(page)))

    chosen = [page for page in PAGES if not languages or has_one(page)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: str(page.relative_to(ROOT)))


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def samples(tiny_encoder, tmp_path_factory):
    """The demo's openings, under the names that the pages use."""
    folder = tmp_path_factory.mktemp("samples")
    files = {f"papers/{d.id}": d.text[:1000] for d in read_corpus(DEMO / "corpus")}
    files["papers/drafts/old.md"] = "An old draft."
    files |= {name.replace("papers", "corpus", 1): text for name, text in files.items()}
    queries, qrels = read_queries(DEMO / "queries.tsv"), read_qrels(DEMO / "qrels.txt")
    judged = [f"{q}\t{d}\t{grade}" for q, row in qrels.items() for d, grade in row.items()]
    minutes = [f"m{n},The council met on day {n} and approved the budget." for n in range(42)]
    files |= {
        "papers/minutes.csv": "\n".join(["id,text", *minutes]),  # so that finetune holds two out
        "artikel/hafen.txt": "Die Fähren liegen im Hafen.",
        "notes.jsonl": json.dumps({"id": "n1", "text": "Harbour dues rise.", "year": 2021}),
        "survey.csv": "respondent,likes,dislikes\nr1,the ferry,the rain",
        "queries.tsv": read(DEMO / "queries.tsv"),
        "queries.jsonl": "\n".join(json.dumps({"_id": q, "text": t}) for q, t in queries.items()),
        "qrels.txt": read(DEMO / "qrels.txt"),
        "qrels/test.tsv": "\n".join(["query-id\tcorpus-id\tscore", *judged]),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "papers" / "tides.pdf").write_bytes(pdf("High water is at noon."))
    for name in ("my-model", "my-pretrained-model"):
        tiny_encoder.save(folder / name)
    with Index.create(folder / "xlnet-index", tiny_encoder) as index:
        index.add(read_corpus(folder / "papers"))
        run = {name: index.search(text, mode="bm25", passages=0) for name, text in queries.items()}
    for name in ("baseline", "bm25", "hybrid", "knrm"):
        write_run(folder / f"{name}.run", run)
    return folder


@pytest.fixture
def workspace(samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    shutil.copytree(DEMO, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    for name in ("getaddrinfo", "create_connection"):
        monkeypatch.setattr(socket, name, lambda *to, **_: pytest.fail(f"an example called {to}"))
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    for name in ("IR_DATASETS_HOME", "PYTERRIER_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))

    def find_local_spec(module):
        """Our code asks for each of them before it imports it."""
        if module in REMOTE_LIBRARIES:
            pytest.fail(f"an example would use {module}")
        return find_spec(module)

    monkeypatch.setattr(errors, "find_spec", find_local_spec)
    pretrain, finetune = xlnet_retrieval.pretrain, xlnet_retrieval.finetune

    def brief_pretrain(corpus, output, *, preset=None, config=None, settings=None, **options):
        continuing = options.get("from_model") is not None
        chosen_values(preset, continuing, config, settings or {})
        shutil.rmtree(output, ignore_errors=True)  # examples are alternatives, not one run
        small = {"batch_size": 2, "micro_batch": 2} if continuing else SMALL
        return pretrain(corpus, output, settings=small | {"steps": 1}, **options)

    def brief_finetune(corpus, output, *, config=None, settings=None, **options):
        chosen_settings(config, settings or {})
        shutil.rmtree(output, ignore_errors=True)
        return finetune(corpus, output, settings={"steps": 1, "batch_size": 2}, **options)

    monkeypatch.setattr(xlnet_retrieval, "pretrain", brief_pretrain)
    monkeypatch.setattr(xlnet_retrieval, "finetune", brief_finetune)


def why_not_run(call, context):
    if call.words[0] != PROGRAM or context is None:
        return "another program"
    if ELSEWHERE.search(" ".join(call.words)):
        return "elsewhere"
    for name, value in context.params.items():
        for item in value if isinstance(value, tuple) else [value]:
            is_path = isinstance(item, Path) or name in ("runs", "model", "from_model", "donor")
            written = name in OUTPUTS and (name != "folder" or context.command.name == "index")
            if is_path and item and not written and str(item) != "-" and not Path(item).exists():
                assert not str(item).startswith("demo"), f"{item} is not in the repository"
                return f"no {item}"
    return None


def run_script(script, marked=False):
    """Returns how many commands ran, and why the others did not."""
    ran, reasons = 0, []
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for call in calls(script):
        context = check_call(call.words)
        if reason := "marked" if marked else why_not_run(call, context):
            reasons.append(reason)
            continue
        given = context.params
        if context.command.name == "index" and any(given.get(n) for n in FIXED_AT_CREATION):
            shutil.rmtree(given["folder"], ignore_errors=True)
        stdin = "A piped report." if call.piped else None
        result = CliRunner().invoke(main, call.words[1:], stdin, catch_exceptions=False)
        assert result.exit_code == 0, f"{' '.join(call.words)}\n{result.output}"
        if call.stdout:
            Path(Path(call.stdout).name).write_bytes(result.stdout_bytes)  # never outside
        ran += 1
    return ran, reasons


@pages_with("sh")
def test_the_commands_run_or_parse(page, workspace, samples, monkeypatch):
    for module in ("encoder.encoder", "model.builtin"):
        monkeypatch.setattr(f"xlnet_retrieval.{module}.DEFAULT_MODEL", samples / "my-model")
    if page == ROOT / "README.md":  # which starts from nothing
        shutil.rmtree("xlnet-index")

    results = [run_script(b.text, b.marked) for b in blocks(read(page)) if b.language == "sh"]

    ran, reasons = sum(count for count, _ in results), [r for _, some in results for r in some]
    print(f"{page.name}: {ran} ran, and these were only parsed: {reasons}")
    # A page whose every command lacks a sample file has not been tested at all.
    assert ran or set(reasons) <= {"another program", "elsewhere", "marked"}
    if page.name in WHOLLY_RUN:
        assert ran and set(reasons) <= {"another program", "elsewhere"}


@pages_with("python", "pycon")
def test_the_python_examples_run(page, encoder, workspace, monkeypatch):
    load = Encoder.load

    def load_once(name=None, **options):
        usual = name in (None, builtin.DEFAULT_MODEL) and set(options.values()) <= {None, "auto"}
        return encoder if usual else load(name, **options)

    monkeypatch.setattr(Encoder, "load", load_once)
    names = {}
    for block in blocks(read(page)):
        runs = not block.marked and not ELSEWHERE.search(block.text)
        if block.language in ("python", "pycon") and page.name != "server.md":
            assert runs or block.marked, f"this would not be run; mark it, with why:\n{block.text}"
        # The reference's are the docstrings' own, which test_doctests.py runs.
        if block.language == "pycon" and runs and page.name != "reference.md":
            public = {name: getattr(xlnet_retrieval, name) for name in xlnet_retrieval.__all__}
            example = doctest.DocTestParser().get_doctest(block.text, public, page.name, None, 0)
            assert doctest.DocTestRunner().run(example) == (0, len(example.examples))
        elif block.language == "python":
            check_python(block.text)
            if runs:
                exec(compile(block.text, page.name, "exec"), names)


@pages_with()
def test_data_and_the_commands_in_running_text_parse(page):
    for block in blocks(read(page)):
        assert block.language in (
            "sh",
            "python",
            "pycon",
            "json",
            "toml",
            "text",
            "mermaid",
            "nginx",
            "",
        )
        {"json": json.loads, "toml": tomllib.loads}.get(block.language, str)(block.text)
    for line in inline_commands(read(page)):
        for call in calls(line):
            check_call(call.words, whole=False)


@pytest.mark.parametrize(
    "script",
    [
        "xlnet-retrieve serch kite",
        "xlnet-retrieve search kite --top 3",
        "xlnet-retrieve search kite --json --csv",
        "xlnet-retrieve index demo/corpse",
        "xlnet-retrieve run irds:absent --mode best --output r",
        "cat a | xlnet-retrieve run absent.tsv  # with no output",
        'eval "$(xlnet-retrieve completion csh)"',
        "torchrun --nnodes 2 \\\n  -m xlnet_retrieval pretrain absent/ --preset huge",
        "python indexing/beir.py DATA --splt test",
        "python indexing/absent.py",
        'pip install ".[sever]"',
        "make dmeo",
        "curl 'unclosed",
    ],
)
def test_a_wrong_command_fails(script, workspace):
    with pytest.raises((AssertionError, click.UsageError, OSError, subprocess.CalledProcessError)):
        run_script(script)


@pytest.mark.parametrize(
    "arguments",
    [
        "papers/ --ray auto",
        "papers/ --ray=127.0.0.1:1",
        "papers/ --vectors milvus:vectors.db",
        "irds:absent",
    ],
)
def test_a_command_that_needs_another_machine_is_only_parsed(arguments, workspace):
    assert run_script(f"{PROGRAM} index {arguments}") == (0, ["elsewhere"])


def test_a_wrong_keyword_fails_without_being_run():
    with pytest.raises(TypeError, match="devise"):
        check_python("from xlnet_retrieval import Index\nIndex.open('absent', devise='cuda')")


@pages_with()
def test_links_lead_to_a_page_and_a_heading(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", read(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_is_current_and_whole():
    text = read(ROOT / "docs" / "reference.md")
    written = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["page"]()

    assert text == written, "run: python scripts/write_reference.py"
    methods = [name for kind in (Encoder, Index) for name in vars(kind) if name[0] != "_"]
    options = [p for command in COMMANDS for p in command.params]
    flags = [flag for p in options if not getattr(p, "hidden", True) for flag in p.opts]
    named = set(re.findall(r"[\w-]+", text))
    assert {*xlnet_retrieval.__all__, *methods, *main.commands, *flags} <= named
