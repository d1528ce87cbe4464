"""An agent's state as front ends show it, whichever kind of agent it is."""

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import history
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Branch
from agentstate.core.exact import Json
from agentstate.core.refusals import Invalid
from agentstate.runtime.control import editing
from agentstate.runtime.definitions import access, registry


def at(branch: Branch, position: int) -> Json:
    """The state at a position, with sensitive values masked.

    For a graph, its output but no messages.
    """
    state = history.state_at(branch, position)
    if not (graph := _graph_of(branch)):
        return state
    from agentstate.runtime.drivers.graph import values  # Only this needs LangGraph.

    with scope.of_organisation(branch.organisation_id):
        found = values.at(graph, branch, position)
        return state | (Masks.of(branch).mask(found) if found else {})


def shown_to(viewer: Member, branch: Branch, position: int) -> Json:
    return at(branch, position) if access.visibility(viewer, branch.conversation_id).state else {}


def change(branch: Branch, changes: Json, *, by: Member) -> None:
    by.refuse_customer("change an agent's state")
    if _graph_of(branch):
        names = ", ".join(changes)
        raise Invalid(f"Changing a graph's state ({names}) is not supported. Send it as input.")
    editing.change_state(branch, changes, by=by)


def _graph_of(branch: Branch) -> object:
    agent = registry.find(branch.conversation.agent)
    return agent and agent.graph
