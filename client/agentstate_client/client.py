"""Requests that are safe to repeat, and streams that resume."""

import asyncio
import json
import os
import random
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import httpx

from agentstate_client import tools
from agentstate_client.errors import ApiError

Json = dict[str, Any]
Answer = TypeVar("Answer")

_PASSING = {429, 502, 503, 504}
_RESTING = {"completed", "failed", "cancelled", "needs_attention"}


class _Routes(Generic[Answer]):
    """`url` and `key` default to AGENTSTATE_URL and AGENTSTATE_KEY. A service key needs `user`."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        user: str | None = None,
        patience: timedelta = timedelta(seconds=60),
    ) -> None:
        url = url or os.environ.get("AGENTSTATE_URL") or "http://127.0.0.1:8000"
        if not (key := key or os.environ.get("AGENTSTATE_KEY")):
            raise ValueError("Give an API key, or set AGENTSTATE_KEY.")
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._patience, self._arguments = patience, (url, key, user)
        self._open(
            base_url=f"{url.rstrip('/')}/api/v1/",
            headers=headers | ({"Agentstate-User": user} if user else {}),
            timeout=httpx.Timeout(75, connect=5),
        )

    def request(
        self, method: str, path: str, body: Any = None, *, idempotency_key: str = "", **query: Any
    ) -> Answer:
        """Any route. It is tried again, under one idempotency key, for as long as `patience`."""
        raise NotImplementedError

    def start(self, agent: str, **fields: Any) -> Answer:
        return self.request("POST", "conversations/", {"agent": agent, **fields})

    def send(self, conversation: str, content: str, *, key: str = "") -> Answer:
        path = f"conversations/{quote(conversation)}/messages/"
        return self.request("POST", path, {"content": content}, idempotency_key=key)

    def messages(self, conversation: str, **query: Any) -> Answer:
        return self.request("GET", f"conversations/{quote(conversation)}/messages/", **query)

    def deliver(self, conversation: str, name: str, data: Any = None, *, key: str = "") -> Answer:
        path = f"conversations/{quote(conversation)}/events/"
        return self.request("POST", path, {"name": name, "data": data}, idempotency_key=key)

    def remember(self, text: str, **fields: Any) -> Answer:
        return self.request("POST", "memories/", {"text": text, **fields})

    def recall(self, query: str, limit: int = 10) -> Answer:
        return self.request("GET", "memories/search/", q=query, limit=limit)

    def tool(
        self,
        *,
        name: str | None = None,
        effect: tools.EffectKind = "once",
        approval: tools.Policy = None,
        key: Callable[..., str] | None = None,
        wait: timedelta = timedelta(),
        agent: str = "program",
    ) -> Callable[[tools.Function], tools.Function]:
        """Puts a function, sync or async, under the server's ledger and approvals.

        Calls with the same `key` are one call; by default that is those with the same arguments.
        `wait` is how long a call waits for a decision before it raises `Pending`.
        """
        terms = tools.Terms(self._blocking(), name, effect, approval, key, wait, agent)
        return terms.wrap

    def _open(self, **options: Any) -> None:
        raise NotImplementedError

    def _blocking(self) -> "Client":
        url, key, user = self._arguments
        return self if isinstance(self, Client) else Client(url, key, user=user)

    def _pauses(self) -> Iterator[float]:
        deadline, pause = time.monotonic() + self._patience.total_seconds(), 0.1
        while time.monotonic() < deadline:
            yield pause * random.uniform(0.5, 1)
            pause = min(2 * pause, 5)


class Client(_Routes[Any]):
    def request(
        self, method: str, path: str, body: Any = None, *, idempotency_key: str = "", **query: Any
    ) -> Any:
        options, pauses = _options(body, idempotency_key, query), self._pauses()
        while True:
            try:
                return _answer(self._http.request(method, path, **options))
            except (httpx.TransportError, ApiError) as error:
                time.sleep(_pause(error, pauses))

    def events(self, run: str) -> Iterator[Json]:
        """`draft`, `message` and `status` events until the run ends or needs attention."""
        stream, pauses = _Stream(run), self._pauses()
        while not stream.is_over:
            try:
                with self._http.stream("GET", stream.path, headers=stream.headers) as response:
                    if response.is_error:
                        response.read()
                        _answer(response)
                    for chunk in response.iter_bytes():
                        yield from stream.feed(chunk)
                        pauses = self._pauses()
            except (httpx.TransportError, ApiError) as error:
                time.sleep(_pause(error, pauses))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # What the adapters store through. A hosted graph has another implementation.

    def extend_thread(self, thread: str, agent: str, entries: Sequence[Json]) -> list[list[int]]:
        body = {"thread": thread, "agent": agent, "entries": entries}
        return list(self.request("POST", "threads/entries/", body)["numbers"])

    def read_thread(self, thread: str, **query: Any) -> Json:
        return dict(self.request("GET", "threads/entries/", thread=thread, **query))

    def operate_store(self, operations: Sequence[Json]) -> list[Any]:
        return list(self.request("POST", "store/", {"operations": operations})["results"])

    def _open(self, **options: Any) -> None:
        self._http = httpx.Client(**options)


class AsyncClient(_Routes[Awaitable[Any]]):
    async def request(
        self, method: str, path: str, body: Any = None, *, idempotency_key: str = "", **query: Any
    ) -> Any:
        options, pauses = _options(body, idempotency_key, query), self._pauses()
        while True:
            try:
                return _answer(await self._http.request(method, path, **options))
            except (httpx.TransportError, ApiError) as error:
                await asyncio.sleep(_pause(error, pauses))

    async def events(self, run: str) -> AsyncIterator[Json]:
        """`draft`, `message` and `status` events until the run ends or needs attention."""
        stream, pauses = _Stream(run), self._pauses()
        while not stream.is_over:
            try:
                async with self._http.stream(
                    "GET", stream.path, headers=stream.headers
                ) as response:
                    if response.is_error:
                        await response.aread()
                        _answer(response)
                    async for chunk in response.aiter_bytes():
                        for event in stream.feed(chunk):
                            yield event
                        pauses = self._pauses()
            except (httpx.TransportError, ApiError) as error:
                await asyncio.sleep(_pause(error, pauses))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _open(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)


class _Stream:
    """Reads server-sent events, and knows where to go on from."""

    def __init__(self, run: str) -> None:
        self.path, self.is_over = f"runs/{quote(run)}/events/", False
        self._last_id, self._unread = "0", b""

    @property
    def headers(self) -> dict[str, str]:
        self._unread = b""  # Half an event from the connection that broke.
        return {"Last-Event-ID": self._last_id}

    def feed(self, chunk: bytes) -> Iterator[Json]:
        *blocks, self._unread = (self._unread + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            self._last_id = fields.get(b"id", b"").decode() or self._last_id
            if b"data" in fields:
                event = json.loads(fields[b"data"])
                self.is_over = event["type"] == "status" and event["status"] in _RESTING
                yield event


def _options(body: Any, key: str, query: Json) -> Json:
    return {
        "content": None if body is None else json.dumps(body, separators=(",", ":")),
        "params": {name: value for name, value in query.items() if value is not None} or None,
        "headers": {"Idempotency-Key": key or uuid.uuid4().hex},
    }


def _answer(response: httpx.Response) -> Any:
    if response.is_success:
        return response.json() if response.content else None
    try:
        detail = response.json()["detail"]
    except (ValueError, KeyError, TypeError):
        detail = response.reason_phrase
    raise ApiError(response.status_code, detail)


def _pause(error: Exception, pauses: Iterator[float]) -> float:
    is_final = isinstance(error, ApiError) and error.status not in _PASSING
    if is_final or (pause := next(pauses, None)) is None:
        raise error
    return pause
