"""Finds the agents and the toolboxes at the top level of the sources in `AGENTSTATE_AGENTS`."""

from itertools import combinations, product
from typing import Any

from django.conf import settings

from agentstate.runtime.definitions import graphs, sources
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.documents import Documents
from agentstate.runtime.definitions.sources import AgentsError
from agentstate.runtime.definitions.toolboxes import Toolbox
from agentstate.runtime.definitions.tools import Tool


def load_all() -> tuple[dict[str, Agent], list[Toolbox]]:
    found: dict[str, Agent] = {}
    named: dict[str, Agent] = {}
    boxes: list[Toolbox] = []
    for source in settings.AGENTSTATE_AGENTS:
        names = vars(sources.load(source))
        declared = [value for value in names.values() if isinstance(value, Agent)]
        for agent in (agent for top in declared for agent in top.with_sub_agents() if agent.graph):
            agent.tools = {tool.name: tool for tool in _tools_among(names)} | agent.tools
        declared += _bare_graphs(names, declared)
        own_boxes = [value for value in names.values() if isinstance(value, Toolbox)]
        if not (declared or own_boxes):
            raise AgentsError(f"{source} defines no Agent or compiled graph at its top level.")
        for agent in (agent for top in declared for agent in top.with_sub_agents()):
            if named.setdefault(agent.name, agent) is not agent:
                raise AgentsError(f"Two agents are called {agent.name}; one is in {source}.")
        found |= {agent.name: agent for agent in declared}
        boxes += own_boxes
    boxes = [*dict.fromkeys(boxes)]  # One file may import another's.
    _require_distinct_tools(boxes)
    _require_distinct_toolboxes(boxes)
    return found, boxes


def _require_distinct_toolboxes(boxes: list[Toolbox]) -> None:
    for first, second in combinations(boxes, 2):
        served = first.organisations, second.organisations
        if served[0] is not None and served[1] is not None and served[0].isdisjoint(served[1]):
            continue
        if first.name and first.name == second.name:
            raise AgentsError(f"Two toolboxes are called {first.name}.")
        for server, other in product(first.servers, second.servers):
            if server is not other and server.endpoint.place == other.endpoint.place:
                raise AgentsError(
                    f"Two toolboxes each make an McpServer for {server.endpoint.host}. Put the "
                    "same one in both, or give each a prefix."
                )


def _require_distinct_tools(boxes: list[Toolbox]) -> None:
    named: dict[str, Tool] = {}
    offered = [tool for box in boxes for tool in box.tools.values()]
    undos = [undo for tool in offered for undo in tool.undos()]
    for tool in offered + undos:
        if not named.setdefault(tool.name, tool).is_same_as(tool):
            raise AgentsError(f"Two tools in toolboxes are called {tool.name}.")


def _bare_graphs(names: dict[str, Any], declared: list[Agent]) -> list[Agent]:
    """An agent for each public graph that no `Agent` wraps and no other graph contains."""
    bare = {n: value for n, value in names.items() if graphs.is_graph(value) and n[0] != "_"}
    wrapped = [agent.graph for agent in declared if agent.graph]
    inner = [
        part for graph in [*bare.values(), *wrapped] for part in graphs.with_subgraphs(graph)[1:]
    ]
    return [
        Agent(
            name,
            graph=graph,
            tools=_tools_among(names),
            max_steps=graphs.own_limit(graph) or 10_000,
        )
        for name, graph in bare.items()
        if not any(graph is other for other in [*wrapped, *inner])
    ]


def _tools_among(names: dict[str, Any]) -> list[Tool]:
    """A graph's nodes may call any tool at the top level of its file."""
    tools = [value for value in names.values() if isinstance(value, Tool)]
    documents = [value for value in names.values() if isinstance(value, Documents)]
    return tools + [tool for each in documents for tool in (each.search, each.read)]
