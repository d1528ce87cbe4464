"""Who may recall what. An agent may keep what it learns to itself: `kept_memories` changes that.

Where one key serves many people, an agent recalls under a name of its own for each of them. That
name is given only what was learnt under it, and what is about nobody.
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
    """The agent's name if what it learns is kept to it, and otherwise "". Needs a scope."""
    choice = Keeping.objects.filter(organisation=organisation_id, agent=agent)
    return agent if MARK in agent or choice.exists() else ""


def names_read_by(agent: str) -> list[str]:
    """The names under which a user's memories and turns are kept, if the agent may have them."""
    return [agent] if MARK in agent else ["", agent]


def known_to(agent: str | None) -> Q:
    """The memories that an agent may be given. "" is an outside one; None, the person, sees all."""
    if agent is None:
        return Q()
    return Q(agent__in=names_read_by(agent)) | Q(
        owner=None, agent__in=["", agent.partition(MARK)[0]]
    )


def same_person(column: str, kept_to: str) -> Q:
    return Q(**{column: kept_to}) if MARK in kept_to else ~Q(**{f"{column}__contains": MARK})
