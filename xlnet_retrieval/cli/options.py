"""Options that several commands share."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click import IntRange
from click.core import ParameterSource

from xlnet_retrieval.devices import PRECISIONS, check_device_name, limit_threads
from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.options import OPTIONS
from xlnet_retrieval.text import printable

if TYPE_CHECKING:
    from xlnet_retrieval import Index

_RAY = f"{__name__}.ray"

Command = TypeVar("Command", bound=Callable[..., Any])


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # as an unset variable gives. Path would take it for the current folder
            name = re.sub(r"[][]", "", param.get_error_hint(ctx)) if param and ctx else "a path"
            raise InputError(f"{name} is empty. Give a path, or . for the current folder")
        return super().convert(value, param, ctx)


# The library checks paths itself: a missing one is an error, not wrong usage.
PATH = _Path(path_type=Path, readable=False)


@contextmanager
def as_wrong_usage() -> Iterator[None]:
    """Turn a `ConfigError` in an option's callback into wrong usage, which exits with 2."""
    try:
        yield
    except ConfigError as error:
        raise click.BadParameter(printable(str(error))) from None


def checked_by(check: Callable[[Any], object] | str, *, converts: bool = False) -> Any:
    """Make an option's callback, which calls `check` with the value if there is one.

    A check that is slow to import may be named as MODULE:FUNCTION. With `converts`, the command
    gets the check's result in place of the value.
    """

    def callback(_context: click.Context, _option: click.Parameter, value: Any) -> Any:
        if value is None:
            return None
        with as_wrong_usage():
            result = (resolve_name(check) if isinstance(check, str) else check)(value)
        return result if converts else value

    return callback


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Make one decorator of several options, which --help lists in this order."""
    return lambda command: reduce(lambda whole, add: add(whole), reversed(options), command)


def option(*flags: str, **settings: Any) -> Callable[[Command], Command]:
    """As `click.option`, but --help shows any default."""
    return click.option(*flags, show_default=settings.get("default", "") != "", **settings)


def _one_folder(context: click.Context, _option: click.Parameter, given: Sequence[Path]) -> Path:
    if len(set(given)) > 1:
        raise click.UsageError(f"{context.info_name} takes one --index. Run it once for each")
    return given[-1]


_index = partial(option, "--index", default=["xlnet-index"], multiple=True, metavar="DIR")
index_option = _index("folder", type=PATH, callback=_one_folder, help="The index's folder.")
ray_option = option(
    "--ray",
    metavar="ADDRESS",
    callback=lambda context, _option, address: context.meta.update({_RAY: address}),
    expose_value=False,
    help="The Ray cluster that has the index's shards: auto or HOST:PORT.",
)
indexes_option = together(
    _index(
        "folders",
        type=_Path(readable=False),  # as text, since a hit names its index as it was typed
        help="The index's folder. Repeat it to search several indexes as one.",
    ),
    ray_option,
)
seed_option = option("--seed", type=IntRange(0), default=0, help="For all random choices.")
fold_options = together(
    option("--folds", type=IntRange(2), default=5, help="Folds of the cross-validation."),
    seed_option,
)
model_option = option("--model", metavar="NAME|DIR", help="The model, if not the default.")
layer_option = option("--layer", type=IntRange(0), help="The layer whose output is pooled.")
walk_options = together(
    option("--segment-length", type=IntRange(1), help="Tokens read at a time."),
    option("--memory-length", type=IntRange(0), help="Earlier tokens remembered."),
    layer_option,
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = option(
    "--device",
    default="auto",
    callback=checked_by(check_device_name),
    help="auto, cpu, mps, cuda or cuda:N.",
)
precision_option = option(
    "--precision", type=click.Choice(PRECISIONS), default="auto", help="The encoder's arithmetic."
)
threads_option = option(
    "--threads",
    type=IntRange(1, 4096),
    callback=checked_by(limit_threads),
    expose_value=False,
    help="Use at most this many threads in each pool.",
)
machine_options = together(device_option, precision_option, threads_option)


def open_indexes(
    folders: Sequence[str | Path], *, device: str = "auto", precision: str = "auto"
) -> "Index":
    """Open the folders of `indexes_option` as one index, on the cluster of `ray_option` if any."""
    from xlnet_retrieval import Index

    ray = click.get_current_context().meta.get(_RAY)
    given = folders if folders[1:] else folders[0]
    return Index.open(given, device=device, precision=precision, ray=ray)


def flag(name: str) -> str:
    """Spell a parameter's name as its option."""
    return f"--{name.replace('_', '-')}"


def search_option(name: str, *flags: str, **settings: Any) -> Callable[[Command], Command]:
    """The flag for a field of `SearchOptions`, with that field's default, range and help."""
    field = OPTIONS[name]
    settings = {"default": field.default, "help": field.metadata["help"], **settings}
    if (least := field.metadata["least"]) is not None:
        settings.setdefault("type", IntRange(least))
    flags = flags or (flag(name),)
    return click.option(*flags, show_default=bool(settings["default"]), **settings)


def was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def require_free(output: Path, option: str, index: Path, *inputs: Path | None) -> None:
    """Refuse an output that would overwrite what the command reads."""
    target = output.resolve()
    if target in [path.resolve() for path in inputs if path is not None]:
        raise InputError(f"{output} is an input of this command; choose another {option}")
    if target.is_relative_to(index.resolve()):
        raise InputError(f"{output} is inside the index; choose another {option}")


def require_replaceable_run(output: Path, option: str) -> None:
    """Refuse to write a run over a file that holds anything but a run, such as judgments."""
    from xlnet_retrieval.evaluation.runs import holds_other_data

    if holds_other_data(output):
        raise InputError(f"{output} exists and is not a run. Remove it, or choose another {option}")
