"""Long-lived event loops for threads to run async code on, so clients keep their connections."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

_loops: dict[str, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


class Abandoned(Exception):
    pass


def wait_for(work: Awaitable[T], loop: str, *, unless: threading.Event | None = None) -> T:
    future = asyncio.run_coroutine_threadsafe(awaited(work), _named(loop))
    while not concurrent.futures.wait([future], timeout=0.5).done:
        if unless and unless.is_set():
            future.cancel()
            raise Abandoned
    return future.result()


async def awaited(work: Awaitable[T]) -> T:
    try:
        return await work
    except SystemExit as error:  # It would end the loop, and all else on it.
        raise RuntimeError(f"It called exit({error.code}).") from error


def _named(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        if name not in _loops:
            _loops[name] = asyncio.new_event_loop()
            threading.Thread(target=_loops[name].run_forever, name=name, daemon=True).start()
        return _loops[name]
