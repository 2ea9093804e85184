"""Errors that a user can mend. Each message names the place, the cause and the remedy."""

import os
import shlex
from importlib.util import find_spec


class RetrievalError(Exception):
    """The base of every error that this package raises on purpose.

    The message is complete. For programs, `path`, `line` and `param` repeat the file, the line or
    record (from 1) and the argument at fault, and are None where the error has none.
    """

    def __init__(
        self,
        *args: object,
        path: str | os.PathLike[str] | None = None,
        line: int | None = None,
        param: str | None = None,
    ) -> None:
        super().__init__(*args)
        self.path, self.line, self.param = path, line, param


class InputError(RetrievalError, ValueError):
    """A document, query, filter, run or judgment is missing or malformed."""


class ConfigError(RetrievalError, ValueError):
    """A setting is out of range, or this machine cannot honour it."""


class ModelError(RetrievalError):
    """A model cannot be found or read, or is not the one that an index was built with."""


class StorageError(RetrievalError):
    """An index or an output folder cannot be opened or written."""


class LockedError(StorageError):
    """Another program is writing to the folder."""


class MissingDocumentError(InputError):
    """The index has no document with the given id."""


class MissingExtra(ConfigError, ImportError):  # type: ignore[misc]  # both have `path`
    """An optional library is not installed. `except ImportError` catches it too."""


def require_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ConfigError(f"{name} is {value!r}; use an integer of {least} or more", param=name)


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"{name} is {value!r}; use one of {', '.join(choices)}", param=name)


def require_known_version(
    what: object, version: int, newest: int, kind: type[RetrievalError] = StorageError
) -> None:
    """Refuse a stored file or record whose format is newer than this release reads."""
    if version > newest:
        raise kind(
            f"{what} was written by a newer xlnet-retrieval (format {version}; this release reads "
            f"up to {newest}). Upgrade to read it."
        )


def check_command(folder: object, *, repair: bool = False) -> str:
    """A `check` command to paste. It names the index, or it would check the default one."""
    return f"xlnet-retrieve check{' --repair' * repair} --index {shlex.quote(str(folder))}"


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Name the install command if any of `modules`, which `extra` brings, is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingExtra(
            f"{purpose} needs {' and '.join(missing)}. "
            f'In the xlnet-retrieval folder, run: pip install ".[{extra}]"'
        )
