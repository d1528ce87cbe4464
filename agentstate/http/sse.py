"""Server-sent events, for pages and for every protocol."""

import math
import re
import time
from collections.abc import AsyncIterator
from typing import Any

from django.http import StreamingHttpResponse

from agentstate.core import exact

KEEP_ALIVE = ": waiting\n\n"  # A comment, which clients ignore.
KEEP_ALIVE_EVERY = 1  # Seconds, at the least.


def event(data: str = "", *, name: str = "", event_id: object = None) -> str:
    """A client gets the data back with a line feed for each of its line breaks."""
    fields = [] if event_id is None else [f"id: {event_id}"]
    fields += [f"event: {name}"] if name else []
    fields += (f"data: {line}" for line in lines(data))
    return "\n".join(fields) + "\n\n"


def json_event(data: Any, *, name: str = "", event_id: object = None) -> str:
    return event(exact.dumps(data, default=str), name=name, event_id=event_id)


def lines(text: str) -> list[str]:
    """Split as the protocol does, which knows fewer line breaks than `str.splitlines`."""
    return re.split(r"\r\n|\r|\n", text)


def response(events: AsyncIterator[str]) -> StreamingHttpResponse:
    """An empty string among the events keeps the connection alive."""
    headers = {"X-Accel-Buffering": "no", "Cache-Control": "no-store"}
    return StreamingHttpResponse(_chunks(events), content_type="text/event-stream", headers=headers)


async def _chunks(events: AsyncIterator[str]) -> AsyncIterator[str]:
    sent_at = -math.inf
    async for text in events:
        if text or time.monotonic() > sent_at + KEEP_ALIVE_EVERY:
            sent_at = time.monotonic()
            yield text or KEEP_ALIVE
