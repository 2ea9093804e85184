"""Tab is pressed in real shells, on a terminal. zsh and fish are tried where they are installed."""

import os
import re
import select
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.shell_completion import get_completion_class

import xlnet_retrieval
from xlnet_retrieval.cli import main

pty = pytest.importorskip("pty")

TYPED = {
    "sea\t": ["search"],
    "--vers\t": ["--version"],
    "search kite --mod\thy\t": ["search", "kite", "--mode", "hybrid"],
    "search --json --mode=de\t": ["search", "--json", "--mode", "dense"],
    "search --where no\t": ["search", "--where", "no"],
    "search no\t": ["search", "no"],
    "index my\t": ["index", "my notes.txt"],
    "index pa\tin\t--strict no\t": ["index", "papers/inner.md", "--strict", "notes.jsonl"],
    "index --language ger\t--device cp\t": ["index", "--language", "german", "--device", "cpu"],
    "index --model pa\t": ["index", "--model", "papers"],
    "info --index pa\t": ["info", "--index", "papers"],
    "info --index no\t": ["info", "--index", "no"],
    "evaluate no\t--qrels my\t": ["evaluate", "notes.jsonl", "--qrels", "my notes.txt"],
    "completion z\t": ["completion", "zsh"],
}


@pytest.fixture
def home(cli, tmp_path):
    """A folder of files, and a stand-in program that completes, or records its arguments."""
    for name in ("papers/inner.md", "notes.jsonl", "my notes.txt", "bin/xlnet-retrieve"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    program = "from xlnet_retrieval.cli import main; main(prog_name='xlnet-retrieve')"
    Path("bin/xlnet-retrieve").write_text(
        f'#!/bin/sh\nexport PYTHONPATH="{Path(xlnet_retrieval.__file__).parents[1]}"\n'
        f'[ "$_XLNET_RETRIEVE_COMPLETE" ] && exec "{sys.executable}" -c "{program}"\n'
        'IFS="|"; echo "$*" >> calls\n'
    )
    Path("bin/xlnet-retrieve").chmod(0o755)
    return {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "TERM": "vt100"}


def script_for(cli, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    Path("script").write_text(cli("completion", shell).stdout)


def type_in(command, lines, environment):
    """Each line is typed once the shell has shown its prompt, whose text the line never holds."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = subprocess.Popen(command, env=environment, start_new_session=True, **streams)
    try:
        for number, line in enumerate(lines):
            os.write(ours, f"{line} ; PS1=ready$(({number}+1)):\n".encode())
            shown = b""
            while f"ready{number + 1}:".encode() not in shown:
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 4096)
    finally:
        shell.kill()
        shell.wait()
        for descriptor in (ours, theirs):
            with suppress(OSError):
                os.close(descriptor)


@pytest.mark.parametrize(
    "command", [["bash", "--norc", "-i"], ["zsh", "-f", "-i"]], ids=["bash", "zsh"]
)
def test_tab_completes_commands_flags_choices_and_paths(cli, home, command):
    script_for(cli, command[0])

    type_in(command, ['eval "$(cat script)"', *(f"xlnet-retrieve {t}" for t in TYPED)], home)

    calls = [re.split("[|=]", line.rstrip("/")) for line in Path("calls").read_text().splitlines()]
    assert dict(zip(TYPED, calls, strict=True)) == TYPED


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sea", ["search"]),
        ("search index --mod", ["--mode"]),
        ("search --mode ", ["bm25", "dense", "hybrid", "knrm"]),
        ("search no", []),
        ("index --strict no", ["notes.jsonl"]),
        ("run --qrels no", ["notes.jsonl"]),
        ("info --index pa", ["papers/"]),
    ],
)
def test_fish_offers_the_same(cli, home, typed, offered):
    script_for(cli, "fish")
    command = ["fish", "-N", "-c", f"source script; complete -C 'xlnet-retrieve {typed}'"]

    done = subprocess.run(command, env=home, capture_output=True, text=True, check=True)

    words = [line.split("\t")[0] for line in done.stdout.splitlines()]
    assert [word for word in words if word.startswith(typed.split(" ")[-1])] == offered
    assert not done.stderr


@pytest.mark.parametrize("name", main.commands)
def test_every_flag_of_every_command_is_offered(name):
    shell = get_completion_class("bash")(main, {}, "xlnet-retrieve", "")
    offered = {item.value for item in shell.get_completions([name], "-")}
    shown = [p for p in main.commands[name].params if not getattr(p, "hidden", True)]
    assert offered >= {"--help", *(flag for p in shown for flag in p.opts)}


def test_the_shell_is_the_users_own_unless_named(cli, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/zsh")
    assert cli("completion").stdout == cli("completion", "zsh").stdout
    monkeypatch.setenv("SHELL", "/bin/tcsh")
    assert "name your shell: bash, zsh, fish" in cli("completion", status=2).stderr
