"""Which agents keep what they learn to themselves. `kept_memories` changes that."""

from django.db.models import Q

from agentstate.core import prepared

_IS_KEPT = "SELECT FROM memory_keeping WHERE organisation_id = $1 AND agent = $2"


def of(organisation_id: int, agent: str) -> str:
    """The agent's name if what it learns is kept to it, and otherwise "". Needs a scope."""
    return agent if prepared.read(_IS_KEPT, organisation_id, agent) else ""


def known_to(agent: str | None) -> Q:
    """The memories that an agent may be given. "" is an outside one; None, the person, sees all."""
    return Q() if agent is None else Q(agent__in=["", agent])
