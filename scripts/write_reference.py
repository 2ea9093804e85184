"""Write docs/reference.md from the commands and the docstrings. It needs every extra."""

import dataclasses
import inspect
import pkgutil
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import xlnet_retrieval
from xlnet_retrieval import integrations, server
from xlnet_retrieval.cli import main

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
PACKAGE = xlnet_retrieval.__name__
_OPENING = """\
# Reference

Start at the [guide](guide.md). `python scripts/write_reference.py` writes this page from the code.
For details and examples, give a command `--help`, or call `help()` on a name in Python.\
"""
# Options that always come together, each group named by one of its flags.
_GROUPS = {
    "--id-field": "Reading options",
    "--mode": "Ranking options",
    "--config": "Training options",
}
_OTHERS = "Shared options"
_OPERATORS = {"__len__": "len({})", "__contains__": "id in {}", "__iter__": "iter({})"}
_OPERATORS["__enter__"] = "with {}"


def summary(item: Any) -> str:
    """The first paragraph of a command's help or of an item's own docstring, on one line."""
    text = (item.help if isinstance(item, click.Command) else item.__doc__) or ""
    if inspect.isclass(item) and text.startswith(f"{item.__name__}("):  # dataclasses made it up
        return ""
    return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split())


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}".rstrip(": ") for line in lines)


def options_of(command: click.Command) -> list[click.Option]:
    return [p for p in command.params if isinstance(p, click.Option) and not p.hidden]


def option_line(option: click.Option) -> str:
    kind = option.type
    value = (
        "|".join(map(str, kind.choices)) if isinstance(kind, click.Choice) else kind.name.upper()
    )
    value = option.metavar or {"INTEGER": "N", "FLOAT": "X"}.get(value.split()[0], value)
    flags = ", ".join([*option.opts, *option.secondary_opts])
    meaning, _, stated = (option.help or "").partition("[default: ")
    meaning = meaning.partition("One of: ")[0]  # the manual has these long lists as tables
    defaults = option.default if isinstance(option.default, list | tuple) else [option.default]
    default = ", ".join(map(str, defaults)) if option.show_default else stated.removesuffix("]")
    default = "required" if option.required else default and f"default {default}"
    repeats = option.multiple and option.name != "folder"  # a second --index is refused
    usage = flags if option.is_flag else f"{flags} {value}{'...' * repeats}"
    return f"`{usage}`{default and f' ({default})'}: {' '.join(meaning.split())}"


def commands() -> Iterator[str]:
    users: dict[str, list[str]] = defaultdict(list)  # the commands that have each option
    flags = {}
    for name, command in main.commands.items():
        for option in options_of(command):
            users[row := option_line(option)].append(name)
            flags[row] = option.opts[0]
    shared = [row for row in users if len(users[row]) > 1]
    titles = {tuple(users[row]): _GROUPS[flags[row]] for row in shared if flags[row] in _GROUPS}
    group_of = {row: titles.get(tuple(users[row]), _OTHERS) for row in shared}

    yield "## Commands"
    yield "`xlnet-retrieve --version` prints the release."
    for name, command in main.commands.items():
        rows = list(map(option_line, options_of(command)))
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        yield f"### {name}"
        yield f"**`{' '.join(['xlnet-retrieve', name, *arguments])}`** {summary(command)}"
        lines = [row for row in rows if row not in shared]
        common = [f"`{flags[row]}`" for row in rows if group_of.get(row) == _OTHERS]
        groups = [link(title) for names, title in titles.items() if name in names]
        if groups or common:
            lines.append(", ".join([*groups, f"{link(_OTHERS)} {' '.join(common)}"]))
        if lines:
            yield bullets(lines)
    for title in (*titles.values(), _OTHERS):
        yield f"### {title}"
        yield bullets(row for row in shared if group_of[row] == title)


def link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def type_name(annotation: object) -> str:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"ForwardRef\('(.*?)'\)|\w+\.|'", r"\1", text)


def signature(name: str, function: Any, *, takes_self: bool, returns: bool = True) -> str:
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    listed = inspect.Signature(parameters[takes_self:])
    result = type_name(found.return_annotation) if returns else "None"
    return f"`{name}{listed}{'' if result == 'None' else f' -> {result}'}`"


