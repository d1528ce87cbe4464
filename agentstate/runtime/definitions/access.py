"""Which agents a member may use, and how much of their work a customer is shown.

These need the scope of the member, or of their organisation.
"""

from uuid import UUID

from django.db.models import F, Q, QuerySet
from guardian.core import ObjectPermissionChecker

from agentstate.accounts.models import Member
from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations.models import Conversation
from agentstate.conversations.visibility import WHOLE, Visibility
from agentstate.core import database
from agentstate.core.refusals import Invalid, NotAllowed
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import AgentAccess, AgentVersion, Run

USE = "use_agent"
_LIMITED = "SELECT * FROM runtime_agentaccess WHERE organisation_id = %s"


def in_organisation(member: Member) -> dict[str, Agent]:
    """The agents in code that serve the member's organisation, then those that its admins
    published.
    """
    found = {name: agent for name, agent in registry.agents().items() if _serves(agent, member)}
    for version in _published(member):
        if version.name not in found:
            found[version.name] = registry.from_version(version, member.organisation)
    return found


def version_for(conversation: Conversation, member: Member, name: str = "") -> AgentVersion | None:
    """The version that a new run of the agent would use, or None for an agent defined in code."""
    name = name or conversation.agent
    if conversation.draft:
        if not member.is_admin:
            raise NotAllowed("This chat tries a draft of its agent, which only admins may do.")
        versions = AgentVersion.objects.filter(organisation=member.organisation_id, name=name)
        if version := versions.filter(number=conversation.draft).first():
            return version
        raise Invalid(f"The agent {name} has been deleted.", field="agent")
    if in_code(member, name):
        return None
    for version in _published(member):
        if version.name == name:
            return version
    raise Invalid(f"The agent {name} has been withdrawn.", field="agent")


def in_code(member: Member, name: str) -> Agent | None:
    agent = registry.agents().get(name)
    return agent if agent and _serves(agent, member) else None


def closed_to(member: Member) -> set[str]:
    """The names of the agents that an admin has opened only to others."""
    if not (limited := database.fetch_objects(AgentAccess, _LIMITED, [member.organisation_id])):
        return set()
    checker = ObjectPermissionChecker(member)
    checker.prefetch_perms(limited)  # type: ignore[arg-type]
    return {restriction.agent for restriction in limited if not checker.has_perm(USE, restriction)}


def open_to(member: Member) -> dict[str, Agent]:
    if member.is_auditor:
        return {}
    closed = closed_to(member)
    found = in_organisation(member).items()
    return {name: agent for name, agent in found if name not in closed and _in_token(member, name)}


def find_open(member: Member, name: str) -> Agent | None:
    """One of `open_to`. An agent in the code needs no look at those that admins have made."""
    if agent := in_code(member, name):
        return agent if may_use(member, name) else None
    return open_to(member).get(name)


def may_use(member: Member, name: str) -> bool:
    """True unless a limit excludes the member. An agent not loaded here may be loaded elsewhere."""
    if member.is_auditor:
        return False
    agent = registry.agents().get(name)
    is_served = agent is None or _serves(agent, member)
    return is_served and _in_token(member, name) and name not in closed_to(member)


def require_right(member: Member, name: str) -> None:
    if not _in_token(member, name):
        raise NotAllowed(f"This token is not for the agent {name}.")
    if not may_use(member, name):
        raise NotAllowed(f"The agent {name} is not open to {member}. An admin can change that.")


def require(member: Member, name: str) -> Agent:
    """The agent of this name, if it is loaded and the member may use it."""
    if not (agent := in_code(member, name) or in_organisation(member).get(name)):
        known = ", ".join(open_to(member)) or "none"
        raise Invalid(f"There is no agent called {name!r} here. Agents: {known}.", field="agent")
    require_right(member, name)
    return agent


def visibility(viewer: Member, conversation_id: UUID) -> Visibility:
    """What the viewer is shown.

    A customer sees only what all of the chat's agents show customers.
    """
    if not viewer.is_customer:
        return WHOLE
    runs = Run.objects.filter(conversation=conversation_id, parent=None)
    agents = [registry.find(name) for name in runs.values_list("agent", flat=True).distinct()]
    shown = {"calls", "state"}.intersection(
        *(agent.show_customers if agent else () for agent in agents)
    )
    return Visibility(calls="calls" in shown, state="state" in shown)


def shows_arguments(viewer: Member, request: ApprovalRequest) -> bool:
    """True if the viewer may see a request's arguments.

    They always may for their own confirmation. For a review, a customer may if calls are shown.
    """
    if not viewer.is_customer or request.is_confirmation:
        return True
    return bool(request.conversation_id and visibility(viewer, request.conversation_id).calls)


def hidden_memories(member: Member) -> Q:
    """A filter for the memories that the member may not see: those of agents they may not use."""
    if member.is_customer:
        return Q(owner=None)
    return Q(owner=None, agent__in=[] if member.is_admin else closed_to(member))


def _published(member: Member) -> QuerySet[AgentVersion]:
    versions = AgentVersion.objects.filter(agent__organisation=member.organisation_id)
    return versions.filter(agent__published=F("pk")).order_by("name")


def _in_token(member: Member, name: str) -> bool:
    return member.token_agents is None or name in member.token_agents


def _serves(agent: Agent, member: Member) -> bool:
    return agent.organisations is None or registry.serves(agent, member.organisation)  # No query.
