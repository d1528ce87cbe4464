"""A request's life from the asking side: filing, withdrawing, deadlines and the outcome."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import pgtrigger
from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import actions, alerts, covering, deciders, models, rules, schemas
from agentstate.approvals.models import ADMINS, OPEN, Activity, ApprovalRequest, Queue, Status
from agentstate.approvals.policy import DEFAULT_QUEUE, Approval, MovedByRule
from agentstate.approvals.queues import ensure_queue
from agentstate.approvals.signals import request_changed, requests_redacted
from agentstate.audit.events import record
from agentstate.conversations import changes
from agentstate.conversations.masks import Masks
from agentstate.core import clock, exact
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid, NotAllowed
from agentstate.core.sweeps import Sweep

Kind = Activity.Kind
BLOCKED = {"blocked": True}  # The details of a cancellation that an admin's block caused.
_deadlines = Sweep("Enforcing a request's deadline")


def file(
    requester: Member, tool: str, arguments: dict[str, Any], approval: Approval, **fields: Any
) -> ApprovalRequest:
    """File a request on exactly these terms. Needs the organisation's scope.

    If a standing approval covers the request, it is approved already when this returns.
    """
    request = ApprovalRequest(
        organisation_id=requester.organisation_id,
        requester=requester,
        tool=tool,
        arguments=arguments,
        digest=actions.digest(tool, arguments),
        **fields,
    )
    unknown_names = apply_terms(request, approval)
    request.standing = covering.find(request)
    request.spot_check = covering.spot_check_for(request.standing)
    request.save(force_insert=True)
    log(request, Kind.REQUESTED, by=None if request.run_id else requester)
    if standing := request.standing:
        vote(request, by=standing.reviewer, comment="By a standing approval.")
    else:
        reroute_if_short(request, unknown_names)
    return request


def file_from_outside(
    requester: Member, tool: str, arguments: Json, approval: Approval, key: str = "", **fields: Any
) -> ApprovalRequest:
    """File a request for a program that does the action itself, and reports how it went."""
    if (schema := fields.get("schema")) is not None:
        schemas.check(arguments, schema)
    with scope.of_organisation(requester.organisation_id):
        if key:
            Member.objects.select_for_update(no_key=True).get(pk=requester.pk)  # One at a time.
            earlier = ApprovalRequest.objects.filter(requester=requester, idempotency_key=key)
            if request := earlier.first():
                if (request.tool, filed_arguments(request)) != (tool, arguments):
                    raise Conflict("This idempotency key was used for another request.")
                return request
        require_queues(requester.organisation_id, approval)
        terms = rules.tightened(requester.organisation_id, tool, approval) or approval
        return file(requester, tool, arguments, terms, idempotency_key=key, **fields)


def require_queues(organisation_id: int, approval: Approval | None) -> None:
    """Refuse an unknown queue. An agent's code may create queues, but an API caller may not."""
    queues = Queue.objects.filter(organisation=organisation_id)
    for field in ("queue", "escalate_to"):
        name = getattr(approval, field, None)
        if name not in {None, DEFAULT_QUEUE} and not queues.filter(name=name).exists():
            raise Invalid(f"There is no queue called {name}.", field=field)


def filed_arguments(request: ApprovalRequest) -> Any:
    first_edit = request.activity.filter(kind=Kind.EDITED).first()
    return first_edit.details["before"] if first_edit else request.arguments


def apply_terms(request: ApprovalRequest, approval: Approval) -> list[str | None]:
    """Returns the names in the approval that are nobody's."""
    holders, unknown_names = deciders.look_up(approval.by or [])
    deciders.set_named(request, holders)
    request.is_named, request.allows_standing = approval.by is not None, approval.standing
    queue = ensure_queue(request.organisation_id, approval.queue) if approval.has_queue else None
    request.queue, request.level, request.reviewers = queue, approval.level, approval.reviewers
    request.code_queue = None
    if isinstance(approval, MovedByRule):
        request.code_queue = ensure_queue(request.organisation_id, approval.code_queue)
        request.code_level = approval.code_level
    deadline = approval.deadline or (queue.deadline if queue else models.DEFAULT_DEADLINE)
    request.due_at = clock.now() + deadline
    if approval.escalate_to:
        request.escalate_to = ensure_queue(request.organisation_id, approval.escalate_to)
    else:
        request.escalate_to = queue.escalate_to if queue else None
    return unknown_names


