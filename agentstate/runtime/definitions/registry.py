"""The agents that can run: each `Agent` at the top level of the files or modules in
`AGENTSTATE_AGENTS`, and those that admins have made from their toolboxes."""

import copy
import threading
from functools import lru_cache

from django.conf import settings

from agentstate.accounts import model_connections, scope
from agentstate.accounts.models import Member, Organisation
from agentstate.core.refusals import Invalid
from agentstate.documents.models import Collection
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.definitions import builtin, loading, sources
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.definitions.documents import Documents
from agentstate.runtime.definitions.mcp import pins, remote_servers
from agentstate.runtime.definitions.mcp.pins import Offer
from agentstate.runtime.definitions.mcp.servers import McpServer, SignInTool
from agentstate.runtime.definitions.sources import AgentsError as AgentsError
from agentstate.runtime.definitions.toolboxes import AGENT_PREFIX, Toolbox
from agentstate.runtime.definitions.tools import Tool
from agentstate.runtime.models import AgentVersion, Run, RunKind

_loading = threading.RLock()
_loaded: dict[str, Agent] | None = None
_toolboxes: list[Toolbox] = []
_documents = lru_cache(maxsize=256)(Documents)


def agents() -> dict[str, Agent]:
    global _loaded
    if _loaded is None:
        with _loading:
            _loaded = _load() if _loaded is None else _loaded
    return _loaded


def reload() -> dict[str, Agent]:
    """Load them again from their files. If that fails, those that are loaded stay."""
    global _loaded
    with _loading, sources.afresh():
        replaced: list[Agent | Toolbox] = [*with_sub_agents().values(), *toolboxes()]
        _loaded = _load()
    for server in (server for holder in replaced for server in holder.servers):
        server.close()
    return _loaded


def _load() -> dict[str, Agent]:
    found, _toolboxes[:] = loading.load_all()
    return found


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


def toolboxes_of(organisation_id: int, name: str | None = None) -> list[Toolbox]:
    """The code's toolboxes and the servers that admins have added, or the one of this name."""
    in_code = [box for box in _in_code(organisation_id) if name in {None, box.name}]
    added = {} if name and in_code else remote_servers.of(organisation_id, name)
    taken = {box.name for box in in_code}
    return in_code + [Toolbox([added[name]], name=name) for name in added if name not in taken]


def _in_code(organisation_id: int) -> list[Toolbox]:
    return [
        box
        for box in toolboxes()
        if box.organisations is None or serves(box, _organisation(organisation_id))
    ]


def offer_of(boxes: list[Toolbox], organisation_id: int, name: str | None = None) -> Offer:
    """The toolboxes' tools, with their servers'. With a `name`, it may leave out the others."""
    own = {name: tool for box in boxes for name, tool in box.tools.items()}
    servers = [] if name in own else [server for box in boxes for server in box.servers]
    offer = pins.offer_of(servers, organisation_id, name)
    return Offer(offer.tools | own, {n: why for n, why in offer.withheld.items() if n not in own})


def offered_to(organisation: Organisation) -> dict[str, Tool]:
    """The tools that the organisation's admins may give to an agent."""
    tools = offer_of(toolboxes_of(organisation.pk), organisation.pk).tools
    tools = _document_tools(organisation.pk) | tools
    return {name: tool for name, tool in tools.items() if not isinstance(tool, SignInTool)}


def _document_tools(organisation_id: int) -> dict[str, Tool]:
    with scope.of_organisation(organisation_id, atomic=False):
        names = [*Collection.objects.values_list("name", flat=True)]
    return {tool.name: tool for d in map(_documents, names) for tool in (d.search, d.read)}


def list_tools(server: McpServer, member: Member, *, at_once: bool = False) -> McpServer:
    """A toolbox's server as it lists its tools to the member. What is new then waits for an admin.

    It may take seconds, so use no transaction.
    """
    (listed := server.signed_in(member)).refresh(at_once=at_once)
    if not (listed.obstacle or pins.is_up_to_date(listed, member.organisation_id)):
        boxes = toolboxes_of(member.organisation_id)
        holders: list[Agent | Toolbox] = [*with_sub_agents().values(), *boxes]
        tools = [tool for holder in holders for tool in holder.tools.values()]
        tools += [*builtin.ALWAYS.values(), *(undo for tool in tools for undo in tool.undos())]
        places = {other.endpoint.place for box in boxes for other in box.servers}
        pins.note(
            listed, member.organisation_id, taken={tool.name for tool in tools}, places=places
        )
    return listed


def serves(declared: Agent | Toolbox, organisation: Organisation) -> bool:
    return declared.organisations is None or organisation.name in declared.organisations


def from_version(version: AgentVersion, organisation: Organisation) -> Agent:
    """Build the agent for a saved version, without any tool that the code no longer offers."""
    offer = Offer(
        {name: tool for box in _in_code(organisation.pk) for name, tool in box.tools.items()}
    )
    if not offer.tools.keys() >= {*version.tools}:  # Only then is the database asked.
        offer = offer_of(toolboxes_of(organisation.pk), organisation.pk)
        offer = Offer(_document_tools(organisation.pk) | offer.tools, offer.withheld)
    offered = offer.tools
    agent = Agent(
        version.name,
        description=version.description,
        instructions=version.instructions,
        tools=[offered[name] for name in version.tools if name in offered],
        version=str(version.number),
    )
    agent.model_name = version.model
    agent.withheld_tools = {
        name: why for name, why in offer.withheld.items() if name in version.tools
    }
    known = offered.keys() | offer.withheld
    agent.withdrawn_tools = [name for name in version.tools if name not in known]
    return agent


def for_toolbox(box: Toolbox, organisation_id: int, tool: str) -> Agent:
    """A served toolbox as the agent of one call. It takes no step."""
    agent, offer = Agent(box.name), offer_of([box], organisation_id, tool)
    agent.name, agent.tools = box.agent_name, offer.tools
    agent.withheld_tools = {name: why for name, why in offer.withheld.items() if name == tool}
    return agent


def for_run(run: Run) -> Agent | None:
    if run.replay:
        candidate: Agent = run.replay.agent
        return candidate
    if run.undoes:
        return for_undoing(run.organisation_id, run.agent, run.undo_terms.is_from_toolbox)
    if run.kind == RunKind.GATEWAY:
        boxes = toolboxes_of(run.organisation_id, run.agent.removeprefix(AGENT_PREFIX))
        return for_toolbox(boxes[0], run.organisation_id, run.gateway_terms.tool) if boxes else None
    if run.version_id:
        return from_version(*_stored(run.organisation_id, run.version_id))
    return find(run.agent)


def for_undoing(organisation_id: int, name: str, is_from_toolbox: bool) -> Agent | None:
    """The agent as it works for an undo: it takes no step, and has its tools' undos as tools.

    One that was made in the browser may have been deleted since, so it has every toolbox's tools.
    """
    if is_from_toolbox:
        agent = Agent("Toolbox")
        agent.name = name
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
    their credentials for its MCP servers. It may take seconds, so use no transaction."""
    connection = model_connections.of(member.organisation_id) if agent.lacks_model else None
    if connection or agent.servers:
        agent = copy.copy(agent)
    if connection:
        model_connections.require_allowed_address(connection)
        connection.name = agent.model_name or connection.name
        agent.model, agent.step = connection, None
    if agent.servers:
        agent.servers = [server.signed_in(member) for server in agent.servers]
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
    chat = run.conversation
    is_off = chat.private or chat.shared or run.sender_id != run.owner_id or run.parent_id
    agent = None if is_off or run.sender.memory_paused else for_run(run)
    return agent.memory_tokens if agent else 0
