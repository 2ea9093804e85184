"""Write docs/reference.md from the commands and the docstrings. It needs every extra."""

import dataclasses
import inspect
import pkgutil
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import xlnet_retrieval
from xlnet_retrieval import integrations
from xlnet_retrieval.cli import main

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
PACKAGE = xlnet_retrieval.__name__
_OPENING = """\
# Reference

`python scripts/write_reference.py` writes this page from the code. Start at the [guide](guide.md).\
"""
_SHARED_BY = 3  # an option that this many commands have is described once
_OPERATORS = {"__len__": "len({})", "__contains__": "id in {}", "__iter__": "iter({})"}
_OPERATORS["__enter__"] = "with {}"


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def table(header: str, rows: list[str]) -> str:
    return "\n".join([header, "|---" * (header.count("|") - 1) + "|", *rows])


def prose(text: str) -> Iterator[str]:
    """A docstring's paragraphs, with its examples fenced."""
    for paragraph in filter(None, inspect.cleandoc(text).split("\n\n")):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif call := re.match(r"    (\w+)\(", paragraph):
            example = f"from {PACKAGE} import {call[1]}\n\n{textwrap.dedent(paragraph)}"
            yield f"```python\n{example}\n```"
        elif paragraph.startswith(("Example:", "\b")):
            example = paragraph.removeprefix("Example:").strip("\b\n ")
            yield f"```sh\n{example}\n```"
        else:
            yield textwrap.fill(paragraph, 120, break_on_hyphens=False, break_long_words=False)


def options_of(command: click.Command) -> list[click.Option]:
    return [p for p in command.params if isinstance(p, click.Option) and not p.hidden]


def option_row(option: click.Option) -> str:
    kind = option.type
    value = (
        "|".join(map(str, kind.choices)) if isinstance(kind, click.Choice) else kind.name.upper()
    )
    value = option.metavar or {"INTEGER": "N", "FLOAT": "X"}.get(value.split()[0], value)
    flags = ", ".join([*option.opts, *option.secondary_opts])
    meaning, _, stated = (option.help or "").partition("[default: ")
    defaults = option.default if isinstance(option.default, list | tuple) else [option.default]
    default = ", ".join(map(str, defaults)) if option.show_default else stated.removesuffix("]")
    default = "required" if option.required else default
    repeats = option.multiple and option.name != "folder"  # which only warns of a second
    usage = flags if option.is_flag else f"{flags} {value}{'...' * repeats}"
    return f"| `{cell(usage)}` | {cell(default)} | {cell(meaning)} |"


def commands() -> Iterator[str]:
    header = "| Option | Default | Meaning |"
    uses = Counter(option_row(o) for command in main.commands.values() for o in options_of(command))
    shared = [row for row, count in uses.items() if count >= _SHARED_BY]
    yield "## Commands"
    yield "Each takes `--help`, and `xlnet-retrieve --version` prints the release."
    for name, command in main.commands.items():
        if command.hidden:
            continue
        context, rows = click.Context(command), {option_row(o): o for o in options_of(command)}
        yield f"### {name}"
        yield f"**`xlnet-retrieve {name} {' '.join(command.collect_usage_pieces(context))}`**"
        yield from prose(command.help or "")
        if own := [row for row in rows if row not in shared]:
            yield table(header, own)
        if common := [f"`{option.opts[0]}`" for row, option in rows.items() if row in shared]:
            yield from prose(f"[Shared options](#shared-options): {', '.join(common)}.")
    yield "### Shared options"
    yield table(header, shared)


def type_name(annotation: object) -> str:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"ForwardRef\('(.*?)'\)|\w+\.|'", r"\1", text)


def signature(name: str, function: Any, *, takes_self: bool, returns: bool = True) -> str:
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    listed = inspect.Signature(parameters[takes_self:])
    result = type_name(found.return_annotation) if returns else "None"
    return f"**`{name}{listed}{'' if result == 'None' else f' -> {result}'}`**"


def own_docstring(item: Any) -> str:
    """Not one that is inherited, or that dataclasses made up."""
    text = item.__doc__ or ""
    return "" if inspect.isclass(item) and text.startswith(f"{item.__name__}(") else text


