"""An admin keeps an agent's memories to that agent, or lets the others have them again."""

from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.audit.models import Event
from agentstate.memory.models import Keeping, Memory, Origin, Shelf, Snippet


def change(agent: str, *, kept: bool, by: Member) -> None:
    """Keep an agent's memories to itself, or share them.

    This includes those that it already has.
    """
    by.require_admin()
    with scope.of_organisation(organisation_id := by.organisation_id):
        ours: dict[str, Any] = {"organisation_id": organisation_id, "agent": agent}
        if kept and Keeping.objects.get_or_create(**ours)[1]:
            _keep(organisation_id, agent)
            record("agent.memories_kept", organisation_id, actor=by, agent=agent)
        elif not kept and Keeping.objects.filter(**ours).delete()[0]:
            _share(organisation_id, agent)
            record("agent.memories_shared", organisation_id, actor=by, agent=agent)


def _keep(organisation_id: int, agent: str) -> None:
    # By the record, which also knows of chats that are deleted or went on with another agent.
    events = Event.objects.filter(organisation=organisation_id, agent=agent)
    its_runs = events.filter(action="run.queued")
    turns = Snippet.objects.filter(organisation=organisation_id, shelf=Shelf.TURN, kept_to="")
    imported = Q(run_id=None, conversation__agent=agent)
    turns.filter(Q(run_id__in=its_runs.values("run_id")) | imported).update(kept_to=agent)
    learnt = Memory.objects.filter(
        organisation=organisation_id,
        agent="",
        conversation_id__in=its_runs.values("conversation_id"),
    )
    _move(learnt.exclude(origin=Origin.PERSON), to=agent)


def _share(organisation_id: int, agent: str) -> None:
    Snippet.objects.filter(organisation=organisation_id, kept_to=agent).update(kept_to="")
    kept = Memory.objects.filter(organisation=organisation_id, agent=agent, owner__isnull=False)
    _move(kept, to="")


def _move(memories: QuerySet[Memory], *, to: str) -> None:
    """Move memories, with their earlier versions, unless the destination already has their key."""
    same = {name: OuterRef(name) for name in ("organisation", "owner", "kind", "namespace", "key")}
    rivals = Memory.objects.filter(**same, agent=to, superseded_at=None).exclude(key="")
    common_rivals = Memory.objects.filter(
        **same | {"owner": None}, agent=to, superseded_at=None
    ).exclude(key="")
    has_rival = Exists(rivals) | Q(Exists(common_rivals), owner=None)
    lines = memories.filter(superseded_at=None).exclude(has_rival).values("line")
    Memory.objects.filter(line__in=lines).update(agent=to)
