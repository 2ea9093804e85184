"""Faults that a user can mend. Each message names the place, the cause and the remedy."""


class RetrievalError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(RetrievalError, ValueError):
    """A document, query, filter, run or judgment is missing or malformed."""


class ConfigError(RetrievalError, ValueError):
    """A setting is out of range, or this machine cannot honour it."""


class ModelError(RetrievalError):
    """A model cannot be found or read, or is not the one that an index was built with."""


class StorageError(RetrievalError):
    """An index or an output folder cannot be opened or written."""


def require_integer(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ConfigError(f"{name} is {value!r}; use an integer of {least} or more")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ConfigError(f"{name} is {value!r}; use one of {', '.join(choices)}")
