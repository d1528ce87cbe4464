import json
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase

import agentstate.server.celery  # noqa: F401  Views send tasks through it.
from agentstate.conversations import artifacts
from agentstate.conversations.importing import files
from agentstate.http import errors
from agentstate.http.threads import in_thread, in_thread_at_once
from agentstate.http.waiting import LateJson
from agentstate.server.health import PROBES


class Handler(ASGIHandler):
    """For a site whose views and middleware are all synchronous: it goes to a pooled thread once.

    Django's own starts a thread for each request, keeps it for as long as a stream is open, and
    switches between it and the event loop twice for each middleware.
    """

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self.handle(scope, receive, send)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        run = in_thread_at_once if request.path in PROBES else in_thread
        response = await run(self.get_response, request)
        if isinstance(response, LateJson):
            await response.wait_for_status()
        return response


_django = Handler()


async def application(scope: Any, receive: Any, send: Any) -> Any:
    """Django spools a body to disk before it looks at it, so one too large is refused here."""
    length, limit = int(dict(scope["headers"]).get(b"content-length", 0)), _limit(scope["path"])
    if length <= limit:
        return await _handler(scope["path"])(scope, _at_most(limit, receive), send)
    sentence = f"This request may have at most {limit // 2**20:,} MiB."
    body = json.dumps(errors.body(scope["path"], 413, sentence)).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 413, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return None


def _handler(path: str) -> Any:
    if path.rstrip("/") != "/mcp":
        return _django
    from agentstate.api.mcp import server  # Slow to import, and rarely needed.

    return server.application


def _at_most(limit: int, receive: Any) -> Any:
    """Cut off a body that runs past the limit. It may not have stated its length."""

    async def counted() -> Any:
        nonlocal limit
        message = await receive()
        limit -= len(message.get("body", b""))
        return message if limit >= 0 else {"type": "http.disconnect"}

    return counted


def _limit(path: str) -> int:
    if path.endswith("/imports/"):
        return files.MAX_FILE
    is_api = path.startswith(("/api/", "/mcp", "/hooks/", *errors.PROTOCOLS))
    is_json = is_api and not path.endswith("/artifacts/")
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE + (0 if is_json else artifacts.MAX_SIZE)
