"""The pool of threads in which views run, and in which open streams look at the database."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from agentstate.accounts import scope

T = TypeVar("T")

# It starts a thread only when none is idle. A request that waits for a decision holds one.
_threads = ThreadPoolExecutor(2000, thread_name_prefix="request")


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    def work_and_release() -> T:
        try:
            return work(*arguments)
        finally:
            scope.release_connection()  # Sessions are read and saved outside any scope.

    return await sync_to_async(work_and_release, thread_sensitive=False, executor=_threads)()
