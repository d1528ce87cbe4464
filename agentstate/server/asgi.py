import json
from typing import Any

from django.conf import settings

import agentstate.server.celery  # noqa: F401  Views send tasks through it.
from agentstate.http.handler import Handler

_django = Handler()


async def application(scope: Any, receive: Any, send: Any) -> Any:
    """Django spools a body to disk before it looks at it, so one too large is refused here."""
    length, limit = int(dict(scope["headers"]).get(b"content-length", 0)), _limit(scope["path"])
    if length <= limit:
        return await _handler(scope["path"])(scope, _at_most(limit, receive), send)
    sentence = f"This request may have at most {limit // 2**20:,} MiB."
    error = {"error": {"message": sentence, "type": "invalid_request_error"}}
    body = json.dumps(error if scope["path"].startswith("/v1/") else {"detail": sentence}).encode()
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
    """For a body that does not state its length."""

    async def counted() -> Any:
        nonlocal limit
        message = await receive()
        limit -= len(message.get("body", b""))
        return message if limit >= 0 else {"type": "http.disconnect"}

    return counted


def _limit(path: str) -> int:
    from agentstate.conversations import artifacts
    from agentstate.conversations.importing import files

    if path.endswith("/imports/"):
        return files.MAX_FILE
    is_json = path.startswith(("/api/", "/v1/", "/mcp")) and not path.endswith("/artifacts/")
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE + (0 if is_json else artifacts.MAX_SIZE)
