"""Long-lived event loops for threads to run async code on, so clients keep their connections."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop

from agentstate.runtime.concurrency.timeouts import TICK, Countdown

T = TypeVar("T")

BLOCKING = 10  # A task that holds the loop for this many ticks in a row is blocking it.
THREADS = 512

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


def watch(
    work: Awaitable[T], countdown: Countdown | None, if_blocking: Callable[[], None] | None
) -> T:
    """Like `wait_for`, on the loop that all tools share.

    Calls `if_blocking` if the work blocks it.
    """
    loop, ours, ticks = _named("tools"), None, 0

    async def tracked() -> T:
        nonlocal ours
        ours = asyncio.current_task()
        return await awaited(work)

    future = asyncio.run_coroutine_threadsafe(tracked(), loop)
    while not concurrent.futures.wait([future], timeout=TICK).done:
        running = asyncio.current_task(loop)
        ticks = ticks + 1 if running and running is ours else 0
        if ticks == BLOCKING and if_blocking:
            if_blocking()
        if countdown:
            countdown.is_held_up = running not in (None, ours)
            if countdown.has_run_out and ours:
                loop.call_soon_threadsafe(ours.cancel)
                break
    return future.result()


async def awaited(work: Awaitable[T]) -> T:
    try:
        return await work
    except SystemExit as error:  # It would end the loop, and all else on it.
        raise RuntimeError(f"It called exit({error.code}).") from error


def _named(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        if name not in _loops:
            # uvloop is faster, but a library that a tool uses may patch the standard one.
            _loops[name] = (asyncio if name == "tools" else uvloop).new_event_loop()
            # The default has a few threads for each core, and these wait far more than they work.
            _loops[name].set_default_executor(concurrent.futures.ThreadPoolExecutor(THREADS))
            threading.Thread(target=_loops[name].run_forever, name=name, daemon=True).start()
        return _loops[name]
