"""What a member has added to other people's conversations, by any way in."""

from collections import defaultdict
from typing import Any
from uuid import UUID

from agentstate.accounts.models import Member
from agentstate.audit.models import Event
from agentstate.conversations.models import Artifact, Branch, Checkpoint, Conversation
from agentstate.runtime.models import Answer, OutsideEvent, Run


def conversation_ids(member: Member) -> set[UUID]:
    changes = Event.objects.filter(
        organisation=member.organisation_id,
        action__in=["conversation.extended", "conversation.branched"],
        actor=member,
    )
    ids: set[Any] = {
        *changes.values_list("conversation_id", flat=True),
        *Run.objects.filter(sender=member).values_list("conversation", flat=True),
        *OutsideEvent.objects.filter(sender=member).values_list("conversation", flat=True),
        *Answer.objects.filter(sender=member).values_list("conversation", flat=True),
        *Artifact.objects.filter(added_by=member).values_list("conversation", flat=True),
        *Branch.objects.filter(named_by=member).values_list("conversation", flat=True),
    }
    others = Conversation.objects.filter(pk__in=ids).exclude(owner=member)
    return {*others.values_list("pk", flat=True)}


def checkpoints(member: Member, conversation: Conversation) -> list[Checkpoint]:
    """The checkpoints of the member's runs, those added without a run, and copies of either."""
    run_ids = {*conversation.runs.filter(sender=member).values_list("pk", flat=True)}
    # An answer is its writer's, whoever's run asked the question.
    answers = dict(conversation.answers.values_list("checkpoint_id", "sender"))
    found: list[Checkpoint] = []
    in_their_turn: dict[int | None, set[int]] = defaultdict(set)  # Positions, by branch.
    for branch in conversation.branches.order_by("number"):
        is_their_turn = branch.fork_position in in_their_turn[branch.parent_id]
        for checkpoint in branch.checkpoints.order_by("position").iterator():
            is_signed = checkpoint.message.author == member.username
            is_their_turn = is_signed if checkpoint.message.role == "user" else is_their_turn
            if is_their_turn:
                in_their_turn[branch.pk].add(checkpoint.position)
            is_copied_reply = is_their_turn and checkpoint.imported and bool(checkpoint.message.id)
            is_theirs = is_signed or is_copied_reply or checkpoint.run_id in run_ids
            if answers[checkpoint.pk] == member.pk if checkpoint.pk in answers else is_theirs:
                found.append(checkpoint)
    return found
