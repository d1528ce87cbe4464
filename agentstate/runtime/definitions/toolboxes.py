"""Tools that code offers to agents that admins make in the browser, and to MCP clients."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from agentstate.core import names
from agentstate.runtime.definitions.agents import Agent, SubAgent
from agentstate.runtime.definitions.documents import Documents
from agentstate.runtime.definitions.mcp.servers import McpServer
from agentstate.runtime.definitions.tools import Tool

AGENT_PREFIX = "mcp:"  # A served toolbox's calls and rights are those of an agent of such a name.


class Toolbox:
    """Offers tools, MCP servers and documents to the agents that admins make in the browser.

    With a `name`, it is also served to MCP clients at `/mcp/NAME`. `organisations` is as for an
    `Agent`.
    """

    def __init__(
        self,
        tools: Iterable[Tool | McpServer | Documents | Callable[..., Any]],
        *,
        name: str = "",
        organisations: Iterable[str] | None = None,
    ) -> None:
        if name and not re.fullmatch(names.TOOLBOX, name):
            raise ValueError(f"The toolbox name {name!r} is not 1 to 60 letters, digits, - or _.")
        checked = Agent(name or "Toolbox", tools=tools, organisations=organisations)
        for tool in checked.tools.values():
            if isinstance(tool, SubAgent):
                raise TypeError("A Toolbox takes tools and MCP servers, and no agent.")
            if name and tool.needs_a_chat:
                raise TypeError(
                    f"{name}: {tool.name} needs a chat, which an MCP client does not have here. "
                    "Put it in a Toolbox that has no name."
                )
        self.name, self.organisations = name, checked.organisations
        self.tools, self.servers = checked.tools, checked.servers

    @property
    def agent_name(self) -> str:
        return AGENT_PREFIX + self.name
