"""Who may recall what. An agent may keep its memories to itself; see `kept_memories`.

Where one key serves many people, an agent has a separate memory name for each person. Under that
name it recalls only what it learnt there, and memories that are about no user.
"""

import hashlib

from django.db.models import Q

from agentstate.memory.models import Keeping

MARK = "~"  # In those names, and in no agent's.


def name_for(agent: str, speaker: str) -> str:
    if not speaker:
        return agent
    digest = hashlib.sha256(f"{agent} {speaker}".encode()).hexdigest()
    return f"{agent[:47]}{MARK}{digest[:16]}"


def of(organisation_id: int, agent: str) -> str:
    """The agent's name if its memories are kept to it, and otherwise "". Needs a scope."""
    choice = Keeping.objects.filter(organisation=organisation_id, agent=agent)
    return agent if MARK in agent or choice.exists() else ""


def names_read_by(agent: str) -> list[str]:
    """The values of `kept_to` whose memories and turns this agent may recall."""
    return [agent] if MARK in agent else ["", agent]


def known_to(agent: str | None) -> Q:
    """A filter for the memories that an agent may recall. "" is an outside agent; None
    is the user."""
    if agent is None:
        return Q()
    return Q(agent__in=names_read_by(agent)) | Q(
        owner=None, agent__in=["", agent.partition(MARK)[0]]
    )


def same_person(column: str, kept_to: str) -> Q:
    return Q(**{column: kept_to}) if MARK in kept_to else ~Q(**{f"{column}__contains": MARK})
