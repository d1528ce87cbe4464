"""Actions that a branch's messages do not show. Going back alone does not undo them."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import models
from django.db.models import OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Cast, Coalesce

from agentstate.approvals.models import ApprovalRequest
from agentstate.conversations import history
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import LAST_POSITION, Branch, Checkpoint, Conversation
from agentstate.conversations.tips import Tip
from agentstate.core import database
from agentstate.runtime.models import MAY_HAVE_TAKEN_EFFECT, ToolCall, Undo
from agentstate.runtime.models.undos import DONE_OR_UNDER_WAY, UNDONE
from agentstate.runtime.transitions import CallStatus

MAX_SHOWN = 50
UNSURE = Q(may_have_happened=True)
MAX_DEPTH = 5  # Of sub-agents under one another.

_WAS_TRIED = """
SELECT EXISTS (
    SELECT FROM runtime_toolcall WHERE conversation_id = %s AND digest = ANY (%s) AND tool = %s
        AND (status <> 'pending' OR may_have_happened)
)
"""


@dataclass(frozen=True)
class PastEffect:
    tool: str
    arguments: dict[str, Any]
    result: str | None
    certain: bool  # False while it is running, or if its outcome is unknown.
    at: datetime
    call_id: UUID | None = None
    undoes: "PastEffect | None" = None  # For an undo: the action, whose arguments it has.

    def unmasked(self, masks: Masks) -> "PastEffect":
        return replace(
            self,
            arguments=masks.unmask(self.arguments),
            result=self.result and masks.unmask_text(self.result),
            undoes=self.undoes and self.undoes.unmasked(masks),
        )

    def for_a_model(self) -> dict[str, Any]:
        if self.undoes:
            outcome = "undone" if self.certain else "being undone"
            return self.undoes.for_a_model() | {"outcome": f"{outcome} by {self.tool}"}
        return {
            "tool": self.tool,
            "arguments": self.arguments,
            "outcome": "done" if self.certain else "may have been done",
            "result": self.result and self.result[:500],
        }


class WaitingAction(PastEffect):
    def for_a_model(self) -> dict[str, Any]:
        outcome = "not done yet: it waits for approval, and will be done if it gets that"
        return super().for_a_model() | {"outcome": outcome}


def was_tried(call: ToolCall, digests: list[str]) -> bool:
    """True if the conversation has a call with one of these digests.

    A quick check: most are new.
    """
    return bool(database.fetch_value(_WAS_TRIED, [call.conversation_id, digests, call.tool]))


def unseen_calls(branch: Branch) -> QuerySet[ToolCall]:
    """Calls with effects that are not in this branch's own messages, including sub-agents' calls.

    The filter uses ranges of branch ids, so that the index can skip the branch's own calls.
    """
    here = Q(conversation=branch.conversation_id)
    elsewhere = [Q(branch__lt=branch.pk), Q(branch__gt=branch.pk), Q(unreported=True)]
    calls = ToolCall.objects.filter(Q(*(here & part for part in elsewhere), _connector=Q.OR))
    beyond = Q(position__gt=_reach(branch, "branch"))
    return calls.filter(MAY_HAVE_TAKEN_EFFECT, beyond | Q(unreported=True))


def in_repeated_chats(chat: Conversation) -> QuerySet[ToolCall]:
    """Calls that may have had effects in other chats that began with the same request
    as this one."""
    if not chat.repeats:
        return ToolCall.objects.none()
    alike = Conversation.objects.filter(
        Q(pk=chat.repeats) | Q(repeats=chat.repeats), owner=chat.owner_id
    )
    return ToolCall.objects.filter(
        MAY_HAVE_TAKEN_EFFECT | UNSURE, conversation__in=alike.exclude(pk=chat.pk)
    )


def unsure_failures(tip: Tip, tool: str, *digests: str) -> list[ToolCall]:
    """Failed calls like this one that may still have taken effect, oldest first.

    Failures that the user could see when they last wrote are left out.
    """
    branch = tip.branch
    failed = ToolCall.objects.filter(
        conversation=branch.conversation_id, may_have_happened=True, tool=tool, digest__in=digests
    ).order_by("started_at")
    asked = history.last_from_user(branch, tip.position) if failed else None
    seen_up_to = asked.position if asked else 0
    return [
        call
        for call in failed
        if call.position > seen_up_to or branch.holder_of(call.position) != call.branch_id
    ]


def all_calls(conversation: Conversation) -> QuerySet[Any]:
    calls = conversation.calls.filter(MAY_HAVE_TAKEN_EFFECT).select_related("undo")
    return _placed(calls).order_by("branch", "position")


def outside(branch: Branch) -> QuerySet[ToolCall]:
    """The actions that the branch does not show, undone or not.

    A branch counts as showing the actions of sub-agents that it called. A sub-agent gets the same
    list as the chat's branch.
    """
    branch = branch.topmost
    beyond = Q(shown_at__gt=_reach(branch, "shown_on"))
    return _placed(unseen_calls(branch)).filter(beyond | Q(unreported=True))


def after(branch: Branch, position: int) -> QuerySet[ToolCall]:
    """The actions that the branch shows after this position, its sub-agents' included."""
    calls = _placed(ToolCall.objects.filter(conversation=branch.conversation_id))
    return calls.filter(shown_at__gt=position, shown_at__lte=_reach(branch, "shown_on"))


