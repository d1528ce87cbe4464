"""An MCP server, and the tools that it lists. Their calls go to `routing`.

This is imported before Django is set up, so its functions import what needs the models.
"""

import copy
import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from agentstate.core import names
from agentstate.core.exact import Json
from agentstate.core.refusals import Refused
from agentstate.runtime.concurrency import event_loops
from agentstate.runtime.definitions import keywords
from agentstate.runtime.definitions.mcp.connections import Connection, definition_of, fingerprint
from agentstate.runtime.definitions.mcp.endpoints import LOOP, Account, Endpoint
from agentstate.runtime.definitions.mcp.errors import NeedsSignIn, Unreachable
from agentstate.runtime.definitions.mcp.results import McpResult
from agentstate.runtime.definitions.tools import ApprovalPolicy, SchemaTool, ToolContext
from agentstate.runtime.transitions import EffectKind

if TYPE_CHECKING:
    from agentstate.accounts.models import Member

logger = logging.getLogger(__name__)

FRESH = 30  # Seconds for which a list of tools is believed.
RETRY_AFTER = 5  # Seconds, for a server that gave none.
MAX_CONNECTIONS = 100  # For listing one server's tools, each with other credentials.
MAX_INSTRUCTIONS = 20_000  # Characters.

MISSING_TOOLS = "Some tools are not available:"
TOKEN_LABEL = "[the server's token]"

Secrets = Callable[[str], str]


