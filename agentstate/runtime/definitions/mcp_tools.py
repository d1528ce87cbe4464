"""Tools that an MCP server provides. Their calls go to `mcp_sessions`."""

import copy
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import PurePath
from types import EllipsisType
from typing import Any
from urllib.parse import urlsplit

from agentstate.core import names
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions import keywords
from agentstate.runtime.definitions.mcp_connections import LOOP, Connection, Endpoint, fingerprint
from agentstate.runtime.definitions.tools import ApprovalPolicy, SchemaTool, ToolContext
from agentstate.runtime.transitions import EffectKind

logger = logging.getLogger(__name__)

FRESH = 30  # Seconds for which a list of tools is believed.
RETRY_AFTER = 5  # Seconds, for a server that gave none.
MAX_CONNECTIONS = 100  # For listing one server's tools, each with other headers.
MAX_INSTRUCTIONS = 20_000  # Characters.

MISSING_TOOLS = "Some tools are not available:"

Secrets = Callable[[str], str]


class McpServer:
    """Goes in an agent's `tools`. Give `command` for stdio, or `url` for streamable HTTP.

    Each tool is `once` and needs `approval`. With `trust_hints`, one that says it only reads is
    `read` and needs no approval, and one that says it is idempotent is `idempotent`. That one goes
    without approval only if it also says it is not destructive, and no `approval` is given.
    `headers` may be a function, which is given one that reads a secret by its name.
    """

    @keywords.explained("McpServer", {"args": "Put them in `command`, which is a list."})
    def __init__(
        self,
        *,
        command: Sequence[str] = (),
        url: str = "",
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | Callable[[Secrets], Mapping[str, str]] | None = None,
        prefix: str = "",
        trust_hints: bool = False,
        approval: ApprovalPolicy | EllipsisType = ...,
        timeout: timedelta = timedelta(seconds=60),
    ) -> None:
        if bool(command) == bool(url) or isinstance(command, str):
            raise ValueError("An McpServer takes a command, as a list, or a url.")
        self._headers_for = headers if callable(headers) else None
        fixed = {} if callable(headers) else headers or {}
        self._endpoint = Endpoint(
            [*map(str, command)], url, env or {}, fixed, prefix, timeout.total_seconds()
        )
        self._trust_hints, self._approval = trust_hints, approval
        self._by_headers: dict[str, McpServer] = {}
        self._begin()

    def _begin(self) -> None:
        self._lister: Connection | None = None  # No call is made on it.
        self._listing, self._list_at = threading.Lock(), -float("inf")
        self.tools: dict[str, SchemaTool] = {}
        self.title, self.instructions = "mcp", ""  # What the server says of itself.
        self.problem = ""  # Why its last listing failed, in a sentence.

    @property
    def needs_secrets(self) -> bool:
        return bool(self._headers_for)

    def signed_in(self, secret: Secrets) -> "McpServer":
        """A copy of this server with the headers for these secrets.

        Only callers who send the same headers share a list of tools.
        """
        if not self._headers_for:
            return self
        endpoint = replace(self._endpoint, headers=dict(self._headers_for(secret)))
        with self._listing:
            if not (server := self._by_headers.pop(endpoint.credentials, None)):
                server = copy.copy(self)
                server._headers_for, server._endpoint, server._by_headers = None, endpoint, {}
                server._begin()
            self._by_headers[endpoint.credentials] = server
            if len(self._by_headers) > MAX_CONNECTIONS:
                self._by_headers.pop(next(iter(self._by_headers))).close()
        return server

    def close(self) -> None:
        """Close the connections that list the server's tools. Chats' sessions stay open."""
        for server in self._by_headers.values():
            server.close()
        if self._lister:
            event_loops.wait_for(self._disconnect(), LOOP)

    def refresh(self) -> None:
        """List the tools again. If the server does not answer, the last known list stays."""
        if self.needs_secrets:  # It has tools only once it is `signed_in`.
            return
        with self._listing:
            if time.monotonic() > self._list_at:
                self.problem = event_loops.wait_for(self._list(), LOOP)
                self._list_at = time.monotonic() + (RETRY_AFTER if self.problem else FRESH)

    async def _list(self) -> str:
        """Update the list of tools. Returns the problem, if there is one."""
        was_connected = bool(self._lister)
        lister = self._lister = self._lister or Connection(self._endpoint)
        try:
            self._note(await lister.client(), await lister.tools())
        except Exception as error:
            await self._disconnect()
            if was_connected:  # The server may have restarted since.
                return await self._list()
            logger.warning("An MCP server did not list its tools: %s", cause := lister.cause(error))
            return f"{MISSING_TOOLS} the MCP server {self._name} cannot be reached ({cause[:200]})."
        return ""

    async def _disconnect(self) -> None:
        if self._lister:
            self._lister.close()
        self._lister = None

    @property
    def _name(self) -> str:
        """A name for messages. The full address or command is avoided: it may hold a token."""
        if self.title != "mcp":
            return self.title
        return (
            urlsplit(self._endpoint.url).hostname or PurePath([*self._endpoint.command, ""][0]).name
        )

    def _note(self, client: Any, listed: list[Any]) -> None:
        tools: dict[str, SchemaTool] = {}
        # Two names may differ only in what providers forbid. One that needs no change comes first.
        for listed_tool in sorted(
            listed,
            key=lambda listed_tool: (
                names.for_tool(listed_tool.name) != listed_tool.name,
                listed_tool.name,
            ),
        ):
            whole = f"{self._endpoint.prefix}{listed_tool.name}"
            name = names.for_tool(whole[:64])
            while name in tools:
                name = names.for_tool(whole := f"{whole}_")
            tools[name] = self._tool(name, listed_tool)
        self.title = client.server_info.name[:24] if client.server_info else "mcp"
        self.tools, self.instructions = tools, (client.instructions or "")[:MAX_INSTRUCTIONS]

    def _tool(self, name: str, listed: Any) -> SchemaTool:
        hints: Any = listed.annotations if self._trust_hints else None
        effect: EffectKind = "once"
        if hints and hints.read_only_hint and not hints.destructive_hint:
            effect = "read"
        elif hints and hints.idempotent_hint:
            effect = "idempotent"
        # By the protocol, a tool that does not say is destructive.
        is_harmless = effect == "idempotent" and hints.destructive_hint is False
        approval = not is_harmless if self._approval is ... else self._approval
        return _McpTool(
            name,
            partial(_call, self._endpoint, listed.name, fingerprint(listed)),
            schema=listed.input_schema,
            description=listed.description or "",
            effect=effect,
            approval=None if effect == "read" else approval,
        )


class _McpTool(SchemaTool):
    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        if function is self.function:
            return {"ctx": context, "arguments": values}
        return super().bind(function, values, context)


def _call(endpoint: Endpoint, name: str, known: str, ctx: ToolContext, arguments: Any) -> Any:
    from agentstate.runtime.definitions import mcp_sessions  # It needs Django to be set up.

    return mcp_sessions.call(endpoint, ctx, name=name, known=known, arguments=arguments)
