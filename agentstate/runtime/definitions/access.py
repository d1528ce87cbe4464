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
from agentstate.core.refusals import Invalid, NotAllowed
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import AgentAccess, AgentVersion, Run

USE = "use_agent"


def in_organisation(member: Member) -> dict[str, Agent]:
    """The agents that their code does not keep from the member's organisation, then those that
    its admins have published."""
    found = {name: agent for name, agent in registry.agents().items() if _serves(agent, member)}
    for version in _published(member):
        if version.name not in found:
            found[version.name] = registry.from_version(version, member.organisation)
    return found


def version_for(conversation: Conversation, member: Member, name: str = "") -> AgentVersion | None:
    """What a run of this agent, or the chat's, is to use if it begins now. None if in code."""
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
    if not (limited := [*_limited(member)]):
        return set()
    checker = ObjectPermissionChecker(member)
    checker.prefetch_perms(limited)  # type: ignore[arg-type]
    return {restriction.agent for restriction in limited if not checker.has_perm(USE, restriction)}


def open_to(member: Member) -> dict[str, Agent]:
    closed = closed_to(member)
    found = in_organisation(member).items()
    return {name: agent for name, agent in found if name not in closed and _in_token(member, name)}


def may_use(member: Member, name: str) -> bool:
    """An agent that is not loaded here may be elsewhere, so that alone takes no right away."""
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
    """A customer sees what every agent that has answered in the chat shows to customers."""
    if not viewer.is_customer:
        return WHOLE
    runs = Run.objects.filter(conversation=conversation_id, parent=None)
    agents = [registry.find(name) for name in runs.values_list("agent", flat=True).distinct()]
    shown = {"calls", "state"}.intersection(
        *(agent.show_customers if agent else () for agent in agents)
    )
    return Visibility(calls="calls" in shown, state="state" in shown)


def shows_arguments(viewer: Member, request: ApprovalRequest) -> bool:
    """Nobody confirms what they cannot see. A review's arguments are a call's like any other."""
    if not (viewer.is_customer and request.queue_id):
        return True
    return bool(request.conversation_id and visibility(viewer, request.conversation_id).calls)


def hidden_memories(member: Member) -> Q:
    """What an agent knows is not for those who may not use it. Admins look after all of it."""
    if member.is_customer:
        return Q(owner=None)
    return Q(owner=None, agent__in=[] if member.is_admin else closed_to(member))


def _limited(member: Member) -> QuerySet[AgentAccess]:
    return AgentAccess.objects.filter(organisation=member.organisation_id)


def _published(member: Member) -> QuerySet[AgentVersion]:
    versions = AgentVersion.objects.filter(agent__organisation=member.organisation_id)
    return versions.filter(agent__published=F("pk")).order_by("name")


def _in_token(member: Member, name: str) -> bool:
    return member.token_agents is None or name in member.token_agents


def _serves(agent: Agent, member: Member) -> bool:
    return agent.organisations is None or registry.serves(agent, member.organisation)  # No query.
