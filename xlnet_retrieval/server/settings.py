"""The server's settings. They have their own module so that `--help` loads nothing heavy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from xlnet_retrieval.errors import ConfigError, require_integer

HOST, PORT = "127.0.0.1", 8000
TOKEN_VARIABLE = "XLNET_RETRIEVAL_TOKEN"
_MAKE_A_TOKEN = 'python -c "import secrets; print(secrets.token_urlsafe())"'
_SHORTEST_TOKEN = 16
TOKEN_FORM = re.compile(f"[!-~]{{{_SHORTEST_TOKEN},}}")


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    writable: bool = False
    token: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()  # besides localhost and IP addresses
    max_body_megabytes: int = 16
    max_k: int = 1000
    max_queue: int = 128  # requests that are waiting or being answered
    workers: int | None = None  # search processes. None is one for each core, up to 8
    reranker: str | None = None  # a cross-encoder for searches. No request can name another.

    def __post_init__(self) -> None:
        for name in ("max_body_megabytes", "max_k", "max_queue"):
            require_integer(name, getattr(self, name), 1)
        if self.workers is not None:
            require_integer("workers", self.workers, 0)
        if self.token is not None and not TOKEN_FORM.fullmatch(self.token):
            raise ConfigError(
                f"the token must be {_SHORTEST_TOKEN} or more ASCII characters, with no spaces. "
                f"Make one with: {_MAKE_A_TOKEN}"
            )
        given = [self.allowed_hosts] if isinstance(self.allowed_hosts, str) else self.allowed_hosts
        for host in given:
            if not re.fullmatch(r"[\w-]+(\.[\w-]+)*\.?", host, re.ASCII):
                raise ConfigError(
                    f"the allowed host {host!r} is not a host name; "
                    "give one such as search.example.org, with no scheme, port or *"
                )
        object.__setattr__(self, "allowed_hosts", tuple(h.lower().rstrip(".") for h in given))
