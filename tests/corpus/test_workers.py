import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from sample_files import pdf

from xlnet_retrieval.corpus import read_corpus
from xlnet_retrieval.corpus.formats.registry import READERS
from xlnet_retrieval.corpus.workers import pool
from xlnet_retrieval.subprocesses import IdleWorkers

READER = """
import ctypes, os, pathlib, re, signal, time
from xlnet_retrieval.corpus.formats.builder import Content
from xlnet_retrieval.corpus.source import log
from xlnet_retrieval.corpus.workers.pool import parse_in_worker
from xlnet_retrieval.corpus.workers.service import restart_clock

def read(source, stream):
    content = parse_in_worker("moody_reader:parse", stream, source.path, source.limits, source)
    yield source.document_of(content)

def parse(stream, source):
    order = stream.read().decode()
    print("noise from a library", flush=True)
    if order == "die":
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    elif order == "hang":
        re.match("(a+)+$", "a" * 99 + "b")  # native code that holds the GIL
    elif order == "sleep":
        pathlib.Path(source.resolved + ".pid").write_text(str(os.getpid()))
        time.sleep(50)
    elif order == "plod":
        for _ in range(6):
            time.sleep(0.4)
            restart_clock()
    elif order == "warn":
        log.warning("100% odd")
    elif order == "fail":
        raise KeyError("x")
    return Content(str(os.getpid()))
"""


@pytest.fixture(scope="module")
def reader_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    (folder / "moody_reader.py").write_text(READER)
    return folder


@pytest.fixture
def obey(reader_folder, tmp_path, monkeypatch):
    """Read files that tell their reader how to behave. Each text is its worker's process id."""
    monkeypatch.syspath_prepend(reader_folder)
    import moody_reader

    monkeypatch.setitem(READERS, "md", moody_reader.read)

    def read(*orders, **options):
        for number, order in enumerate(orders):
            (tmp_path / f"{number}.md").write_text(order)
        skipped = []
        documents = read_corpus(tmp_path, on_skip=skipped.append, **options)
        return {d.id: int(d.text) for d in documents}, skipped

    return read


def test_one_worker_reads_many_files_and_its_warnings_and_errors_arrive(obey, caplog):
    found, (error,) = obey("fine", "warn", "fail", "fine")
    assert len(found) == 3 and len(set(found.values()) - {os.getpid()}) == 1
    assert "2.md: the md reader failed with KeyError('x')" in str(error)
    assert [(r.name, r.message) for r in caplog.records] == [("xlnet_retrieval.corpus", "100% odd")]


@pytest.mark.parametrize(("order", "cause"), [("die", "crashed"), ("hang", "--parse-timeout")])
def test_a_crash_or_a_hang_costs_only_its_file(obey, tmp_path, order, cause):
    found, (error,) = obey("fine", order, "fine", parse_timeout=2)
    assert list(found) == ["0.md", "2.md"]
    assert error.path == tmp_path / "1.md" and cause in str(error)
    assert not psutil.pid_exists(found["0.md"])


def test_the_limit_is_for_a_page_not_for_the_file(obey):
    found, skipped = obey("plod", parse_timeout=2)
    assert (list(found), skipped) == (["0.md"], [])


def test_a_worker_that_dies_while_idle_costs_nothing(obey):
    worker = psutil.Process(obey("fine")[0]["0.md"])
    worker.kill()
    worker.wait(20)
    found, skipped = obey("fine")
    assert (list(found), skipped) == (["0.md"], [])


def test_threads_get_their_own_files_back(tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.pdf").write_bytes(pdf(f"text {number}"))
    with ThreadPoolExecutor(3) as threads:
        found = threads.map(lambda n: next(iter(read_corpus(tmp_path / f"{n}.pdf"))), range(12))
    assert [document.text for document in found] == [f"text {n}" for n in range(12)]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_a_script_needs_no_main_guard_and_leaves_no_process(tmp_path):
    (tmp_path / "a.txt").write_text("kite")
    (tmp_path / "b.pdf").write_bytes(pdf("tide"))
    script = """
        import psutil, sys
        from xlnet_retrieval import read_corpus
        for name in ("a.txt", "b.pdf"):
            print(*(d.text for d in read_corpus(name)), len(psutil.Process().children()))
        print("pypdfium2" in sys.modules, psutil.Process().children()[0].pid)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    *said, worker = output.split()
    assert said == ["kite", "0", "tide", "1", "False"]
    assert has_ended(int(worker))


def test_a_busy_worker_ends_when_its_caller_is_killed(reader_folder, tmp_path):
    (tmp_path / "a.md").write_text("sleep")
    script = """
        import moody_reader, sys
        from xlnet_retrieval import read_corpus
        from xlnet_retrieval.corpus.formats.registry import READERS
        READERS["md"] = moody_reader.read
        list(read_corpus(sys.argv[1]))
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "a.md"]
    note = tmp_path / "a.md.pid"
    with subprocess.Popen(command, cwd=reader_folder) as caller:
        assert soon(lambda: note.exists() and note.read_text())
        caller.kill()
    assert soon(lambda: has_ended(int(note.read_text())))


@pytest.mark.skipif(os.name != "posix", reason="its launcher is a shell script")
def test_workers_start_behind_a_launcher_that_holds_their_pipes(
    obey, tmp_path_factory, monkeypatch
):
    launcher = tmp_path_factory.mktemp("venv") / "python"  # as in a virtual environment on Windows
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    monkeypatch.setattr(pool, "_pool", idle := IdleWorkers(30))

    found, skipped = obey("fine", "die", "hang", "fine", parse_timeout=2)
    idle.close()

    assert list(found) == ["0.md", "3.md"]
    assert "crashed" in str(skipped[0]) and "--parse-timeout" in str(skipped[1])
    assert soon(lambda: has_ended(found["3.md"]))


def test_a_pdf_is_read_within_a_pool_and_imports_nothing_from_its_folder(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf("tide"))
    (tmp_path / "pkgutil.py").write_text("raise SystemExit('a document ran as code')")
    (tmp_path / "bin").mkdir()
    script = """
        import multiprocessing
        from xlnet_retrieval import read_corpus
        def text_of(name):
            return next(iter(read_corpus(name))).text
        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                print(*pool.map(text_of, ["a.pdf"]))
    """
    (tmp_path / "bin" / "script.py").write_text(textwrap.dedent(script))
    said = subprocess.check_output([sys.executable, "bin/script.py"], cwd=tmp_path, text=True)
    assert said == "tide\n"
