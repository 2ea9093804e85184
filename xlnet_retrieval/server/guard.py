"""What a request must pass before any route sees it.

A server on loopback is still within reach of every web page that its user opens: by a form or a
script that posts to it, or by a name that the page's owner points at 127.0.0.1.
"""

import asyncio
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from xlnet_retrieval.server.errors import Refusal
from xlnet_retrieval.server.settings import ServerSettings

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_ANSWER_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # the address holds the query
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<name>[^:]+))(?::[0-9]*)?")
PATIENCE_SECONDS = 30  # for a request's headers, and again for its whole body
_SLOWEST_BYTES_A_SECOND = 50_000


def seconds_for(size: int) -> float:
    """Return how long a client may take to send or receive `size` bytes."""
    return PATIENCE_SECONDS + size / _SLOWEST_BYTES_A_SECOND


class Guard:
    """Middleware that admits or refuses each request.

    `open_paths` reveal nothing about the index, so they need no token and no place in the queue.
    """

    def __init__(self, app: ASGIApp, settings: ServerSettings, open_paths: Collection[str]) -> None:
        self._app, self._settings, self._open_paths = app, settings, open_paths
        # Only the event loop touches these.
        self._queued = 0  # requests that have wholly arrived
        self._arriving_bytes = 0  # received so far, of requests that are still arriving

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ANSWER_HEADERS)
            await send(message)

        try:
            await self._admit(scope, receive, send_hardened)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send_hardened)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        _require_known_host(headers.get("host", ""), self._settings.allowed_hosts)
        if scope["path"].removeprefix(scope.get("root_path", "")) in self._open_paths:
            await self._app(scope, receive, send)
            return
        _require_own_origin(headers)
        if self._settings.token:
            _require_token(headers.get("authorization", ""), self._settings.token)
        # A request takes its place only once it is whole, so that slow clients shut nobody out.
        if not (body := await self._read_body(headers, receive)):
            return
        # No form can send this type, and another site's script would have to ask first.
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        if body[0]["body"] and kind != "application/json":
            raise Refusal(415, "Content-Type", "send the body as application/json")
        if self._queued >= self._settings.max_queue:
            raise _busy(f"{self._queued} requests")
        self._queued += 1
        try:
            await self._answer(scope, body, receive, send)
        finally:
            self._queued -= 1

    async def _answer(
        self, scope: Scope, body: list[Message], receive: Receive, send: Send
    ) -> None:
        """Run the route. If the client leaves, work that is still waiting its turn is dropped."""
        answering = False

        async def watched_send(message: Message) -> None:
            nonlocal answering
            answering = True
            await send(message)

        async def replay() -> Message:
            return body.pop() if body else await asyncio.shield(leaving)

        # After the body, the only message to come is the disconnect.
        leaving = asyncio.ensure_future(receive())
        route = asyncio.ensure_future(self._app(scope, replay, watched_send))
        try:
            await asyncio.wait([route, leaving], return_when=asyncio.FIRST_COMPLETED)
            is_write = scope["path"].endswith("/documents") and scope["method"] != "GET"
            if answering or is_write or route.done():
                await route
        finally:
            route.cancel()
            leaving.cancel()

    async def _read_body(self, headers: Headers, receive: Receive) -> list[Message]:
        """Read the whole body as one message. Return no message if the client has left."""
        megabytes = self._settings.max_body_megabytes
        length, limit = headers.get("content-length", ""), megabytes * 2**20
        declared, body = int(length) if length.isdecimal() else 0, bytearray()
        began, more = asyncio.get_running_loop().time(), True
        try:
            while max(declared, len(body)) <= limit:
                if not more:
                    return [{"type": "http.request", "body": bytes(body)}]
                if self._arriving_bytes > limit * self._settings.max_queue:
                    raise _busy("large requests")
                async with asyncio.timeout_at(began + seconds_for(len(body))):
                    message = await receive()
                if message["type"] == "http.disconnect":
                    return []
                body += (part := message.get("body", b""))
                self._arriving_bytes += len(part)
                more = message.get("more_body", False)
        except TimeoutError:
            cause = f"only {len(body):,} bytes of it came in {seconds_for(len(body)):.0f} s"
            raise Refusal(408, "body", cause, {"Connection": "close"}) from None
        finally:
            self._arriving_bytes -= len(body)
        cause = f"it is over {megabytes} MB. Send less at once, or raise --max-body-megabytes"
        raise Refusal(413, "body", cause)


def _busy(load: str) -> Refusal:
    cause = f"the server is busy with {load} (--max-queue); try again"
    return Refusal(429, None, cause, {"Retry-After": "1"})


def _require_known_host(header: str, allowed: Collection[str]) -> None:
    """Refuse a host name that is not ours. An IP address is safe: nobody can point one at us."""
    match = _HOST.fullmatch(header)
    name = (match["six"] or match["name"]).lower().rstrip(".") if match else ""
    if name == "localhost" or name in allowed:
        return
    try:
        ipaddress.ip_address(name)
    except ValueError:
        cause = f"{header[:100]!r} is not this server's name. If it is, give it as --allow-host"
        raise Refusal(403, "Host", cause) from None


def _require_own_origin(headers: Headers) -> None:
    """Refuse another site's page, by headers that browsers send and pages cannot forge."""
    if site := headers.get("sec-fetch-site"):
        is_own = site in ("same-origin", "none")
    else:
        origin = headers.get("origin")
        is_own = origin is None or origin.partition("://")[2].lower() == headers["host"].lower()
    if not is_own:
        raise Refusal(403, "Origin", "a page from another site may not call this server")


def _require_token(header: str, token: str) -> None:
    scheme, _, given = header.partition(" ")
    # Digests, so that the time taken tells neither the token's characters nor its length.
    digests = [hashlib.sha256(text.encode()).digest() for text in (given.strip(), token)]
    if not hmac.compare_digest(*digests) or scheme.lower() != "bearer":
        cause = "the token is wrong" if given else "send the server's token, as: Bearer TOKEN"
        cause += ". Unless you set one, it is in the address that `serve` printed"
        raise Refusal(401, "Authorization", cause, {"WWW-Authenticate": "Bearer"})
