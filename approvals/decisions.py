"""What a reviewer does. Rights, state and revision are all checked under the request's lock."""

from collections.abc import Callable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import actions, rules, schemas
from agentstate.approvals.lifecycle import Kind, apply_terms, close, locked, log, require_pending
from agentstate.approvals.models import MAX_COMMENT_LENGTH, ApprovalRequest, Status
from agentstate.approvals.policy import Approval
from agentstate.approvals.queues import able_to_review, levels_of
from agentstate.conversations import access
from agentstate.conversations.masks import Masks, unmask
from agentstate.core import clock, exact
from agentstate.core.refusals import Conflict, Invalid, NotAllowed

Arguments = dict[str, Any]
# Validates edited arguments, and gives them back complete, with the review that they need.
Revalidate = Callable[[Arguments], tuple[Arguments, Approval | None]]


def approve(
    request: ApprovalRequest, *, by: Member, revision: int | None = None, comment: str = ""
) -> None:
    with locked(request):
        _require_decidable(request, by, revision)
        rules.require_unblocked(request.organisation_id, request.tool)
        _drop_votes_without_a_right(request)
        if by.pk in request.voters:
            raise Conflict("You have approved this already. It needs another reviewer.")
        request.voters.append(by.pk)
        request.save(update_fields=["voters"])
        log(request, Kind.VOTED, by=by, comment=comment)
        if len(request.voters) >= request.reviewers:
            close(request, Status.APPROVED, by=by, comment=comment)


def reject(
    request: ApprovalRequest, *, by: Member, revision: int | None = None, comment: str = ""
) -> None:
    with locked(request):
        _require_decidable(request, by, revision)
        close(request, Status.REJECTED, by=by, comment=comment)


DECISIONS = {"approve": approve, "reject": reject}
_TURNED_DOWN = {Status.REJECTED, Status.EXPIRED, Status.CANCELLED}


def decide_once(
    request: ApprovalRequest, decision: str, *, by: Member, revision: int | None, comment: str
) -> None:
    """Decide, unless the member has made this very decision already, as with a second click."""
    with locked(request):
        if decision == "approve":
            is_made = by.pk in request.voters and request.status not in _TURNED_DOWN
        else:
            is_made = request.activity.filter(kind=Kind.REJECTED, actor=by).exists()
        if not (is_made and revision in {None, request.revision}):
            DECISIONS[decision](request, by=by, revision=revision, comment=comment)


def retract(request: ApprovalRequest, *, by: Member, comment: str = "") -> None:
    """Take the reviewer's vote back."""
    with locked(request):
        require_pending(request)
        if by.pk not in request.voters:
            raise Conflict("You have no vote on this to take back.")
        _drop_vote(request, by.pk, by=by, comment=comment)


def recount(among: QuerySet[ApprovalRequest]) -> None:
    """Drop the votes of reviewers who no longer have the right to vote on these requests."""
    voted_on = among.filter(status=Status.PENDING).exclude(voters=[])
    for request in voted_on.order_by("conversation", "pk"):
        with locked(request):
            if request.is_pending:
                _drop_votes_without_a_right(request)


def edit(
    request: ApprovalRequest,
    arguments: Arguments,
    *,
    by: Member,
    revision: int | None = None,
    comment: str = "",
    revalidate: Revalidate | None = None,
) -> None:
    with locked(request):
        _require_decidable(request, by, revision)
        require_editable(request, by)
        terms = None
        if revalidate:
            arguments, terms = revalidate(arguments)
        elif request.call_id:
            raise NotAllowed("The tool's code is not available to check an edit.")
        else:
            if request.schema is not None:
                schemas.check(unmask(arguments, request), unmask(request.schema, request))
            arguments = Masks.of(request).mask(arguments)
        if not _is_edit(request, arguments):
            raise Invalid("Nothing was changed.")

        difference = {"before": request.arguments, "after": arguments}
        request.arguments, request.digest = arguments, actions.digest(request.tool, arguments)
        request.revise()
        # A policy that now asks for no review leaves the terms alone: someone still approves.
        if terms and not terms.confirm:
            _change_terms(request, terms)
        request.save()
        log(request, Kind.EDITED, by=by, comment=comment, details=difference)


