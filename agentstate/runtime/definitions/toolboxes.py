"""The tools that code offers for agents that admins make in the browser."""

from collections.abc import Callable, Iterable
from typing import Any

from agentstate.runtime.definitions.agents import Agent, SubAgent
from agentstate.runtime.definitions.tools import Tool


class Toolbox:
    """At the top level of an agents file, it lets admins give these tools to an agent of theirs.

    Each keeps its effect and its approval. `organisations` is as for an `Agent`.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]],
        *,
        organisations: Iterable[str] | None = None,
    ) -> None:
        checked = Agent("Toolbox", tools=tools, organisations=organisations)
        if checked.servers or any(isinstance(tool, SubAgent) for tool in checked.tools.values()):
            raise TypeError("A Toolbox takes tools, and no agent or MCP server.")
        self.tools, self.organisations = checked.tools, checked.organisations