class McpServer:
    """An MCP server's tools, for an agent or a toolbox. Each is `once`, and needs approval.

    Args:
        command: A list, for a server on stdio.
        url: For a server on HTTP.
        env: The command's environment.
        headers: A dict, or a function that is given a function which reads a secret by its name.
        oauth: Each user signs in to the server. `True`, or the MCP SDK's `RegisteredClient`.
        prefix: Goes before its tools' names. Without it, names that collide get their server's.
        trust_hints: A tool that says it only reads is `read`, with no approval. One that says it
            is idempotent is `idempotent`, and needs no approval if it says it is not destructive
            and you give no `approval`.
        approval: As for `tool`.
        timeout: For each call.
    """

    @keywords.explained("McpServer", {"args": "Put them in `command`, which is a list."})
    def __init__(
        self,
        *,
        command: Sequence[str] = (),
        url: str = "",
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | Callable[[Secrets], Mapping[str, str]] | None = None,
        oauth: Any = False,
        prefix: str = "",
        trust_hints: bool = False,
        approval: ApprovalPolicy | EllipsisType = ...,
        timeout: timedelta = timedelta(seconds=60),
    ) -> None:
        if bool(command) == bool(url) or isinstance(command, str):
            raise ValueError("An McpServer takes a command, as a list, or a url.")
        self._headers_for = headers if callable(headers) else None
        fixed = {} if callable(headers) else headers or {}
        if oauth and (command or "authorization" in map(str.lower, fixed)):
            raise ValueError("With oauth, an McpServer takes a url, and no Authorization header.")
        if not (isinstance(oauth, bool) or hasattr(oauth, "client_id")):
            raise TypeError("oauth takes True, or a mcp.client.oauth.RegisteredClient.")
        self.endpoint = Endpoint(
            [*map(str, command)], url, env or {}, fixed, prefix, timeout.total_seconds(), oauth
        )
        self._trust_hints, self._approval = trust_hints, approval
        self._by_credentials: dict[str, McpServer] = {}
        self.lists_for_one_member = self.lacks_a_secret = False  # For what `signed_in` makes.
        self._begin()

    def _begin(self) -> None:
        self._lister: Connection | None = None  # No call is made on it.
        self._listing, self._list_at = threading.Lock(), -float("inf")
        self.definitions: dict[str, Json] = {}  # As it listed them, by the names that we give them.
        self.tools: dict[str, SchemaTool] = {}
        self.title, self.instructions = "mcp", ""  # What the server says of itself.
        self.obstacle: NeedsSignIn | Unreachable | None = None  # Why its last listing failed.

    @property
    def is_personal(self) -> bool:
        """True if members reach it with credentials that may be their own."""
        return bool(self._headers_for or (self.endpoint.oauth and not self.endpoint.account))

    @property
    def problem(self) -> str:
        """Why its last listing failed, in a sentence. A missing sign-in is no problem."""
        if not isinstance(self.obstacle, Unreachable):
            return ""
        name = self.endpoint.host if self.title == "mcp" else self.title
        cause = str(self.obstacle).removeprefix("The MCP server ")
        return f"{MISSING_TOOLS} the MCP server {name} {cause}"

    def endpoint_for(self, member: "Member", secret: Secrets) -> Endpoint:
        endpoint = self.endpoint
        if endpoint.oauth:
            endpoint = replace(endpoint, account=Account(member.organisation_id, member.pk))
        try:
            headers = dict(self._headers_for(secret)) if self._headers_for else endpoint.headers
        except Refused as refusal:
            cause = str(refusal).rstrip(".")
            raise Unreachable(f"The MCP server cannot be reached ({cause}).") from refusal
        return replace(endpoint, headers=headers)

    def signed_in(self, member: "Member") -> "McpServer":
        """The server as the member reaches it. Those who send the same share a list of tools."""
        from agentstate.accounts import secrets

        if not self.is_personal:
            return self
        try:
            endpoint = self.endpoint_for(member, partial(secrets.value_for, member))
        except Unreachable as obstacle:
            server = self._at(self.endpoint)
            server.obstacle, server.lacks_a_secret = obstacle, True
            return server
        with self._listing:
            known = self._by_credentials.pop(endpoint.credentials, None)
            server = known or self._at(endpoint)
            self._by_credentials[endpoint.credentials] = server
            if len(self._by_credentials) > MAX_CONNECTIONS:
                self._by_credentials.pop(next(iter(self._by_credentials))).close()
        return server

    def _at(self, endpoint: Endpoint) -> "McpServer":
        server = copy.copy(self)
        server._headers_for, server.endpoint, server._by_credentials = None, endpoint, {}
        server.lists_for_one_member = True
        server._begin()
        return server

    def close(self) -> None:
        """Close the connections that list the server's tools. Chats' sessions stay open."""
        for server in self._by_credentials.values():
            server.close()
        if self._lister:
            event_loops.wait_for(self._disconnect(), LOOP)

    def refresh(self, *, at_once: bool = False) -> None:
        """List the tools again. If the server does not answer, the last known list stays."""
        if self.is_personal or self.lacks_a_secret:  # It lists only once it is `signed_in`.
            return
        with self._listing:
            if at_once or time.monotonic() > self._list_at:
                self.obstacle = event_loops.wait_for(self._list(), LOOP)
                # The user may sign in at any moment, and finding that they have not is cheap.
                fresh_for = RETRY_AFTER if self.problem else 0 if self.obstacle else FRESH
                self._list_at = time.monotonic() + fresh_for

    async def _list(self) -> NeedsSignIn | Unreachable | None:
        was_connected = bool(self._lister)
        try:
            await _require_sign_in(self.endpoint)
        except NeedsSignIn as obstacle:
            return obstacle
        lister = self._lister = self._lister or Connection(self.endpoint)
        try:
            self._note(await lister.client(), await lister.tools())
        except Exception as error:
            await self._disconnect()
            if was_connected:  # The server may have restarted since.
                return await self._list()
            logger.warning("An MCP server did not list its tools. %s", lister.obstacle(error))
            return lister.obstacle(error)
        return None

    async def _disconnect(self) -> None:
        if self._lister:
            self._lister.close()
        self._lister = None

    def _note(self, client: Any, listed: list[Any]) -> None:
        definitions: dict[str, Json] = {}
        # Two names may differ only in what providers forbid. One that needs no change comes first.
        for tool in sorted(
            listed, key=lambda tool: (names.for_tool(tool.name) != tool.name, tool.name)
        ):
            name = names.free_for_tool(f"{self.endpoint.prefix}{tool.name}", definitions)
            definitions[name] = definition_of(tool)
        self.title = client.server_info.name[:24] if client.server_info else "mcp"
        self.definitions = definitions
        self.instructions = (client.instructions or "")[:MAX_INSTRUCTIONS]
        self.tools = {
            name: McpTool(self, name, found, [fingerprint(found)], **self.policy_of(found))
            for name, found in definitions.items()
        }

    def policy_of(self, definition: Json) -> Json:
        """The `effect` and the `approval` that the code gives one of the server's tools."""
        hints = definition.get("annotations", {}) if self._trust_hints else {}
        effect: EffectKind = "once"
        if hints.get("readOnlyHint") and not hints.get("destructiveHint"):
            effect = "read"
        elif hints.get("idempotentHint"):
            effect = "idempotent"
        # By the protocol, a tool that does not say is destructive.
        is_harmless = effect == "idempotent" and hints.get("destructiveHint") is False
        approval = not is_harmless if self._approval is ... else self._approval
        return {"effect": effect, "approval": None if effect == "read" else approval}

    def offered_tools(self) -> dict[str, SchemaTool]:
        """Its tools or, until the user has signed in, the one that asks them to."""
        if isinstance(self.obstacle, NeedsSignIn) and not self.tools:
            return {(tool := SignInTool(self)).name: tool}
        return self.tools


