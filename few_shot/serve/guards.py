"""Who may ask what. That is settled before a request's body is read."""

import ipaddress
import secrets
from typing import Literal, NamedTuple

from starlette.datastructures import Headers, QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
    (b"referrer-policy", b"no-referrer"),
]
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Access(NamedTuple):
    token: str
    read_only: bool = False
    labels_for: Literal["nobody", "this machine", "anyone"] = "nobody"  # without the token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def error_response(status: int, message: str, code: str | None = None) -> JSONResponse:
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse(
        {"error": text} | ({"code": code} if code else {}), status, _ERROR_HEADERS.get(status)
    )


def is_open(scope: Scope) -> bool:
    """The page's own files and the health check, which tell nothing about the classifier."""
    return scope["path"] in ("/", "/health") or scope["path"].startswith("/page/")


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
        if is_open(scope):
            return None
        headers, query = Headers(scope=scope), QueryParams(scope["query_string"])
        scheme, _, given = headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else query.get("token", "")
        # No other site's page can know the token, so with it any proxy and any name will do.
        if not secrets.compare_digest(given.encode(), self.access.token.encode()):
            if not (self._takes_labels(scope, headers) and {*query} <= {"top"} and not given):
                return 401, (
                    "Give the token that the server printed when it started, in the header "
                    "Authorization: Bearer TOKEN."
                )
            host, origin = headers.get("host", "").lower(), headers.get("origin")
            if origin is not None and origin.lower().partition("://")[2] != host:
                return 403, "Without the token, pages of other sites may not use this server."
        only_reads = scope["method"] in ("GET", "HEAD") or scope["path"] in ("/predict", "/embed")
        if self.access.read_only and not only_reads:
            return 403, "This server is read-only. To edit, start it without --read-only."
        return None

    def _takes_labels(self, scope: Scope, headers: Headers) -> bool:
        host, audience = headers.get("host", ""), self.access.labels_for
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        # Another site can point its own name at 127.0.0.1. Its pages then count as ours.
        is_allowed = audience == "anyone" or (audience == "this machine" and is_loopback(name))
        return is_allowed and scope["path"] == "/predict"
