"""Requests that are safe to repeat, and streams that resume."""

import json
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, closing, suppress
from datetime import timedelta
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import httpx
import tenacity
from httpx_sse import EventSource

from agentstate_client import tools
from agentstate_client.errors import ApiError

Json = dict[str, Any]
Answer = TypeVar("Answer")

_PASSING = {429, 502, 503, 504}
_RESTING = {"completed", "failed", "cancelled", "needs_attention"}


class _Routes(Generic[Answer]):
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
        """Call any route."""
        raise NotImplementedError

    def start(self, agent: str, **fields: Any) -> Answer:
        """Start a conversation."""
        return self.request("POST", "conversations/", {"agent": agent, **fields})

    def send(self, conversation: str, content: str, *, key: str = "", **fields: Any) -> Answer:
        """Send a message."""
        path = f"conversations/{quote(conversation)}/messages/"
        return self.request("POST", path, {"content": content, **fields}, idempotency_key=key)

    def messages(self, conversation: str, **query: Any) -> Answer:
        """List the messages."""
        return self.request("GET", f"conversations/{quote(conversation)}/messages/", **query)

    def deliver(self, conversation: str, name: str, data: Any = None, *, key: str = "") -> Answer:
        """Deliver an event."""
        path = f"conversations/{quote(conversation)}/events/"
        return self.request("POST", path, {"name": name, "data": data}, idempotency_key=key)

    def remember(self, text: str, **fields: Any) -> Answer:
        """Add a memory."""
        return self.request("POST", "memories/", {"text": text, **fields})

    def recall(self, query: str, limit: int = 10) -> Answer:
        """Search memory."""
        return self.request("GET", "memories/search/", q=query, limit=limit)

    def tool(
        self,
        *,
        name: str | None = None,
        effect: tools.EffectKind = "once",
        approval: tools.Policy = None,
        key: Callable[..., str] | None = None,
        wait: timedelta | float = 0,
        agent: str = "program",
    ) -> Callable[[tools.Function], tools.Function]:
        """Puts a function, sync or async, under the server's ledger and approvals.

        Calls with the same `key` are one call. With no key, a repeat of a call that has succeeded
        raises `AlreadyDone`. `wait`, a timedelta or seconds, is how long a call waits for a
        decision before it raises `Pending`.
        """
        wait = wait if isinstance(wait, timedelta) else timedelta(seconds=wait)
        options = tools.ToolOptions(
            self._blocking().request, name, effect, approval, key, wait, agent
        )
        return options.wrap

    def _open(self, **options: Any) -> None:
        raise NotImplementedError

    def _blocking(self) -> "Client":
        url, key, user = self._arguments
        return self if isinstance(self, Client) else Client(url, key, user=user)

    def _retries(self) -> Json:
        return {
            "retry": tenacity.retry_if_exception(_is_passing),
            "wait": tenacity.wait_exponential_jitter(0.05, max=5, jitter=0.1),
            "stop": tenacity.stop_after_delay(self._patience),
            "reraise": True,
        }


class Client(_Routes[Any]):
    """The REST API. `url` and `key` default to `AGENTSTATE_URL` and `AGENTSTATE_KEY`.

    A service key needs `user`. A failed request is tried again, under one idempotency key, for as
    long as `patience`.
    """

    def request(
        self, method: str, path: str, body: Any = None, *, idempotency_key: str = "", **query: Any
    ) -> Any:
        request = self._http.build_request(method, path, **_options(body, idempotency_key, query))
        response = tenacity.Retrying(**self._retries())(self._send, request)
        return response.json() if response.content else None

    def events(self, run: str) -> Iterator[Json]:
        """`draft`, `message` and `status` events until the run ends, asks or needs attention."""
        last_id = "0"
        while True:  # Once for each connection.
            request = _events_request(self._http, run, last_id)
            response = tenacity.Retrying(**self._retries())(self._send, request, stream=True)
            with closing(response), suppress(httpx.TransportError):
                for sent in EventSource(response).iter_sse():
                    if sent.data:
                        last_id, event = sent.id, sent.json()
                        yield event
                        if _is_last(event):
                            return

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

    def _send(self, request: httpx.Request, stream: bool = False) -> httpx.Response:
        if not (response := self._http.send(request, stream=stream)).is_success:
            response.read()
            raise _refusal(response)
        return response


class AsyncClient(_Routes[Awaitable[Any]]):
    """A `Client` whose methods are awaited."""

    async def request(
        self, method: str, path: str, body: Any = None, *, idempotency_key: str = "", **query: Any
    ) -> Any:
        request = self._http.build_request(method, path, **_options(body, idempotency_key, query))
        response: Any = await tenacity.AsyncRetrying(**self._retries())(self._send, request)
        return response.json() if response.content else None

    async def events(self, run: str) -> AsyncIterator[Json]:
        """`draft`, `message` and `status` events until the run ends, asks or needs attention."""
        last_id = "0"
        while True:  # Once for each connection.
            request = _events_request(self._http, run, last_id)
            retrying = tenacity.AsyncRetrying(**self._retries())
            response: httpx.Response = await retrying(self._send, request, stream=True)
            with suppress(httpx.TransportError):
                async with aclosing(response):
                    async for sent in EventSource(response).aiter_sse():
                        if sent.data:
                            last_id, event = sent.id, sent.json()
                            yield event
                            if _is_last(event):
                                return

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _open(self, **options: Any) -> None:
        self._http = httpx.AsyncClient(**options)

    async def _send(self, request: httpx.Request, stream: bool = False) -> httpx.Response:
        if not (response := await self._http.send(request, stream=stream)).is_success:
            await response.aread()
            raise _refusal(response)
        return response


def _events_request(http: httpx.Client | httpx.AsyncClient, run: str, after: str) -> httpx.Request:
    return http.build_request("GET", f"runs/{quote(run)}/events/", headers={"Last-Event-ID": after})


def _is_last(event: Json) -> bool:
    return event["type"] == "status" and (event["status"] in _RESTING or _asks(event))


def _asks(event: Json) -> bool:
    return event["status"] == "waiting" and bool(event.get("question"))


def _options(body: Any, key: str, query: Json) -> Json:
    return {
        "content": None if body is None else json.dumps(body, separators=(",", ":")),
        "params": {name: value for name, value in query.items() if value is not None} or None,
        "headers": {"Idempotency-Key": key or uuid.uuid4().hex},
    }


def _refusal(response: httpx.Response) -> ApiError:
    try:
        return ApiError(response.status_code, response.json()["detail"])
    except (ValueError, KeyError, TypeError):
        return ApiError(response.status_code, response.reason_phrase)


def _is_passing(error: BaseException) -> bool:
    is_refused_for_now = isinstance(error, ApiError) and error.status in _PASSING
    return is_refused_for_now or isinstance(error, httpx.TransportError)
