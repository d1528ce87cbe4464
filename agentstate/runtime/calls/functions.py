"""Calls an engineer's function, sync or async, and runs what it returns to the end."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection

from agentstate.core import database
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.concurrency.timeouts import Countdown

MAX_YIELDS = 1_000_000


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call a sync or an async function."""
    try:
        result = function(**arguments)
        return await_result(result) if inspect.isawaitable(result) else result
    finally:
        database.release_connection()


def call_to_the_end(
    function: Callable[..., Any], arguments: dict[str, Any], wait: Callable[[Any], Any]
) -> Any:
    """Call a function, then finish whatever it returned undone: a coroutine, a generator."""
    try:
        result = function(**arguments)
        while True:
            match result:
                case _ if inspect.isawaitable(result):
                    result = wait(result)
                case Future():
                    result = result.result()
                case AsyncIterator():
                    result = wait(_exhaust_async(result))
                case Iterator():
                    result = _exhaust(result)
                case ContextDecorator() | AsyncContextDecorator():
                    raise TypeError("It returned a context manager, which nothing enters.")
                case _:
                    return result
    finally:
        database.release_connection()


def _exhaust(iterator: Iterator[Any]) -> Any:
    """Run a generator. Its result is what it returns, or else all that it yielded."""
    yielded: list[Any] = []
    try:
        while True:
            _collect(yielded, next(iterator))
    except StopIteration as end:
        return yielded if end.value is None else end.value


async def _exhaust_async(iterator: AsyncIterator[Any]) -> list[Any]:
    yielded: list[Any] = []
    async for item in iterator:
        _collect(yielded, item)
    return yielded


def _collect(yielded: list[Any], item: Any) -> None:
    if len(yielded) == MAX_YIELDS:
        raise ValueError(f"It yielded more than {MAX_YIELDS:,} values.")
    yielded.append(item)


def await_result(
    work: Awaitable[Any],
    countdown: Countdown | None = None,
    if_blocking: Callable[[], None] | None = None,
) -> Any:
    if not connection.in_atomic_block:
        return event_loops.watch(work, countdown, if_blocking)
    # On a loop of its own, since its ORM calls must come back to this thread.
    seconds = countdown.timeout.total_seconds() if countdown else None
    return async_to_sync(event_loops.awaited)(asyncio.wait_for(work, seconds))
