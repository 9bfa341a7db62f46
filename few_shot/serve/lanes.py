"""Work off the event loop. Each kind has its own thread, so that none waits for another kind."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import paddle

Result = TypeVar("Result")


class Lane:
    """Runs one call at a time, on the device and with the kernels chosen where it was made."""

    def __init__(self, name: str) -> None:
        self._context, self._calls = contextvars.copy_context(), 0
        self._thread = ThreadPoolExecutor(1, name, paddle.set_device, (paddle.get_device(),))

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        loop = asyncio.get_running_loop()
        self._calls += 1
        try:
            return await loop.run_in_executor(self._thread, self._context.run, work, *arguments)
        finally:
            self._calls -= 1

    @property
    def is_idle(self) -> bool:
        return not self._calls
