"""How much the server takes on at once, how long it waits for a client, and when it gives up."""

import asyncio
import time
from collections import deque
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from few_shot.serve import limits
from few_shot.serve.guards import error_response, is_open
from few_shot.serve.limits import Refusal


class Load:
    requests = bytes = 0

    @property
    def is_full(self) -> bool:
        return self.requests >= limits.MAX_QUEUED_REQUESTS


class Throttle:
    """A request takes a place only once it has arrived whole, so slow ones keep nobody out."""

    def __init__(self, app: ASGIApp, load: Load) -> None:
        self.app, self.load = app, load

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or is_open(scope):
            return await self.app(scope, receive, send)
        body: deque[Message] = deque()
        declared, received = int(Headers(scope=scope).get("content-length", 0)), 0
        deadline = time.monotonic() + limits.MAX_SENDING_SECONDS
        try:
            self._require_room(declared, declared)
            while not body or body[-1].get("more_body"):  # Chunks do not say how many they are.
                wait = min(
                    deadline + received / limits.SLOWEST_BYTES - time.monotonic(),
                    limits.MAX_SENDING_SECONDS,
                )
                body.append(await asyncio.wait_for(receive(), max(wait, 0.001)))
                size = len(body[-1].get("body", b""))
                received, self.load.bytes = received + size, self.load.bytes + size
                self._require_room(received, 0)
            if body[-1]["type"] == "http.request":
                await self._answer(scope, body, receive, send)
        except asyncio.TimeoutError:
            await _closing(408, "The body arrived too slowly. Send it again.")(scope, receive, send)
        except Refusal as refusal:
            await error_response(refusal.status, str(refusal))(scope, receive, send)
        finally:
            self.load.bytes -= received

    async def _answer(
        self, scope: Scope, body: deque[Message], receive: Receive, send: Send
    ) -> None:
        """If the client leaves, so does its work from the lanes."""
        leaving = asyncio.ensure_future(receive())
        is_answered = False

        async def replay() -> Message:
            return body.popleft() if body else await asyncio.shield(leaving)

        async def noted(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        work = asyncio.ensure_future(self.app(scope, replay, noted))
        leaving.add_done_callback(lambda _: is_answered or work.cancel())
        self.load.requests += 1
        try:
            await asyncio.wait([work])
            if not work.cancelled():
                work.result()
        finally:
            self.load.requests -= 1
            leaving.cancel()

    def _require_room(self, size: int, to_come: int) -> None:
        if size > limits.MAX_BODY_BYTES:
            most = limits.MAX_BODY_BYTES >> 20
            raise Refusal(413, f"A request holds at most {most} MiB. Send fewer or smaller images.")
        if self.load.is_full or to_come + self.load.bytes > limits.MAX_QUEUED_BYTES:
            raise Refusal(503, "Too many requests are waiting. Try again in a moment.")


def _closing(status: int, message: str) -> ASGIApp:
    response = error_response(status, message)
    response.headers["Connection"] = "close"
    return response


class TimedProtocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """Uvicorn would wait for a request's headers for ever."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._watch()

    def _watch(self) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        if self._timer and not is_idle:
            self._timer.cancel()
            self._timer = None
        elif is_idle and not self._timer:
            self._timer = self.loop.call_later(limits.MAX_SENDING_SECONDS, self.transport.close)