def fields(kind: type) -> list[str]:
    """Those that the class itself declares, with the comments beside them."""
    declared = r"^    ([a-z]\w*): ([^=#\n]+)(?:= ([^#\n]+))?(?:# (.*))?$"
    rows = []
    for name, annotation, default, comment in re.findall(declared, inspect.getsource(kind), re.M):
        default = re.sub(r"(?i)field\(default(_factory)?=(\(\)|[^,)]+).*", r"\2", default.strip())
        default = {"dict": "{}", "list": "[]"}.get(default, default)
        row = (f"`{name}`", f"`{type_name(annotation.strip())}`", default and f"`{default}`")
        rows.append(f"| {' | '.join(map(cell, (*row, comment)))} |")
    return rows


def members(kind: type) -> dict[str, Any]:
    return {
        name: getattr(kind, name)
        for name, member in vars(kind).items()
        if not name.startswith("_")
        and (isinstance(member, property | classmethod) or inspect.isfunction(member))
        and getattr(member, "__module__", PACKAGE).startswith(PACKAGE)
    }


def described_class(kind: type, made_by_users: bool) -> Iterator[str]:
    name, methods = kind.__name__, members(kind)
    yield f"### {name}"
    has_factory = any(map(inspect.ismethod, methods.values()))
    if made_by_users and "__init__" in vars(kind) and not has_factory and not fields(kind):
        yield signature(name, vars(kind)["__init__"], takes_self=True, returns=False)
    yield from prose(own_docstring(kind))
    if rows := fields(kind):
        yield table("| Field | Type | Default | Note |", rows)
    instance = re.findall("[A-Z][a-z]+", name)[-1].lower()
    brief = [f"`{form.format(instance)}`" for key, form in _OPERATORS.items() if key in vars(kind)]
    for key, member in methods.items():
        if isinstance(member, property) and not member.__doc__:
            brief.append(f"`{instance}.{key}`")
        elif isinstance(member, property):
            yield f"**`{instance}.{key}`**"
        elif made_by_users:
            bound = inspect.ismethod(member)  # a class method
            yield signature(f"{name if bound else instance}.{key}", member, takes_self=not bound)
        if made_by_users:
            yield from prose(own_docstring(member))
    if brief:
        yield from prose(f"Also: {', '.join(brief)}.")


def functions(items: list[Any]) -> Iterator[str]:
    for function in filter(inspect.isfunction, items):
        yield signature(function.__name__, function, takes_self=False)
        yield from prose(own_docstring(function))


def results(items: list[Any]) -> list[type]:
    """Our classes that these return, or that those hold, but that no module exports."""
    callables = [f for i in items for f in (members(i).values() if inspect.isclass(i) else [i])]
    found: dict[str, type] = {}
    routines = filter(inspect.isroutine, callables)
    pending = [(f.__module__, inspect.signature(f).return_annotation) for f in routines]
    while pending:
        module, annotation = pending.pop()
        for word in set(re.findall(r"\w+", type_name(annotation))) - found.keys():
            kind = vars(sys.modules[module]).get(word)
            if inspect.isclass(kind) and kind.__module__.startswith(PACKAGE) and kind not in items:
                found[word] = kind
                pending += [(kind.__module__, a) for a in inspect.get_annotations(kind).values()]
    return [found[word] for word in sorted(found)]


def package() -> Iterator[str]:
    items = [getattr(xlnet_retrieval, name) for name in xlnet_retrieval.__all__]
    errors = [item for item in items if inspect.isclass(item) and issubclass(item, Exception)]
    classes = [item for item in items if inspect.isclass(item) and item not in errors]
    yield f"## {PACKAGE}"
    for kind in sorted(classes, key=dataclasses.is_dataclass):
        yield from described_class(kind, made_by_users=True)
    yield "### Functions"
    yield from functions(items)
    yield "### Errors"
    rows = [f"| `{error.__name__}` | {cell(own_docstring(error))} |" for error in errors]
    yield table("| Error | Meaning |", rows)
    yield "## Results"
    yield "What the functions above return. These are not made or imported by name."
    for kind in results(items):
        yield from described_class(kind, made_by_users=False)


def optional_modules() -> Iterator[str]:
    found = [module.name for module in pkgutil.iter_modules(xlnet_retrieval.__path__)]
    names = [name for name in found if name == "server"]
    names += [f"integrations.{m.name}" for m in pkgutil.iter_modules(integrations.__path__)]
    for module in (import_module(f"{PACKAGE}.{name}") for name in names):
        if items := [getattr(module, name) for name in getattr(module, "__all__", ())]:
            yield f"## {module.__name__}"
            yield from prose(module.__doc__ or "")
            yield from functions(items)
        for kind in filter(inspect.isclass, items):
            yield from described_class(kind, made_by_users=True)


def page() -> str:
    return "\n\n".join([_OPENING, *commands(), *package(), *optional_modules()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