def reroute_if_short(request: ApprovalRequest, unknown_names: Sequence[str | None] = ()) -> None:
    """Send a request to the admins too, if too few of those whom it names can decide it."""
    if request.is_named and not request.is_with_admins and deciders.lacks_reviewers(request):
        why = deciders.why_too_few(request, unknown_names)
        request.named_groups.append(ADMINS)
        request.save(update_fields=["named_groups"])
        log(request, Kind.REROUTED, by=None, comment=why)


def vote(
    request: ApprovalRequest, *, by: Member, comment: str, on_behalf_of: Member | None = None
) -> None:
    """Count a vote whose right has been checked. The last one that is needed approves."""
    request.voters.append(by.pk)
    request.voted_for += [on_behalf_of.pk] if on_behalf_of else []
    request.save(update_fields=["voters", "voted_for"])
    log(request, Kind.VOTED, by=by, on_behalf_of=on_behalf_of, comment=comment)
    if len(request.voters) >= request.reviewers:
        close(request, Status.APPROVED, by=by, on_behalf_of=on_behalf_of, comment=comment)


def withdraw(request: ApprovalRequest, *, by: Member, comment: str = "") -> None:
    if request.withdrawer_id != by.pk:
        raise NotAllowed("Only the person who asked can withdraw a request.")
    with locked(request):
        require_pending(request)
        close(request, Status.CANCELLED, by=by, comment=comment)


def keep(request: ApprovalRequest, *, by: Member) -> None:
    """Tell reviewers that a request is still wanted, though the message that led to it
    was edited."""
    with locked(request):
        if request.is_pending and request.requester_id == by.pk:
            log(request, Kind.KEPT, by=by)


def report(request: ApprovalRequest, status: Status, *, by: Member, result: Any = None) -> None:
    if request.requester_id != by.pk or request.run_id:
        raise NotAllowed("Only the program that filed a request reports its outcome.")
    with locked(request):
        if request.status == status:  # A retry of this report.
            return
        if request.status != Status.APPROVED:
            raise Conflict(
                f"This request is {request.status}; only an approved one has an outcome."
            )
        close(request, status, by=by, details={"result": result})


def note_undone(request: ApprovalRequest, *, by: Member | None) -> None:
    with locked(request):
        request.undone_at = clock.now()
        request.save(update_fields=["undone_at"])
        log(request, Kind.UNDONE, by=by)


def close_for_run(
    conversation_id: UUID, run_id: UUID, status: Status, *, by: Member | None
) -> None:
    """Close a run's requests that belong to no call, such as a graph's interrupts."""
    requests = ApprovalRequest.objects.filter(
        conversation=conversation_id, run_id=run_id, call_id=None
    )
    for request in requests.order_by("created_at"):
        if request.status in (OPEN if status == Status.CANCELLED else [Status.APPROVED]):
            close(request, status, by=by)
        if status == Status.CANCELLED:  # If the run is retried, it asks again.
            requests.filter(pk=request.pk).update(idempotency_key="")


def close_blocked(tool: str, *, by: Member) -> None:
    pending = ApprovalRequest.objects.filter(
        organisation=by.organisation_id, status=Status.PENDING, tool=tool
    )
    for request in pending.order_by("conversation", "pk"):
        with locked(request):
            if request.is_pending:
                why = rules.block_notice(tool)
                close(request, Status.CANCELLED, by=by, comment=why, details=BLOCKED)


def erase_requests(requester: Member, *, by: Member | None) -> None:
    erase(ApprovalRequest.objects.filter(requester=requester), by=by)
    models.Notification.objects.filter(Q(sender=requester) | Q(recipient=requester)).delete()


def erase(requests: QuerySet[ApprovalRequest], *, by: Member | None) -> None:
    """Erase what was asked and the comments on it. Who decided, and when, stays."""
    for request in requests.filter(status__in=OPEN):
        with locked(request):
            if request.is_open:
                close(request, Status.CANCELLED, by=by)
    with pgtrigger.ignore("approvals.ApprovalRequest:approved_as_seen"):
        requests.update(
            arguments={}, reason="", schema=None, idempotency_key="", digest="", evidence=None
        )
    Activity.objects.filter(request__in=requests).update(comment="", details=None)
    models.Notification.objects.filter(request__in=requests).delete()
    requests_redacted.send(ApprovalRequest, requests=requests)


def enforce_deadlines(limit: int = 200) -> None:
    with scope.everywhere():
        pending = ApprovalRequest.objects.filter(status=Status.PENDING, due_at__lte=clock.Now())
        overdue = list(pending.exclude(pk__in=_deadlines.postponed()).order_by("due_at")[:limit])
    _deadlines.run(enforce_deadline, overdue)


