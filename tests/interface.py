"""Describes the installed package's public interface as plain data, and compares two of them.

`released/interface.json` is this description of commit 6656a86. To pin a new release, run
`python tests/interface.py FILE` with that release on the path.
"""

import dataclasses
import inspect
import json
import re
import sys
import tempfile
import zipfile
from importlib import import_module
from pathlib import Path

import click

PACKAGE = "xlnet_retrieval"
MODULES = ["", ".corpus", ".evaluation", ".server"]
MODULES += [f".integrations.{name}" for name in ("langchain", "pyterrier", "sklearn")]
OPERATORS = ("__init__", "__call__", "__len__", "__contains__", "__iter__", "__enter__", "__exit__")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
SAMPLE_INDEX = Path(__file__).parent / "index" / "samples" / "version-1.zip"


def is_ours(item):
    return (getattr(item, "__module__", None) or "").startswith(PACKAGE)


def parameters(function):
    """Each parameter as `KIND name` or `KIND name=default`, in order."""
    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """The public names that our own classes give to `kind`."""
    ours = list(filter(is_ours, kind.__mro__))
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    inherited = ("model_config", "model_post_init", "set_fit_request", "set_transform_request")
    return sorted(n for n in names if (n[0] != "_" or n in OPERATORS) and n not in inherited)


def describe_class(kind):
    described = {"bases": [b.__name__ for b in kind.__mro__[1:] if b.__name__[0] != "_"]}
    described["members"] = {}
    for name in members(kind):
        member = getattr(kind, name, None)
        described["members"][name] = {}
        if inspect.isroutine(member):
            # Callers never name the instance, so it is left out.
            takes_self = inspect.isfunction(inspect.getattr_static(kind, name))
            described["members"][name]["parameters"] = parameters(member)[takes_self:]
    if is_ours(kind.__init__):
        source = inspect.getsource(kind)
        for name in re.findall(r"self\.([a-z]\w*)(?=(?:, self\.\w+)*(?:: [^=\n]+)? = )", source):
            described["members"].setdefault(name, {})
    if dataclasses.is_dataclass(kind):
        described["fields"] = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "_fields"):
        described["tuple"] = " ".join(kind._fields)  # unpacking it allows no new field
    for name, field in getattr(kind, "model_fields", {}).items():
        if name in described["members"]:
            described["members"][name] = {"default": repr(field.default)}
    return described


def returned_classes(items):
    """Our classes that `items` return or hold, though no module exports them."""
    found, pending = {}, list(items)
    while pending:
        item = pending.pop()
        if inspect.isclass(item):
            pending += filter(inspect.isroutine, (getattr(item, n, None) for n in members(item)))
            annotations = inspect.get_annotations(item).values()
        elif inspect.isroutine(item) and is_ours(item):
            annotations = [inspect.signature(item).return_annotation]
        else:
            continue
        for path in re.findall(r"[\w.]+", " ".join(map(str, annotations))):
            module, _, name = path.rpartition(".")
            kind = getattr(sys.modules.get(module or item.__module__), name, None)
            if inspect.isclass(kind) and is_ours(kind) and kind not in (*items, *found.values()):
                found[name] = kind
                pending.append(kind)
    return found


def describe_python():
    exported = {}
    for module in (import_module(PACKAGE + name) for name in MODULES):
        exported |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    described = {}
    for name, item in (exported | returned_classes(list(exported.values()))).items():
        if inspect.isclass(item):
            described[name] = describe_class(item)
        elif inspect.isroutine(item):
            described[name] = {"parameters": parameters(item)}
        else:
            described[name] = {"value": repr(item)}
    return described


def describe_command(command):
    described = {"arguments": [], "flags": {}, "required": []}
    for param in command.params:
        facts = param.to_info_dict()
        if isinstance(param, click.Argument):
            described["arguments"].append({"nargs": param.nargs})
        if param.required:
            described["required"].append(param.opts[0] if param.opts[0][0] == "-" else "ARGUMENT")
        default = tuple(facts["default"] or ()) if param.multiple else facts["default"]
        about = {"default": str(default), "multiple": param.multiple}
        about["is_flag"] = facts.get("is_flag", False)
        if isinstance(param.type, click.Choice):
            about["choices"] = list(map(str, param.type.choices))
        if isinstance(param, click.Argument):
            described["arguments"][-1] |= {k: v for k, v in about.items() if k == "choices"}
        elif not param.hidden:
            described["flags"] |= dict.fromkeys([*param.opts, *param.secondary_opts], about)
    return described


