"""The pool of threads in which views run, and in which open streams look at the database."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from asgiref.sync import sync_to_async

from agentstate.core import database

T = TypeVar("T")

AT_ONCE = 4
TURN = 0.05  # Seconds. Work that takes longer is probably waiting, so it no longer counts.

_places: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()
# It starts a thread only when none is idle. A request that waits for a decision holds one.
_threads = ThreadPoolExecutor(2000, thread_name_prefix="request")


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    async with _concurrency_slot():
        return await in_thread_at_once(work, *arguments)


async def in_thread_at_once(work: Callable[..., T], *arguments: Any) -> T:
    def work_and_release() -> T:
        try:
            return work(*arguments)
        finally:
            database.release_connection()  # Sessions are read and saved outside any scope.

    return await sync_to_async(work_and_release, thread_sensitive=False, executor=_threads)()


@asynccontextmanager
async def _concurrency_slot() -> AsyncIterator[None]:
    """Limit how many requests run at once, in order of arrival.

    Otherwise a burst all finishes late.
    """
    loop = asyncio.get_running_loop()
    await (places := _places.setdefault(loop, asyncio.Semaphore(AT_ONCE))).acquire()
    held = [places]

    def release() -> None:
        if held:
            held.pop().release()

    timer = loop.call_later(TURN, release)
    try:
        yield
    finally:
        timer.cancel()
        release()
