"""Finding the examples in a page, and checking those that cannot be run."""

import ast
import importlib.util
import inspect
import re
import runpy
import shlex
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch

import click
from tiny_models import ROOT

from xlnet_retrieval.cli import main

PROGRAM = "xlnet-retrieve"
# What serves, reaches another machine, needs a GPU, or names a path outside the folder.
ELSEWHERE = re.compile(
    r"""://|\b(irds|milvus):|\b(ray|cuda|mps|serve|uvicorn)\b|["'\s=](~|\.\./|/\w)"""
)
_FENCE = re.compile(r"^(<!-- not run[^\n]*-->\n+)? *```(\w*)\n(.*?)^ *```$", re.M | re.S)
_SHELLS = ("sh", "bash", "shell", "console")
_SHELL_WORDS = (PROGRAM, "python ", "pip ", "make ", "$ ")
_EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    marked: bool  # with <!-- not run: the reason --> above it


@dataclass(frozen=True)
class Call:
    words: list[str]
    piped: bool = False
    stdout: str = ""  # the file that it is redirected to


def blocks(page):
    for mark, language, text in _FENCE.findall(page):
        shell = language in _SHELLS or (not language and text.startswith(_SHELL_WORDS))
        if shell and text.startswith("$ "):  # a transcript, with output
            text = "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.M))
        language = "sh" if shell else "python" if language == "py" else language
        yield Block(language, inspect.cleandoc(f"\n{text}"), bool(mark))


def inline_commands(page):
    spans = re.findall(r"`([^`]+)`", _FENCE.sub("", page))
    return [" ".join(s.replace("\\|", "|").split()) for s in spans if s.startswith(_SHELL_WORDS)]


def calls(script):
    """The simple commands of a shell script, those inside $(...) too."""
    for inner in re.findall(r"\$\(([^()]*)\)", script):
        yield from calls(inner)
    plain = re.sub(r"(^|\s)# .*", "", script.replace("\\\n", " "), flags=re.M)
    lexer = shlex.shlex(f"{plain}\n", posix=True, punctuation_chars="|&;<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words, piped, stdout = [], False, ""
    for token in lexer:
        if token in (">", ">>"):
            stdout = next(lexer)
        elif token == "<":
            piped = bool(next(lexer))
        elif token and not token.strip("|&;\n"):
            if words:
                yield Call(words, piped, stdout)
            words, piped, stdout = [], token == "|", ""
        elif words or not re.match(r"\w+=", token):  # not a variable set for the command
            words.append(token)


def own_arguments(words):
    """What our command line is given, directly or through a launcher. None for another program."""
    for at, word in enumerate(words):
        if Path(word).name == PROGRAM or words[at - 1 : at + 1] == ["-m", "xlnet_retrieval"]:
            return words[at + 1 :]
    return None


def check_call(words, whole=True):
    """Raises unless its command would take it. In running text, values may be left as names."""
    if (arguments := own_arguments(words)) is not None:
        return parse(main, arguments, whole)
    scripts = [at for at, word in enumerate(words) if word.endswith(".py")]
    if words[0] == "python" and scripts:
        command = _script(words[scripts[0]])
        return command and parse(command, words[scripts[0] + 1 :], whole)
    if words[0] == "pip":
        for extras in re.findall(r"\.\[(.*?)\]", " ".join(words)):
            assert set(extras.split(",")) <= set(_EXTRAS), f"no such extra: {extras}"
    if words[0] == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
        assert {word for word in words[1:] if "=" not in word} <= set(targets)
    return None


def parse(command, arguments, whole):
    """The context of the innermost command, if the arguments are whole."""
    if isinstance(command, click.Group):
        at = next((n for n, word in enumerate(arguments) if word in command.commands), None)
        if at is not None:
            parse(click.Command("", params=command.params), arguments[:at], whole=False)
            return parse(command.commands[arguments[at]], arguments[at + 1 :], whole)
        if arguments and not arguments[0].startswith("-"):
            raise click.UsageError(f"there is no command {arguments[0]!r}")
    known = {"--help", "-h"} | {f for p in command.params for f in (*p.opts, *p.secondary_opts)}
    for word in arguments:
        if re.match(r"--?[a-z]", word) and word.partition("=")[0] not in known:
            raise click.NoSuchOption(word)
    if not whole or {"--help", "-h", "--version"} & set(arguments):
        return None
    # Absent data is no fault here, and --threads must not cap the tests that follow.
    with (
        patch.object(click.Path, "convert", lambda _, value, *__: Path(value)),
        patch("xlnet_retrieval.cli.options.limit_threads"),
    ):
        return command.make_context(command.name, list(arguments))


@cache
def _script(name):
    path = ROOT / name
    if "import click" not in path.read_text(encoding="utf-8"):
        return None
    with patch.object(sys, "path", [str(path.parent), *sys.path]):
        return runpy.run_path(str(path))["main"]


def check_python(source):
    """Without running it: what it imports exists, and those names take the arguments given."""
    tree, names = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("xlnet_retrieval"):
            exec(ast.unparse(node), names)
        elif isinstance(node, ast.ImportFrom | ast.Import):
            module = getattr(node, "module", None) or node.names[0].name
            assert importlib.util.find_spec(module.partition(".")[0]), f"no module {module}"
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and re.fullmatch(r"[\w.]+", name := ast.unparse(node.func)):
            with suppress(NameError, ValueError):  # a variable; a builtin with no signature
                keywords = {word.arg: None for word in node.keywords if word.arg}
                inspect.signature(eval(name, names)).bind_partial(*node.args, **keywords)