def enforce_deadline(request: ApprovalRequest) -> None:
    with locked(request):
        now = clock.now()
        if not request.is_pending or request.due_at > now:
            return
        if request.escalate_to is None:
            close(request, Status.EXPIRED, by=None, comment="Nobody decided before the deadline.")
            return
        where = f" in {request.queue}" if request.queue else ""
        why = f"Not decided in time{where}, so it moved to {request.escalate_to}."
        if _escalates_as_coded(request):
            request.code_queue, request.is_named = None, False
        request.queue, request.escalate_to, request.escalated = request.escalate_to, None, True
        request.due_at = now + request.queue.deadline
        request.revise()
        request.save()
        log(request, Kind.ESCALATED, by=None, comment=why)
        after_new_terms(request)


def after_new_terms(request: ApprovalRequest, unknown_names: Sequence[str | None] = ()) -> None:
    deciders.drop_lapsed_passes(request)
    reroute_if_short(request, unknown_names)


def _escalates_as_coded(request: ApprovalRequest) -> bool:
    """True if the request escalates to where its code would send it.

    If not, it follows its rule's queue, and reviewers must still be those that the code asked for.
    """
    if not (request.queue and (request.code_queue or request.is_named)):
        return True
    if request.escalate_to != request.queue.escalate_to:  # Only the code can have named it.
        return True
    return bool(request.code_queue and request.escalate_to == request.code_queue.escalate_to)


@contextmanager
def locked(request: ApprovalRequest) -> Iterator[None]:
    """Lock the request and reload it. Of two changes at once, the second waits."""
    with scope.of_organisation(request.organisation_id):
        if request.conversation_id:
            with suppress(changes.Gone):
                changes.lock(request.conversation_id)
        request.refresh_from_db(from_queryset=ApprovalRequest.objects.select_for_update())
        yield


def require_pending(request: ApprovalRequest) -> None:
    if not request.is_pending:
        ending = decision_of(request)
        who = f" by {ending.actor}" if ending.actor else ""
        raise Conflict(f"Too late: this request was already {ending.kind}{who}.")


def decision_of(request: ApprovalRequest) -> Activity:
    """The line of the request's history that says how it was decided."""
    endings = [Kind.APPROVED, Kind.REJECTED, Kind.EXPIRED, Kind.CANCELLED]
    return request.activity.filter(kind__in=endings).select_related("actor").earliest("pk")


def close(request: ApprovalRequest, status: Status, *, by: Member | None, **line: Any) -> None:
    request.status = status
    request.decided_at = request.decided_at or clock.now()
    request.save(update_fields=["status", "decided_at"])
    log(request, Kind(status), by=by, **line)


def log(
    request: ApprovalRequest,
    kind: Activity.Kind,
    *,
    by: Member | None,
    on_behalf_of: Member | None = None,
    comment: str = "",
    details: dict[str, Any] | None = None,
) -> None:
    """Add a line to the request's history and the audit record, and notify people and the run."""
    if comment and request.conversation_id:  # A reviewer may quote what they were shown.
        comment = Masks.of(request).mask_text(comment)
    request.activity.create(
        kind=kind,
        actor=by,
        on_behalf_of=on_behalf_of,
        revision=request.revision,
        comment=comment,
        details=details,
    )
    is_review = kind in {Kind.VOTED, Kind.APPROVED, Kind.REJECTED, Kind.EDITED}
    facts = {
        "queue": exact.clean(str(request.queue or "")),
        "level": request.level,
        "revision": request.revision,
        "reviewers": [member.pk for member in (by, on_behalf_of) if member and is_review],
    }
    content = {"arguments": request.arguments, "comment": comment} | (details or {})
    if kind == Kind.REQUESTED:
        content["reason"] = request.reason
    if kind in {Kind.PASSED, Kind.ASSIGNED}:
        content["to"] = deciders.names(**details or {})
    elif kind == Kind.REQUESTED and request.is_named:
        content["to"] = deciders.named_in(request)
    if on_behalf_of:
        content["on_behalf_of"] = on_behalf_of.username
    if request.standing_id:
        facts["standing_approval"] = str(request.standing_id)
    record(
        f"approval.{kind}",
        request.organisation_id,
        actor=by,
        user_id=request.requester_id,
        agent=request.agent,
        tool=request.tool,
        outcome=kind if kind in Status.values else "",
        conversation_id=request.conversation_id,
        checkpoint_id=request.checkpoint_id,
        run_id=request.run_id,
        call_id=request.call_id,
        approval_id=request.pk,
        facts=facts,
        content=content,
    )
    alerts.request_changed(request, kind, by)
    request_changed.send(ApprovalRequest, request=request, kind=kind)
