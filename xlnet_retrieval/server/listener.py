"""Listening on an address, and running the application there."""

import asyncio
import ipaddress
import os
import socket
import stat
import sys
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.index.search_workers import WARMING_QUERY
from xlnet_retrieval.server import guard
from xlnet_retrieval.server.app import build_app
from xlnet_retrieval.server.settings import HOST, ServerSettings
from xlnet_retrieval.server.tokens import token_for


class _TimedConnection(H11Protocol):
    """Closes a connection that sends its headers, or reads its answer, too slowly.

    uvicorn would wait for ever.
    """

    _deadline: asyncio.TimerHandle | None = None
    _write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._await_headers()

    def pause_writing(self) -> None:
        super().pause_writing()
        seconds = guard.seconds_for(self.transport.get_write_buffer_size())
        self._write_deadline = self.loop.call_later(seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_deadline:
            self._write_deadline.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        for deadline in filter(None, (self._deadline, self._write_deadline)):
            deadline.cancel()
        super().connection_lost(exc)

    def _await_headers(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(guard.PATIENCE_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


class Listener:
    """A server that holds its port from the start, so a taken one is reported at once."""

    def __init__(
        self,
        index: Index,
        settings: ServerSettings,
        host: str,
        port: int,
        *,
        watch: bool = False,
        no_token: bool = False,
    ) -> None:
        if no_token and settings.token:
            raise ConfigError("give a token or --no-token, not both")
        host = HOST if host.lower() == "localhost" else host.strip("[]")
        if not host:  # which sockets take for every address
            raise ConfigError(f"the host is empty; give an address such as {HOST}")
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            address = None
            settings = replace(settings, allowed_hosts=(*settings.allowed_hosts, host))
        if not (address and address.is_loopback) and no_token:
            raise ConfigError(
                f"other machines could reach {host}, so it needs a token. Leave out --no-token"
            )
        if settings.writable:
            index.shards.require_writable()  # now, and not at the first write
        # A token that the user gave is never printed: they have it already.
        self.own_token = None if no_token or settings.token else token_for(index.shards.opened)
        settings = replace(settings, token=settings.token or self.own_token)
        app = build_app(index, settings)
        if watch:
            from xlnet_retrieval.server.watcher import watching

            app.include_router(watching(index.shards))
        self._index, self._settings = index, settings
        self._socket = _bound(host, port)
        name = "localhost" if address and address.is_unspecified else host
        self.url = f"http://{f'[{name}]' if ':' in name else name}:{self._socket.getsockname()[1]}"
        # The access log would record what people search for.
        config = uvicorn.Config(app, http=_TimedConnection, log_level="warning", access_log=False)
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until Ctrl-C, SIGTERM or `stop`. Requests that have begun are finished."""
        with self._socket, suppress(KeyboardInterrupt):
            self._index.search(WARMING_QUERY, 1)
            self._print_address()
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _print_address(self) -> None:
        """Print the address. It is not logged, since a program's log handlers would keep it."""
        address, access = self.url, "writable" if self._settings.writable else "read-only"
        access += ", with a token" if self._settings.token else ", with no token"
        if self.own_token and _make_stderr_private():
            # Browsers send a fragment to no server or proxy, and put it in no referrer.
            address += f"/#token={quote(self.own_token, safe='')}"
        print(f"Serving at {address} ({access}). Ctrl-C stops it.", file=sys.stderr, flush=True)


def _make_stderr_private() -> bool:
    """If stderr is redirected to a file, keep other users out of it. Return False if that fails."""
    try:
        descriptor = sys.stderr.fileno()
    except (OSError, AttributeError):  # not a file at all, as in a notebook
        return True
    mode, others = os.fstat(descriptor).st_mode, stat.S_IRWXG | stat.S_IRWXO
    if os.name == "posix" and stat.S_ISREG(mode) and mode & others:
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(mode) & ~others)
        return not os.fstat(descriptor).st_mode & others
    return True


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise ConfigError(
            f"cannot listen on {host}, port {port}: {cause}. Choose another --host or --port"
        ) from None
    # asyncio sets this only on sockets that it made. Without it each answer waits 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
