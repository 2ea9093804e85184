"""`completion`. The scripts list all there is to offer, so a Tab does not wait for Python."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import Self

import click

from xlnet_retrieval.evaluation import DEFAULT_METRICS
from xlnet_retrieval.model import builtin
from xlnet_retrieval.storage.lexical.languages import LANGUAGES

_PROGRAM = "xlnet-retrieve"
# For the parameters that take any text.
_USUAL = {
    "device": ("auto", "cpu", "cuda", "mps"),
    "from_model": builtin.NAMES,
    "language": tuple(LANGUAGES),
    "metrics": DEFAULT_METRICS,
    "model": builtin.NAMES,
}


@dataclass(frozen=True)
class _Values:
    words: str = ""
    paths: str = ""  # "file" or "folder"

    @classmethod
    def of(cls, parameter: click.Parameter) -> Self:
        kind, name, shown = parameter.type, parameter.name or "", parameter.metavar or ""
        if isinstance(kind, click.Choice):
            return cls(" ".join(map(str, kind.choices)))
        is_path = isinstance(kind, click.Path) or shown.startswith("RUN")
        paths = "folder" if shown.endswith("DIR") or shown == "MODEL" else "file" * is_path
        return cls(" ".join(_USUAL.get(name, ())), paths)


@dataclass(frozen=True)
class _Command:
    name: str
    help: str
    options: list[tuple[click.Option, _Values | None]]  # None for a flag
    argument: _Values

    @classmethod
    def of(cls, name: str, command: click.Command) -> Self:
        shown = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
        shown.append(click.Option(["--help"], is_flag=True, help="Show the help."))
        options = [(option, None if option.is_flag else _Values.of(option)) for option in shown]
        arguments = (_Values.of(p) for p in command.params if isinstance(p, click.Argument))
        return cls(name, command.get_short_help_str(100), options, next(arguments, _Values()))

    @property
    def flags(self) -> str:
        return " ".join(flag for option, _ in self.options for flag in _flags(option))


def _flags(option: click.Option) -> list[str]:
    return [*option.opts, *option.secondary_opts]


def _summary(option: click.Option) -> str:
    return " ".join((option.help or "").partition("[default")[0].split())


_BASH = """\
_xlnet_retrieve() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} IFS=$' \\n'
  local command=${COMP_WORDS[1]} flags= words= paths=
  ((COMP_CWORD > 1)) || command=
  # bash cuts --mode=dense into three words.
  [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD-2]}
  [[ $word == = ]] && word=
  case "$command $before" in
%s
  esac
  [[ $word == -* ]] && words=$flags paths=
  COMPREPLY=()
  [[ $paths && ! $word ]] || COMPREPLY=($(compgen -W "$words" -- "$word"))
  case $paths in  # bash 3 has no compopt, and offers files wherever nothing else fits
    folder) compopt +o default -o dirnames 2>/dev/null ;;
    '') compopt +o default 2>/dev/null ;;
  esac
  return 0
}
complete -o default -F _xlnet_retrieve xlnet-retrieve
"""


def _bash(top: _Command, commands: list[_Command]) -> str:
    def case(patterns: list[str], values: _Values, flags: str = "") -> str:
        given = {"words": values.words, "paths": values.paths, "flags": flags}
        settings = "".join(f"{name}={quote(value)} " for name, value in given.items() if value)
        return f"    {'|'.join(patterns)}) {settings};;"

    cases = [case(["' '*"], _Values(" ".join(command.name for command in commands)), top.flags)]
    for command in commands:
        for option, values in command.options:
            if values:
                cases.append(case([f"'{command.name} {flag}'" for flag in _flags(option)], values))
        cases.append(case([f"'{command.name} '*"], command.argument, command.flags))
    return _BASH % "\n".join(cases)


_ZSH = """\
#compdef xlnet-retrieve
_xlnet_retrieve() {
  local -a commands=(%s)
  if ((CURRENT == 2)); then
    [[ $PREFIX == -* ]] && compadd -- %s || _describe command commands
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
%s
  esac
}
if [[ $funcstack[1] == _xlnet-retrieve ]]; then  # loaded from a file in $fpath
  _xlnet_retrieve "$@"
else
  (($+functions[compdef])) || { autoload -Uz compinit && compinit; }
  compdef _xlnet_retrieve xlnet-retrieve
fi
"""


def _zsh(top: _Command, commands: list[_Command]) -> str:
    def action(values: _Values) -> str:
        paths = {"file": "_files", "folder": "_path_files -/", "": ""}[values.paths]
        words = values.words and f"compadd -- {values.words}"
        return f"{{{words}; {paths}}}" if words and paths else paths or words or "{false}"

    def specifications(command: _Command) -> Iterator[str]:
        for option, values in command.options:
            summary = _summary(option).translate({ord(c): f"\\{c}" for c in "[]:\\"})
            for flag in _flags(option):
                sign = ("=" if flag.startswith("--") else "+") if values else ""
                value = f":value:{action(values)}" if values else ""
                yield f"{'*' * option.multiple}{flag}{sign}[{summary}]{value}"
        yield f"*:argument:{action(command.argument)}"

    gap = " \\\n      "
    cases = [
        f"    {command.name}) _arguments{gap}{gap.join(map(quote, specifications(command)))} ;;"
        for command in commands
    ]
    described = "\n    ".join(quote(f"{command.name}:{command.help}") for command in commands)
    return _ZSH % (described, top.flags, "\n".join(cases))


def _fish(top: _Command, commands: list[_Command]) -> str:
    def offer(values: _Values) -> list[str]:
        words = f"{values.words} {'(__fish_complete_directories)' * (values.paths == 'folder')}"
        return ["-F" if values.paths == "file" else "-f", "-a", words.strip()]

    lines = [["-n", "__fish_use_subcommand", "-f", "-a", c.name, "-d", c.help] for c in commands]
    for command in (top, *commands):
        chosen = f"contains -- {command.name} (commandline -opc)[2]"
        when = ["-n", "__fish_use_subcommand" if command is top else chosen]
        for option, values in command.options:
            names = [("-l", f[2:]) if f[1] == "-" else ("-s", f[1:]) for f in _flags(option)]
            value = ["-r", *offer(values)] if values else []
            lines.append([*when, *sum(names, ()), *value, "-d", _summary(option)])
        if command.argument.paths != "file":
            lines.append([*when, *offer(command.argument)])
    return "".join(f"complete -c {_PROGRAM} {' '.join(map(quote, line))}\n" for line in lines)


_SCRIPTS = {"bash": _bash, "zsh": _zsh, "fish": _fish}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS)), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that makes Tab complete commands, flags, choices and paths.

    The shell is that of $SHELL unless you name one. Put the example in ~/.bashrc, or with zsh in
    ~/.zshrc. For fish, pipe the script to `source` in config.fish.

    Example: eval "$(xlnet-retrieve completion bash)"
    """
    shell = shell or Path(os.environ.get("SHELL", "")).stem
    if shell not in _SCRIPTS:
        raise click.UsageError(f"name your shell: {', '.join(_SCRIPTS)}")
    group = context.find_root().command
    assert isinstance(group, click.Group)
    commands = [_Command.of(*pair) for pair in group.commands.items() if not pair[1].hidden]
    script = _SCRIPTS[shell](_Command.of(_PROGRAM, group), commands)
    click.echo(script.encode(), nl=False)  # bytes, or Windows would end the lines with CRLF
