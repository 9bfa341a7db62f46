"""Who may ask, and how much at once. Both are settled before a request's body is read."""

import asyncio
import ipaddress
import secrets
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from few_shot.serve import limits

_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
]
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Access(NamedTuple):
    token: str | None = None
    read_only: bool = False
    # Another site can point its own name at 127.0.0.1. Its pages then count as ours.
    local_names_only: bool = True


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def error_response(status: int, message: str) -> JSONResponse:
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": text}, status, _ERROR_HEADERS.get(status))


def _is_open(scope: Scope) -> bool:
    """The page's own files and the health check, which tell nothing about the classifier."""
    return scope["path"] in ("/", "/health", "/openapi.json") or scope["path"].startswith("/page/")


class Gate:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (error_response(*refusal) if refusal else self.app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, access = Headers(scope=scope), self.access
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if access.local_names_only and not is_loopback(name):
            return 403, (
                "Without a token, this server answers only as localhost or 127.0.0.1. "
                "To reach it by another name, as through a proxy, start it with --token."
            )
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return 403, (
                "Pages of other sites may not use this server. A proxy must pass the Host "
                "header on unchanged."
            )
        if access.token and not _is_open(scope):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode(), access.token.encode())
            if not (is_right and scheme.lower() == "bearer"):
                return 401, "Give the server's token, in the header Authorization: Bearer TOKEN."
        only_reads = scope["method"] in ("GET", "HEAD") or scope["path"] == "/predict"
        if access.read_only and not only_reads:
            return 403, "This server is read-only. To edit, start it without --read-only."
        return None


class Throttle:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _is_open(scope):
            return await self.app(scope, receive, send)
        received = 0

        async def receive_within_limits() -> Message:
            """A body that is sent in chunks does not say how long it is."""
            nonlocal received
            try:
                message = await asyncio.wait_for(receive(), limits.MAX_SILENT_SECONDS)
            except asyncio.TimeoutError:
                raise HTTPException(408, "The body stopped arriving. Send it again.") from None
            size = len(message.get("body", b""))
            received, self._bytes = received + size, self._bytes + size
            if refusal := self._refusal(received, 0):
                raise HTTPException(*refusal)
            return message

        declared = int(Headers(scope=scope).get("content-length", 0))
        self._requests += 1
        try:
            refusal = self._refusal(declared, declared)
            app = error_response(*refusal) if refusal else self.app
            await app(scope, receive_within_limits, send)
        finally:
            self._requests, self._bytes = self._requests - 1, self._bytes - received

    def _refusal(self, size: int, to_come: int) -> tuple[int, str] | None:
        if size > limits.MAX_BODY_BYTES:
            most = limits.MAX_BODY_BYTES >> 20
            return 413, f"A request holds at most {most} MiB. Send fewer or smaller images."
        is_full = to_come + self._bytes > limits.MAX_QUEUED_BYTES
        if is_full or self._requests > limits.MAX_QUEUED_REQUESTS:
            return 503, "Too many requests are waiting. Try again in a moment."
        return None
