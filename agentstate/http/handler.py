"""Django's ASGI handler, for a site whose views and middleware are all synchronous.

The stock one starts a thread for each request, keeps it for as long as a stream is open, and goes
between it and the event loop twice for each middleware. This one goes to a pooled thread once.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase

from agentstate.accounts import scope

T = TypeVar("T")

# It starts a thread only when none is idle. A request that waits for a decision holds one.
_threads = ThreadPoolExecutor(2000, thread_name_prefix="request")


class Handler(ASGIHandler):
    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self.handle(scope, receive, send)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await in_thread(self.get_response, request)


async def in_thread(work: Callable[..., T], *arguments: Any) -> T:
    def done_with_care() -> T:
        try:
            return work(*arguments)
        finally:
            scope.release_connection()  # Sessions are read and saved outside any scope.

    return await sync_to_async(done_with_care, thread_sensitive=False, executor=_threads)()