def fields(kind: type) -> list[str]:
    """List the fields that the class itself declares, with their defaults and comments."""
    declared = r"^    ([a-z]\w*): [^=#\n]+(?:= ([^#\n]+))?(?:# (.*))?$"
    found = []
    for name, default, comment in re.findall(declared, inspect.getsource(kind), re.M):
        default = re.sub(r"(?i)field\(default(_factory)?=(\(\)|[^,)]+).*", r"\2", default.strip())
        default = {"dict": "{}", "list": "[]"}.get(default, default)
        found.append(f"`{name}{default and f'={default}'}`{comment and f' ({comment})'}")
    return found


def members(kind: type) -> dict[str, Any]:
    return {
        name: getattr(kind, name)
        for name, member in vars(kind).items()
        if not name.startswith("_")
        and (isinstance(member, property | classmethod) or inspect.isfunction(member))
        and getattr(member, "__module__", PACKAGE).startswith(PACKAGE)
    }


def described_class(kind: type) -> Iterator[str]:
    """Give a class its own section, with a line for each method."""
    name, instance, lines = kind.__name__, kind.__name__.lower(), []
    brief = [f"`{form.format(instance)}`" for key, form in _OPERATORS.items() if key in vars(kind)]
    for key, member in members(kind).items():
        if isinstance(member, property):
            brief.append(f"`{instance}.{key}`")
        else:
            bound = inspect.ismethod(member)  # a class method
            call = signature(f"{name if bound else instance}.{key}", member, takes_self=not bound)
            lines.append(f"{call}: {summary(member)}")
    yield f"### {name}"
    yield summary(kind)
    yield bullets([*lines, f"Also: {', '.join(brief)}"])


def class_lines(kind: type, module: str = "") -> Iterator[str]:
    """Describe a class by its fields or its constructor, and by its own class methods."""
    name = module + kind.__name__
    if own := fields(kind):
        yield f"`{name}`: {summary(kind)} Fields: {', '.join(own)}.".replace("  ", " ")
    elif module:  # the others are results, which users do not construct
        call = signature(name, vars(kind)["__init__"], takes_self=True, returns=False)
        yield f"{call}: {summary(kind)}"
    else:
        yield f"`{name}`: {summary(kind)}"
    for key, member in members(kind).items():
        if inspect.ismethod(member) and not is_for_a_framework(kind, key):
            yield f"{signature(f'{name}.{key}', member, takes_self=False)}: {summary(member)}"


def is_for_a_framework(kind: type, method: str) -> bool:
    """Whether another library's base class defines the method, and so documents it."""
    bases = (base for base in kind.__mro__ if not base.__module__.startswith(PACKAGE))
    return any(method in vars(base) for base in bases)


def listed(items: Iterable[Any], module: str = "") -> Iterator[str]:
    for item in items:
        if inspect.isclass(item):
            yield from class_lines(item, module)
        else:
            yield f"{signature(module + item.__name__, item, takes_self=False)}: {summary(item)}"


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
    yield f"## {PACKAGE}"
    for kind in (xlnet_retrieval.Encoder, xlnet_retrieval.Index):
        yield from described_class(kind)
    yield "### Functions"
    yield bullets(listed(filter(inspect.isfunction, items)))
    yield "### Values"
    yield bullets(listed(filter(dataclasses.is_dataclass, items)))
    yield "These are only returned, and are not imported by name:"
    yield bullets(listed(results(items)))
    yield "### Errors"
    yield bullets(listed(errors))


def optional_modules() -> Iterator[str]:
    yield f"## {server.__name__}"
    yield bullets(listed(getattr(server, name) for name in server.__all__))
    yield f"## {integrations.__name__}"
    lines: list[str] = []
    for found in pkgutil.iter_modules(integrations.__path__):
        module = import_module(f"{integrations.__name__}.{found.name}")
        items = (getattr(module, name) for name in getattr(module, "__all__", ()))
        lines += listed(items, f"{found.name}.")
    yield bullets(lines)


def page() -> str:
    return "\n\n".join([_OPENING, *commands(), *package(), *optional_modules()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
