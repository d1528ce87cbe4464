"""Queues, and who may review in them at which level."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q

from agentstate.accounts import grants
from agentstate.accounts.models import Group, Member, require_admin_or_operator
from agentstate.approvals.models import LEVELS, GroupGrant, MemberGrant, Queue
from agentstate.approvals.policy import DEFAULT_QUEUE
from agentstate.approvals.signals import reviewers_changed
from agentstate.audit.events import record
from agentstate.core import database
from agentstate.core.refusals import Invalid

_PERMISSIONS = {level: name for name, level in LEVELS.items()}
# Every page asks this, and guardian's checker would take four queries.
_GRANTED = """
SELECT queue.*, codename FROM approvals_queue queue JOIN (
    SELECT content_object_id, permission_id FROM approvals_membergrant WHERE user_id = %s
    UNION SELECT content_object_id, permission_id FROM approvals_groupgrant
    WHERE group_id IN (SELECT group_id FROM accounts_member_groups WHERE member_id = %s)
) granted ON content_object_id = queue.id JOIN auth_permission ON auth_permission.id = permission_id
ORDER BY queue.name
"""


@transaction.atomic
def ensure_queue(organisation_id: int, name: str = DEFAULT_QUEUE) -> Queue:
    """Find or create a queue. A new one has no reviewers, except the default, which has all."""
    queue, created = Queue.objects.get_or_create(organisation_id=organisation_id, name=name)
    if created:
        record("queue.added", organisation_id, content={"queue": name})
        if name == DEFAULT_QUEUE:
            reviewers = Group.objects.get(organisation=organisation_id, follows_role=True)
            grant(queue, reviewers, level=1, by=None)
    return queue


@transaction.atomic
def add_queue(name: str, *, deadline: timedelta, escalate_to: Queue | None, by: Member) -> Queue:
    by.require_admin()
    ensure_queue(by.organisation_id)
    if taken := Queue.objects.filter(organisation=by.organisation_id, name__iexact=name).first():
        raise Invalid(f"There is a queue called {taken} already.", field="name")
    return change_queue(name, deadline=deadline, escalate_to=escalate_to, by=by)


@transaction.atomic
def change_queue(name: str, *, deadline: timedelta, escalate_to: Queue | None, by: Member) -> Queue:
    by.require_admin()
    queue = ensure_queue(by.organisation_id, name)
    if escalate_to == queue:
        raise Invalid("A queue cannot escalate to itself.", field="escalate_to")
    queue.deadline, queue.escalate_to = deadline, escalate_to
    queue.save()
    details = {"queue": name, "deadline": str(deadline), "escalate_to": str(escalate_to or "")}
    record("queue.changed", by.organisation_id, actor=by, content=details)
    return queue


@transaction.atomic
def grant(queue: Queue, holder: Member | Group, *, level: int, by: Member | None) -> None:
    """Set the holder's level in the queue. Level 0 takes the right away."""
    require_admin_or_operator(by)
    grants.replace(holder, queue, _PERMISSIONS.get(level), among=LEVELS)
    record(
        "queue.granted" if level else "queue.revoked",
        queue.organisation_id,
        actor=by,
        user_id=holder.pk if isinstance(holder, Member) else None,
        content={"queue": queue.name, "holder": str(holder), "level": level},
    )
    reviewers_changed.send(Queue, queue=queue)


def grants_of(queue: Queue) -> list[tuple[Member | Group, int]]:
    held = grants.listed(queue.member_grants, queue.group_grants)
    return [(holder, LEVELS[right]) for holder, right in held]


def levels_of(member: Member) -> dict[Queue, int]:
    """The member's highest level in each queue that they serve, as of now."""
    if member.is_auditor or not member.is_active:
        return {}
    levels: dict[Queue, int] = {}
    for queue in database.fetch_objects(Queue, _GRANTED, [member.pk, member.pk]):
        levels[queue] = max(LEVELS[vars(queue)["codename"]], levels.get(queue, 0))
    return levels


def with_level(queue_id: int, level: int) -> Q:
    """A filter for the members who hold at least this level in the queue."""
    rights = [name for name, held in LEVELS.items() if held >= level]
    enough = Q(content_object=queue_id, permission__codename__in=rights)
    directly = MemberGrant.objects.filter(enough).values("user")
    return Q(pk__in=directly) | Q(groups__in=GroupGrant.objects.filter(enough).values("group"))
