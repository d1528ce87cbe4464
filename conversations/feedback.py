"""Thumbs up or down on a reply, and handing a chat over to its agent's maintainers."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import access, branches
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Checkpoint, Conversation, Feedback
from agentstate.conversations.signals import taken_back
from agentstate.core import clock
from agentstate.core.refusals import Invalid

MAX_COMMENT = 5000
LISTED_VERSIONS = 200


def give(
    conversation: Conversation,
    checkpoint_id: int,
    *,
    by: Member,
    rating: str,
    agent: str,
    comment: str | None = None,
    hand_over: bool | None = None,
) -> Feedback:
    """Rate a reply, replacing the member's earlier rating.

    An argument that is None is not changed.
    """
    if len(comment or "") > MAX_COMMENT:
        raise Invalid(f"A comment has at most {MAX_COMMENT:,} characters.", field="comment")
    with branches.taking_part(conversation, by) as conversation:
        reply = branches.checkpoint_in(conversation, checkpoint_id)
        if not reply.message.is_reply:
            raise Invalid("Only a reply can be rated.", field="checkpoint")
        said: dict[str, Any] = {"rating": rating, "given_at": clock.now()}
        if comment is not None:
            said["comment"] = Masks.of(reply.branch).mask_text(comment.strip())
        about = {"agent": agent, "agent_version": reply.agent_version}
        given, _ = conversation.feedback.update_or_create(
            owner=by,
            checkpoint_id=reply.pk,
            defaults=said,
            create_defaults={"organisation_id": by.organisation_id, "comment": ""} | about | said,
        )
        facts = {"rating": rating}
        record_change("conversation.rated", conversation, by, checkpoint_id=reply.pk, facts=facts)
        if hand_over is not None and hand_over != conversation.handed_over:
            set_handed_over(conversation, hand_over, by=by)
        return given


def withdraw(conversation: Conversation, checkpoint_id: int, *, by: Member) -> None:
    with scope.of_organisation(conversation.organisation_id):
        if lock(conversation.pk).feedback.filter(owner=by, checkpoint_id=checkpoint_id).delete()[0]:
            record_change("conversation.unrated", conversation, by, checkpoint_id=checkpoint_id)


def set_handed_over(conversation: Conversation, is_handed_over: bool, *, by: Member) -> None:
    """Hand a chat over, or take it back. Admins may rehearse on it, including later messages."""
    access.require_owner(conversation, by)
    if is_handed_over and conversation.private:
        raise Invalid("A private chat cannot be handed over.", field="hand_over")
    with scope.of_organisation(conversation.organisation_id):
        if lock(conversation.pk).handed_over == is_handed_over:
            return
        conversation.handed_over = is_handed_over
        conversation.save(update_fields=["handed_over"])
        action = "conversation.handed_over" if is_handed_over else "conversation.taken_back"
        record_change(action, conversation, by)
        if not is_handed_over:
            taken_back.send(Conversation, conversation=conversation)


def ratings(checkpoints: Sequence[Checkpoint], member: Member) -> dict[int, str]:
    """The member's ratings of these replies, by checkpoint id."""
    if not (
        replies := [checkpoint.pk for checkpoint in checkpoints if checkpoint.message.is_reply]
    ):
        return {}
    given = Feedback.objects.filter(owner=member, checkpoint_id__in=replies)
    return dict(given.values_list("checkpoint_id", "rating"))


def in_organisation(*, by: Member) -> QuerySet[Feedback]:
    by.require_admin()
    return Feedback.objects.filter(organisation=by.organisation_id)


def by_version(*, by: Member) -> list[Any]:
    """Counts of thumbs `up` and `down` for each agent and version, most recently rated first."""
    counts = {name: Count("pk", filter=Q(rating=name)) for name in Feedback.Rating.values}
    grouped = in_organisation(by=by).values("agent", "agent_version")
    counted = grouped.annotate(**counts, latest=Max("given_at"))
    return list(counted.order_by("agent", "-latest")[:LISTED_VERSIONS])


def mask_comments(conversation: Conversation, masks: Masks) -> None:
    for rating in conversation.feedback.all():
        conversation.feedback.filter(pk=rating.pk).update(comment=masks.mask_text(rating.comment))
