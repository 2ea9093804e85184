"""Libraries that only an extra installs."""

from importlib.util import find_spec

from xlnet_retrieval.errors import ConfigError


class MissingExtra(ConfigError, ImportError):
    """An ImportError too, so that `try: import ...` works on a module that needs an extra."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingExtra(
            f"{purpose} needs {' and '.join(missing)}. "
            f'In the xlnet-retrieval folder, run: pip install ".[{extra}]"'
        )