class McpTool(SchemaTool):
    is_pinned = False  # It is a toolbox's, as an organisation has accepted it: see pins.py.

    def __init__(
        self, server: McpServer, name: str, definition: Json, known: Collection[str], **policy: Any
    ) -> None:
        """It runs only while the server lists it with a digest that is `known`."""
        about = {
            "schema": definition["inputSchema"],
            "description": definition.get("description", ""),
        }
        super().__init__(name, self._call, **about, **policy)
        self.server, self.definition, self.known = server, definition, [*known]

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        if function is self.function:
            return {"ctx": context, "arguments": values}
        return super().bind(function, values, context)

    def _call(self, ctx: ToolContext, arguments: Any) -> McpResult:
        from agentstate.runtime.context import secrets
        from agentstate.runtime.definitions.mcp import routing

        call = ctx._call
        endpoint = self.server.endpoint_for(call.run.sender, ctx.secret)
        if endpoint.oauth and not call.answers:
            event_loops.wait_for(_require_sign_in(endpoint), LOOP)
        request = {"name": self.definition["name"], "known": self.known, "arguments": arguments}
        request |= {"is_read": self.effect == "read", "resume": call.answers or {}}
        for value in endpoint.headers.values() if endpoint.remote_id else ():
            secrets.redactor(call.run).add(value.removeprefix("Bearer "), TOKEN_LABEL)
        return McpResult.of(routing.call(endpoint, call.run, **request))


class SignInTool(SchemaTool):
    """Its call waits until the user has connected their account, after which the server lists."""

    def __init__(self, server: McpServer) -> None:
        host = server.endpoint.host
        super().__init__(
            names.for_tool(f"connect_{server.endpoint.prefix}{host}"),
            self._call,
            schema={"type": "object", "properties": {}},
            description=(
                f"Ask the user to connect their account at {host}, which gives you its tools. "
                "Use this only if their request needs that service."
            ),
            effect="read",
        )
        self.server = server

    def bind(
        self, function: Callable[..., Any], values: dict[str, Any], context: ToolContext
    ) -> dict[str, Any]:
        return {"ctx": context}

    def _call(self, ctx: ToolContext) -> str:
        (server := self.server.signed_in(ctx._call.run.sender)).refresh(at_once=True)
        if server.obstacle:
            raise type(server.obstacle)(*server.obstacle.args)
        return "The user has connected their account."


async def _require_sign_in(endpoint: Endpoint) -> None:
    """Never reach a server as nobody: it might act in another's name, or in its own."""
    if endpoint.oauth:
        from agentstate.runtime.definitions.mcp import oauth

        if not await oauth.is_connected(endpoint):
            raise NeedsSignIn(endpoint.server, endpoint.host)
