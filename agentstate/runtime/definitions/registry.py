"""The agents that can run: each `Agent` at the top level of the files or modules in
`AGENTSTATE_AGENTS`, and those that admins have made from their toolboxes."""

import copy
import threading
from functools import lru_cache, partial
from typing import Any

from django.conf import settings

from agentstate.accounts import model_connections, scope, secrets
from agentstate.accounts.models import Member, Organisation
from agentstate.core.refusals import Invalid
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.definitions import graphs, sources
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.sources import AgentsError as AgentsError
from agentstate.runtime.definitions.toolboxes import Toolbox
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.models import AgentVersion, Run

_loading = threading.RLock()
_loaded: dict[str, Agent] | None = None
_toolboxes: list[Toolbox] = []


def agents() -> dict[str, Agent]:
    global _loaded
    if _loaded is None:
        with _loading:
            _loaded = _load_all() if _loaded is None else _loaded
    return _loaded


def reload() -> dict[str, Agent]:
    """Load them again from their files. If that fails, those that are loaded stay."""
    global _loaded
    with _loading, sources.afresh():
        replaced, _loaded = with_sub_agents(), _load_all()
    for server in (server for agent in replaced.values() for server in agent.servers):
        server.close()
    return _loaded


def with_sub_agents() -> dict[str, Agent]:
    """Every agent that can run, including sub-agents that are not offered to users."""
    offered = agents()
    return {
        reachable.name: reachable
        for agent in offered.values()
        for reachable in agent.with_sub_agents()
    } | offered


def find(name: str) -> Agent | None:
    return agents().get(name) or with_sub_agents().get(name)


def import_path(agent: Agent) -> tuple[str, str]:
    """The module that declares the agent, and its name there."""
    for module, names in map(sources.loaded, settings.AGENTSTATE_AGENTS):
        for name, value in vars(names).items():
            if value is agent:
                return module, name
    raise Invalid(f"No file defines an agent called {agent.name}.")


def toolboxes() -> list[Toolbox]:
    agents()  # They are loaded together.
    return _toolboxes


def offered_to(organisation: Organisation) -> dict[str, Tool]:
    """The tools that the organisation's admins may give to an agent."""
    theirs = [box for box in toolboxes() if serves(box, organisation)]
    return {name: tool for box in theirs for name, tool in box.tools.items()}


def serves(declared: Agent | Toolbox, organisation: Organisation) -> bool:
    return declared.organisations is None or organisation.name in declared.organisations


def from_version(version: AgentVersion, organisation: Organisation) -> Agent:
    """Build the agent for a saved version, without any tool that the code no longer offers."""
    offered = offered_to(organisation)
    agent = Agent(
        version.name,
        description=version.description,
        instructions=version.instructions,
        tools=[offered[name] for name in version.tools if name in offered],
        version=str(version.number),
    )
    agent.model_name = version.model
    agent.withdrawn_tools = [name for name in version.tools if name not in offered]
    return agent


def for_run(run: Run) -> Agent | None:
    if run.replay:
        candidate: Agent = run.replay.agent
        return candidate
    if run.undoes:
        return for_undoing(run.organisation_id, run.agent, run.undo_terms.is_from_toolbox)
    if run.version_id:
        return from_version(*_stored(run.organisation_id, run.version_id))
    return find(run.agent)


def for_undoing(organisation_id: int, name: str, is_from_toolbox: bool) -> Agent | None:
    """The agent as it works for an undo: it takes no step, and has its tools' undos as tools.

    One that was made in the browser may have been deleted since, so it has every toolbox's tools.
    """
    if is_from_toolbox:
        agent = Agent(name)
        agent.tools = offered_to(_organisation(organisation_id))
    elif declared := find(name):
        agent = copy.copy(declared)
    else:
        return None
    agent.tools, agent.servers, agent.graph = agent.tools_with_undos(), [], None
    return agent


@lru_cache(maxsize=256)
@off_loop
def _organisation(organisation_id: int) -> Organisation:
    with scope.of_organisation(organisation_id):
        return Organisation.objects.get(pk=organisation_id)


@lru_cache(maxsize=256)
@off_loop
def _stored(organisation_id: int, version_id: int) -> tuple[AgentVersion, Organisation]:
    with scope.of_organisation(organisation_id):
        version = AgentVersion.objects.select_related("organisation").get(pk=version_id)
    return version, version.organisation


def of(run: Run) -> Agent:
    """The agent of a run that this process is working on. Raises if it is not loaded."""
    if agent := for_run(run):
        return agent
    raise Invalid(f"No agent called {run.agent} is loaded.")


def equipped(agent: Agent, member: Member) -> Agent:
    """The agent as it works for a member: with their organisation's model if it has none, and with
    their secrets for its MCP servers. It may take seconds, so use no transaction."""
    connection = model_connections.of(member.organisation_id) if agent.lacks_model else None
    if connection or agent.servers:
        agent = copy.copy(agent)
    if connection:
        model_connections.require_allowed_address(connection)
        connection.name = agent.model_name or connection.name
        agent.model, agent.step = connection, None
    if agent.servers:
        agent.servers = [
            server.signed_in(partial(secrets.value_for, member)) for server in agent.servers
        ]
        agent.refresh_mcp_tools()
    return agent


def plain_model_of(agent: Agent, member: Member) -> Agent | None:
    """An agent with this agent's model and no tools, for side work such as titles.

    A chat's text must go to no other model. A graph's models are inside it, so a graph gives None.
    """
    if agent.graph:
        return None
    plain = Agent(agent.name, model_settings=agent.model_settings)
    plain.model, plain.model_name = agent.model, agent.model_name
    plain = equipped(plain, member)
    return plain if plain.chosen_model else None


def memory_budget(run: Run) -> int:
    """How many tokens of memory each message of the run gets.

    A shared chat gets none, because others would read the memories in replies. Nor does a
    sub-agent, whose task is not the user's own words.
    """
    chat, agent = run.conversation, for_run(run)
    is_off = chat.private or chat.shared or run.sender_id != run.owner_id or run.parent_id
    return 0 if is_off or run.sender.memory_paused or not agent else agent.memory_tokens


def _load_all() -> dict[str, Agent]:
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
    _require_distinct_tools(boxes)
    _toolboxes[:] = boxes
    return found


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
    return [value for value in names.values() if isinstance(value, Tool)]
