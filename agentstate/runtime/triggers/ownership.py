"""What schedules and hooks share: each acts as its owner, with that member's rights."""

from typing import Any

from django.db.models import Q

from agentstate.accounts.models import Member
from agentstate.audit.events import record
from agentstate.conversations import library
from agentstate.conversations.messages import Message
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.runtime.definitions import access
from agentstate.runtime.engine import run_queue
from agentstate.runtime.models import Hook, Run, Schedule

MAX_CONTENT_LENGTH = 100_000
MAX_EACH = 100  # Schedules, and hooks, for one member.

Trigger = Schedule | Hook


def check_new(kind: type[Trigger], owner: Member, agent: str, content: str) -> None:
    access.require(owner, agent)
    check_content(content)
    counted = ~Q(status=Schedule.Status.DONE) if kind is Schedule else Q()
    if kind.objects.filter(counted, owner=owner).count() >= MAX_EACH:
        raise Conflict(f"You have {MAX_EACH} {kind._meta.verbose_name_plural}. Delete one first.")


def check_content(content: str) -> None:
    if len(content) > MAX_CONTENT_LENGTH:
        raise Invalid(f"It has at most {MAX_CONTENT_LENGTH:,} characters.", field="content")


def require_owner(trigger: Trigger, member: Member) -> None:
    if trigger.owner_id != member.pk:
        raise NotAllowed(f"Only its owner can do that to a {trigger._meta.verbose_name}.")


def require_owner_or_admin(trigger: Trigger, member: Member) -> None:
    if not member.is_admin:
        require_owner(trigger, member)


def require_access(trigger: Trigger) -> None:
    if not trigger.owner.is_active:
        raise NotAllowed("Its owner has been removed.")
    access.require_right(trigger.owner, trigger.agent)


def start_run(trigger: Trigger, message: Message, *, title: str, private: bool = False) -> Run:
    """Start a run in a new chat, as the trigger's owner. Needs the organisation's scope."""
    require_access(trigger)
    access.require(owner := trigger.owner, trigger.agent)
    chat = library.start(owner, agent=trigger.agent, title=title, private=private)
    return run_queue.queue(chat, chat.branch, owner, input=message.stored(), is_triggered=True)


def delete(trigger: Trigger, *, by: Member) -> None:
    """Delete a schedule or a hook. The chats that it started stay."""
    require_owner_or_admin(trigger, by)
    kind = type(trigger).objects.select_for_update()  # So that it starts nothing meanwhile.
    if kind.filter(pk=trigger.pk).first():
        record_change(trigger, "deleted", by)
        trigger.delete()


def record_change(trigger: Trigger, what: str, by: Member | None, **more: Any) -> None:
    kind = str(trigger._meta.verbose_name)
    more["facts"] = {kind: str(trigger.pk), **more.get("facts", {})}
    about = {"actor": by, "user_id": trigger.owner_id, "agent": trigger.agent}
    record(f"{kind}.{what}", trigger.organisation_id, **about, **more)