@transaction.atomic
def approve_with(request: ApprovalRequest, arguments: Arguments, *, by: Member) -> None:
    """Approve with these arguments. If they differ from the request's, edit it first."""
    if _is_edit(request, arguments):
        edit(request, arguments, by=by, revision=request.revision)
    approve(request, by=by, revision=request.revision)


def answer(request: ApprovalRequest, value: Any, *, by: Member) -> None:
    """Answer a hosted graph's question."""
    approve_with(request, request.arguments | {"answer": value}, by=by)


def require_editable(request: ApprovalRequest, member: Member) -> None:
    _require_decidable(request, member, request.revision)
    if request.queue is None and not request.is_graph_interrupt:
        raise NotAllowed("A confirmation cannot be edited. Decline it and ask again.")


def add_comment(request: ApprovalRequest, text: str, *, by: Member) -> None:
    if not text.strip() or len(text) > MAX_COMMENT_LENGTH:
        raise Invalid(
            f"Write a comment of up to {MAX_COMMENT_LENGTH:,} characters.", field="comment"
        )
    with locked(request):
        if not is_reviewing(request, by):
            raise NotAllowed("Only this queue's reviewers and admins can comment.")
        log(request, Kind.COMMENTED, by=by, comment=text)


def is_reviewing(request: ApprovalRequest, member: Member) -> bool:
    """Whether the member sees the request as a reviewer does, whatever their level."""
    return member.is_admin or (
        request.requester_id != member.pk and request.queue in levels_of(member)
    )


def why_not_allowed(request: ApprovalRequest, member: Member) -> str | None:
    """Why the member has no right to decide, if they have none."""
    if request.queue is None:
        if request.requester_id != member.pk:
            return f"Only {request.requester} can confirm this."
        with scope.of_organisation(request.organisation_id):
            chat = request.conversation
            lost_access = chat and not access.can_take_part(member, chat)
        return "You can no longer take part in its conversation." if lost_access else None
    if request.requester_id == member.pk:
        return "You cannot decide your own request."
    held = levels_of(member)
    if any(held.get(queue, 0) < level for queue, level in request.needed_levels):
        return f"This needs a reviewer with {_levels_in_words(request)}."
    return None


def _levels_in_words(request: ApprovalRequest) -> str:
    return " and ".join(f"level {level} in {queue}" for queue, level in request.needed_levels)


def _is_edit(request: ApprovalRequest, arguments: Arguments) -> bool:
    return exact.dumps(arguments, sort_keys=True) != exact.dumps(request.arguments, sort_keys=True)


def _require_decidable(request: ApprovalRequest, member: Member, revision: int | None) -> None:
    if why := why_not_allowed(request, member):
        raise NotAllowed(why)
    require_pending(request)
    if request.due_at <= clock.now():
        raise Conflict("Too late: the deadline has passed.")
    if revision is None:  # Enough while the action is still the one that was filed.
        stale = request.activity.filter(kind=Kind.EDITED).exists()
    else:
        stale = revision != request.revision
    if stale:
        raise Conflict(
            f"This request has changed since you saw it. Look at revision {request.revision}, "
            "then decide."
        )


def _drop_votes_without_a_right(request: ApprovalRequest) -> None:
    if request.voters:
        lapsed = Member.objects.filter(pk__in=request.voters).exclude(
            pk__in=able_to_review(request)
        )
        for voter in lapsed:
            why = f"{voter} no longer has {_levels_in_words(request)}."
            _drop_vote(request, voter.pk, by=None, comment=why)


def _drop_vote(request: ApprovalRequest, voter_id: int, *, by: Member | None, comment: str) -> None:
    request.votes().filter(actor=voter_id).update(retracted=True)
    request.voters.remove(voter_id)
    request.save(update_fields=["voters"])
    log(request, Kind.RETRACTED, by=by, comment=comment)


def _change_terms(request: ApprovalRequest, terms: Approval) -> None:
    """Apply new terms after an edit, without extending the deadline or undoing an escalation."""
    queue, code_queue, due_at = request.queue, request.code_queue, request.due_at
    apply_terms(request, rules.tightened(request.organisation_id, request.tool, terms) or terms)
    if request.escalated:
        request.queue, request.escalate_to, request.due_at = queue, None, due_at
        request.code_queue = code_queue
    request.due_at = min(request.due_at, due_at)
