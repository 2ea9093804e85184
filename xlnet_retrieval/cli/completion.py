"""`completion`, and what Tab offers. click writes the scripts and asks this program at each Tab."""

import os
from functools import partial
from pathlib import Path

import click
from click import shell_completion
from click.shell_completion import CompletionItem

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
# click's script assumes that zsh's completion system is loaded.
_LOAD_COMPINIT = "(($+functions[compdef])) || { autoload -Uz compinit && compinit; }\n"


def _offers(parameter: click.Parameter, _context: click.Context, word: str) -> list[CompletionItem]:
    """List the usual values of a parameter that begin with `word`, or else its kind of path."""
    usual, shown = _USUAL.get(parameter.name or "", ()), parameter.metavar or ""
    is_folder = shown.endswith("DIR") or shown == "MODEL"
    words = [CompletionItem(value) for value in usual if value.startswith(word)]
    if words and (word or not is_folder):
        return words
    if is_folder:
        return [CompletionItem(word, type="dir")]
    is_file = isinstance(parameter.type, click.Path) or shown.startswith("RUN")
    return [CompletionItem(word, type="file")] if is_file else []


class _Offering(shell_completion.ShellComplete):
    """Completes the parameters that take any text, which click alone knows nothing about."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        if self.prog_name == _PROGRAM and isinstance(self.cli, click.Group):
            for parameter in (p for c in self.cli.commands.values() for p in c.params):
                if not isinstance(parameter.type, click.Choice):
                    parameter.shell_complete = partial(_offers, parameter)  # type: ignore[method-assign]
        # bash cuts --mode=dense into three words.
        items = super().get_completions([word for word in args if word != "="], incomplete)
        flag, equals, _ = incomplete.partition("=")
        if flag.startswith("--") and equals:  # zsh and fish replace the whole word
            return [CompletionItem(f"{flag}={item.value}", item.type) for item in items]
        return items


class _Bash(_Offering, shell_completion.BashComplete):
    pass


class _Zsh(_Offering, shell_completion.ZshComplete):
    source_template = shell_completion.ZshComplete.source_template.replace(
        "\n", "\n" + _LOAD_COMPINIT, 1
    )


class _Fish(_Offering, shell_completion.FishComplete):
    pass


_SHELLS = {shell.name: shell for shell in (_Bash, _Zsh, _Fish)}
for _shell in _SHELLS.values():
    shell_completion.add_completion_class(_shell)


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)), required=False)
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that makes Tab complete commands, flags, choices and paths.

    The shell is that of $SHELL unless you name one. Put the example in ~/.bashrc, or with zsh in
    ~/.zshrc. For fish, pipe the script to `source` in config.fish.

    Example: eval "$(xlnet-retrieve completion bash)"
    """
    shell = shell or Path(os.environ.get("SHELL", "")).stem
    if shell not in _SHELLS:
        raise click.UsageError(f"name your shell: {', '.join(_SHELLS)}")
    group = context.find_root().command
    script = _SHELLS[shell](group, {}, _PROGRAM, "_XLNET_RETRIEVE_COMPLETE").source()
    click.echo(script.encode(), nl=False)  # bytes, or Windows would end the lines with CRLF