def describe_schema(schema, named, *, request):
    """A JSON schema's types, fields and defaults, without the names of its classes."""
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]] | schema
    described = {"types": []}
    if "default" in schema:
        described["default"] = json.dumps(schema["default"])
    for option in schema.get("anyOf", ()):
        inner = describe_schema(option, named, request=request)
        described = inner | described | {"types": sorted({*described["types"], *inner["types"]})}
    if "type" in schema:
        described["types"] = [schema["type"]]
    if "enum" in schema:
        described["choices"] = schema["enum"]
    if schema.get("items"):
        described["items"] = describe_schema(schema["items"], named, request=request)
    if fields := schema.get("properties"):
        described["properties"] = {
            name: describe_schema(field, named, request=request) for name, field in fields.items()
        }
        described["required" if request else "always"] = schema.get("required", [])
    return described


def describe_routes(openapi):
    named, routes = openapi["components"]["schemas"], {}

    def body(part, *, request):
        return {
            kind: describe_schema(content.get("schema", {}), named, request=request)
            for kind, content in part.get("content", {}).items()
        }

    for path, methods in openapi["paths"].items():
        for method, route in methods.items():
            given = {f"{p['in']} {p['name']}": p for p in route.get("parameters", ())}
            routes[f"{method.upper()} {path}"] = {
                "given": {
                    n: describe_schema(p["schema"], named, request=True) for n, p in given.items()
                },
                "required": [name for name, p in given.items() if p.get("required")],
                "request": body(route.get("requestBody", {}), request=True),
                "responses": {
                    status: body(reply, request=False)
                    for status, reply in route["responses"].items()
                },
            }
    return routes


def describe():
    from xlnet_retrieval import Index
    from xlnet_retrieval.cli import main
    from xlnet_retrieval.server import create_app

    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(SAMPLE_INDEX) as sample:
        sample.extractall(folder)
        with Index.open(folder) as index:
            openapi = create_app(index).openapi()
    commands = {"": main} | {n: c for n, c in main.commands.items() if not c.hidden}
    return {
        "python": describe_python(),
        "commands": {name: describe_command(command) for name, command in commands.items()},
        "routes": describe_routes(openapi),
    }


def _parameter_breaks(old, new):
    def positional(listed):
        return [parameter for parameter in listed if parameter.startswith(POSITIONAL)]

    # A parameter that was required may gain a default.
    new = [bare if (bare := parameter.partition("=")[0]) in old else parameter for parameter in new]
    yield from (f"lost or changed {parameter}" for parameter in old if parameter not in new)
    if set(old) <= set(new) and positional(new)[: len(positional(old))] != positional(old):
        yield "the order changed"
    for parameter in new:
        if parameter not in old and "=" not in parameter and not parameter.startswith("VAR_"):
            yield f"{parameter} has no default"


def breaks(old, new, place=()):
    """Yield each way in which a program written for `old` could fail on `new`."""
    name, where = place[-1] if place else "", " > ".join(place)
    if isinstance(old, dict):
        if old.get("multiple") is False and new.get("multiple"):  # it can still be given once
            old = old | {"multiple": True, "default": str((old["default"],))}
        for key, value in old.items():
            if key in new:
                yield from breaks(value, new[key], (*place, key))
            else:
                yield f"{where}: lost {key}"
    elif name == "parameters":
        yield from (f"{where}: {cause}" for cause in _parameter_breaks(old, new))
    elif name == "required":
        yield from (f"{where}: now needs {item}" for item in new if item not in old)
    elif name == "fields":
        if new[: len(old)] != old:
            yield f"{where}: {new} does not begin with {old}"
    elif name == "arguments":
        if len(new) < len(old):
            yield f"{where}: lost an argument"
        for before, after in zip(old, new, strict=False):
            yield from breaks(before, after, (*place, "argument"))
    elif isinstance(old, list):
        yield from (f"{where}: lost {item}" for item in old if item not in new)
    elif old != new:
        yield f"{where}: was {old} and is now {new}"


if __name__ == "__main__":
    parts = (
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(items.items()))
        + "\n}"
        for part, items in describe().items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")