def unseen(branch: Branch, *, until: datetime | None = None) -> list[PastEffect]:
    """The latest actions that the branch does not show and that stand, oldest first."""
    if not until:
        return listed(outside(branch).exclude(UNDONE))
    was_undone = UNDONE & Q(undo__finished_at__lte=until)
    return listed(outside(branch).filter(~was_undone, started_at__lte=until))


def undos(conversation_id: UUID, *, until: datetime | None = None) -> list[PastEffect]:
    """The chat's latest undos that are done or under way, oldest first. No message shows one."""
    begun = Undo.objects.filter(conversation=conversation_id, status__in=DONE_OR_UNDER_WAY)
    begun = begun.filter(asked_at__lte=until) if until else begun
    if not (rows := [*begun.order_by("-asked_at")[:MAX_SHOWN]][::-1]):
        return []
    calls = ToolCall.objects.filter(pk__in=[undo.pk for undo in rows])
    actions = {action.call_id: action for action in listed(calls)}

    def effect_of(undo: Undo) -> PastEffect:
        action, done_at = actions[undo.pk], undo.finished_at if undo.is_done else None
        done_at = None if done_at and until and done_at > until else done_at
        at = done_at or undo.asked_at or action.at
        return PastEffect(undo.undo_tool, action.arguments, None, bool(done_at), at, undoes=action)

    return [effect_of(undo) for undo in rows if undo.pk in actions]


def for_the_agent(branch: Branch, *, until: datetime | None = None) -> list[PastEffect]:
    found = [*unseen(branch, until=until), *undos(branch.conversation_id, until=until)]
    return sorted(found, key=lambda effect: effect.at)


def waiting_elsewhere(branch: Branch, *, at: datetime) -> list[PastEffect]:
    """The calls on other branches that were waiting for a person's decision at that time."""
    requests = ApprovalRequest.objects.filter(
        conversation=branch.conversation_id, created_at__lte=at
    )
    calls = ToolCall.objects.filter(pk__in=requests.values("call_id"))
    calls = calls.exclude(started_at__lte=at).exclude(finished_at__lte=at)
    calls = _placed(calls).exclude(shown_on=branch.topmost.pk)
    return [
        WaitingAction(call.tool, call.arguments, result=None, certain=False, at=call.created_at)
        for call in calls.order_by("-created_at")[:MAX_SHOWN]
    ]


def listed(calls: QuerySet[ToolCall]) -> list[PastEffect]:
    results = Checkpoint.objects.filter(branch=OuterRef("branch"), position=OuterRef("position"))
    calls = calls.annotate(payload=Subquery(results.values("payload")))
    return [
        PastEffect(
            tool=call.tool,
            arguments=call.arguments,
            result=call.payload["content"] if call.payload and not call.unreported else None,
            certain=call.status == CallStatus.SUCCEEDED,
            at=call.started_at or call.created_at,
            call_id=call.pk,
        )
        for call in reversed(calls.order_by("-started_at")[:MAX_SHOWN])
    ]


def _reach(branch: Branch, holder: str) -> Coalesce:
    """An expression for the last position that the path shares with the branch in
    column `holder`."""
    # One lookup, not one condition for each ancestor: a branch may be hundreds of forks deep.
    last = models.Func(
        Value(dict(branch.ancestry) | {branch.pk: LAST_POSITION}, models.JSONField()),
        Cast(holder, models.TextField()),
        function="jsonb_extract_path_text",
        output_field=models.TextField(),
    )
    return Coalesce(Cast(last, models.IntegerField()), 0)


def _placed(calls: QuerySet[ToolCall]) -> QuerySet[Any]:
    """Annotate where the chat shows each call. A sub-agent's call shows inside the topmost call."""
    upwards = ["branch" + "__caller" * depth for depth in reversed(range(MAX_DEPTH))]
    number = models.BigIntegerField()
    return calls.annotate(
        shown_on=Coalesce(*(f"{up}__caller" for up in upwards), "branch", output_field=number),
        shown_at=Coalesce(
            *(f"{up}__call_position" for up in upwards), "position", output_field=number
        ),
    )
