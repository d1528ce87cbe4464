"""One connection to an MCP server. All of this runs on the event loop `LOOP`."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from agentstate.conversations.messages import File
from agentstate.core import exact
from agentstate.core.errors import describe
from agentstate.runtime.definitions import mcp_results
from agentstate.runtime.definitions.mcp_results import McpError
from agentstate.runtime.definitions.tools import DidNotHappen

LOOP = "mcp"  # Not the tools' loop, which one of them may block.
MAX_PAGES = 50
TO_CONNECT = 30  # Seconds.
_CLOSED, _TIMED_OUT = -32000, -32001  # The client's own codes.
_SESSION_ENDED = "Session terminated"  # The client's words for a 404.
# The client makes an HTTP error, such as a gateway's 504, into -32603 with these words.
_HTTP_ERROR = "Server returned an error response"


class SessionLost(DidNotHappen):
    def __init__(self, *args: object) -> None:
        super().__init__(
            "This chat's session with the MCP server was lost, with all that it held. "
            "The next call begins a new one."
        )


@dataclass(frozen=True)
class Endpoint:
    command: Sequence[str]
    url: str
    env: Mapping[str, str]
    headers: Mapping[str, str]
    prefix: str
    timeout: float

    @property
    def server(self) -> str:
        """An id for the server that is the same in every process and for every user."""
        return _digest([[*self.command], self.url, dict(self.env), self.prefix])

    @property
    def credentials(self) -> str:
        return _digest(dict(self.headers))


def fingerprint(listed: Any) -> str:
    """A digest of what a call relies on: the tool's parameters and its hints about effects."""
    hints = listed.annotations.model_dump(exclude={"title"}) if listed.annotations else None
    return _digest([listed.input_schema, hints])


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.has_session = bool(endpoint.command)  # Or the server has given it a session id.
        self._is_closed, self._refusal = False, 0
        self._ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._hold())

    @property
    def is_open(self) -> bool:
        return not (self._is_closed or self._task.done())

    def close(self) -> None:
        self._is_closed = True
        self._task.cancel()

    async def client(self) -> Any:
        async with asyncio.timeout(min(TO_CONNECT, max(self.endpoint.timeout, 10))):
            return await asyncio.shield(self._ready)

    async def tools(self) -> list[Any]:
        client, listed, cursor = await self.client(), [], None
        async with asyncio.timeout(self.endpoint.timeout):
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                listed += page.tools
                if not (cursor := page.next_cursor):
                    return listed
        raise McpError(f"its list has more than {MAX_PAGES} pages")

    async def call(self, name: str, known: str, arguments: Any) -> str | list[str | File]:
        """`known` is the tool's `fingerprint` as the agent saw it."""
        try:
            listed = await self.tools()
        except Exception as error:  # The connection stays, since other calls may be on it.
            if self._has_ended(error):
                raise SessionLost from None
            raise DidNotHappen(f"The MCP server cannot be reached ({self.cause(error)}).") from None
        if not any(tool.name == name and fingerprint(tool) == known for tool in listed):
            raise DidNotHappen(f"The MCP server has changed or removed {name}.")
        client, seconds = await self.client(), self.endpoint.timeout
        try:
            async with asyncio.timeout(seconds):
                result = await client.call_tool(name, arguments)
        except TimeoutError:
            raise TimeoutError(f"The MCP server took over {seconds:g} seconds.") from None
        except Exception as error:
            code = getattr(error, "code", None)
            if self._has_ended(error) or code in {None, _TIMED_OUT} or str(error) == _HTTP_ERROR:
                raise ConnectionError(f"The MCP server broke off ({self.cause(error)}).") from None
            # Even "invalid parameters": servers also say that of a result, after they have acted.
            raise McpError(f"The MCP server answered with error {code}: {error}") from None
        return await mcp_results.returned(result, client)

    def cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._refusal:
            return f"it answered HTTP {self._refusal}"
        return (
            "it did not answer"
            if isinstance(error, TimeoutError)
            else describe(error, with_type=False)
        )

    def _has_ended(self, error: Exception) -> bool:
        if getattr(error, "code", None) == _CLOSED or str(error) == _SESSION_ENDED:
            self.close()
        return not self.is_open

    async def _hold(self) -> None:
        """The client has to be closed by the task that opened it."""
        try:
            async with AsyncExitStack() as stack:
                self._ready.set_result(await self._open(stack))
                await asyncio.Event().wait()
        except (Exception, asyncio.CancelledError) as error:
            if not self._ready.done():
                self._ready.set_exception(ConnectionError(self.cause(error)))
                self._ready.exception()  # Whoever waited may have given up.

    async def _open(self, stack: AsyncExitStack) -> Any:
        import httpx2  # These are slow to import, and most installations have no MCP server.
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        endpoint = self.endpoint
        transport: Any
        if endpoint.url:
            hooks: Any = {"response": [self._note_response]}
            http = httpx2.AsyncClient(headers=endpoint.headers, timeout=None, event_hooks=hooks)
            transport = streamable_http_client(
                endpoint.url, http_client=await stack.enter_async_context(http)
            )
        else:
            command, *arguments = endpoint.command
            transport = StdioServerParameters(
                command=command, args=arguments, env=dict(endpoint.env)
            )
        client = Client(transport, cache=None, validate_tool_results=False)
        return await stack.enter_async_context(client)

    async def _note_response(self, response: Any) -> None:
        self.has_session |= "mcp-session-id" in response.headers
        if response.request.method == "POST":
            self._refusal = response.status_code if response.is_error else 0


def _digest(value: Any) -> str:
    return hashlib.sha256(exact.dumps(value, sort_keys=True).encode()).hexdigest()
