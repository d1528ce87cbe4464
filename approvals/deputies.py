"""Handing decisions to someone else: to a deputy for a period, or one request at a time."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q, QuerySet

from agentstate.accounts import grants, scope
from agentstate.accounts.models import Member
from agentstate.approvals import deciders, decisions, lifecycle, outbox
from agentstate.approvals.lifecycle import Kind, locked, log
from agentstate.approvals.models import ApprovalRequest, Deputy
from agentstate.approvals.policy import MAX_NAMES
from agentstate.approvals.signals import deputy_named
from agentstate.audit.events import record
from agentstate.core import clock
from agentstate.core.refusals import Conflict, Invalid, NotAllowed

LONGEST = timedelta(days=366)
MAX_DEPUTIES = 20  # Appointments of one member that have not ended.


def appointments() -> QuerySet[Deputy]:
    """The scope's appointments that have not ended."""
    current = Deputy.objects.filter(ends_at__gt=clock.Now())
    return current.select_related("principal", "deputy").order_by("starts_at", "pk")


def name(
    deputy: Member, *, by: Member, ends_at: datetime, starts_at: datetime | None = None
) -> Deputy:
    """Let `deputy` decide, for a period, whatever `by` may decide."""
    with scope.of_organisation(by.organisation_id):
        _require_stand_in(deputy, by, field="deputy")
        starts_at = max(starts_at or clock.now(), clock.now())
        if not starts_at < ends_at <= starts_at + LONGEST:
            sentence = (
                f"The period must end in the future, and within {LONGEST.days} days of its start."
            )
            raise Invalid(sentence, field="ends_at")
        Member.objects.select_for_update(no_key=True).get(pk=by.pk)  # Against a second click.
        own = appointments().filter(principal=by)
        if own.filter(deputy=deputy, starts_at__lt=ends_at, ends_at__gt=starts_at).exists():
            raise Conflict(f"{deputy} is your deputy in that period already. End that first.")
        if own.count() >= MAX_DEPUTIES:
            raise Conflict(f"You have named {MAX_DEPUTIES} deputies. End one first.")
        named = own.create(
            organisation_id=by.organisation_id,
            principal=by,
            deputy=deputy,
            starts_at=starts_at,
            ends_at=ends_at,
        )
        _record("deputy.named", named, by)
        about = {"user": by.username, "url": f"{settings.AGENTSTATE_URL}/approvals/"}
        period = f"From {clock.in_words(starts_at)} until {clock.in_words(ends_at)}."
        outbox.enqueue(outbox.by_email([deputy]), "deputy.named", about, period, sender=by)
        deputy_named.send(Deputy, deputy=named)
    return named


def end(appointment: Deputy, *, by: Member | None) -> None:
    """End an appointment. The votes that were cast under it stand."""
    if by and by.pk not in {appointment.principal_id, appointment.deputy_id}:
        by.require_admin()
    with scope.of_organisation(appointment.organisation_id):
        if Deputy.objects.filter(pk=appointment.pk).delete()[0]:
            _record("deputy.ended", appointment, by)


def end_all_of(member: Member) -> None:
    """For a member who can no longer decide, on whichever side they were."""
    theirs = Q(principal=member) | Q(deputy=member)
    for appointment in appointments().filter(theirs):
        end(appointment, by=None)
    Deputy.objects.filter(theirs, request=None).delete()  # Those that had ended.


def pass_on(
    request: ApprovalRequest,
    to: Member,
    *,
    by: Member,
    revision: int | None = None,
    comment: str = "",
) -> None:
    """Let `to` decide this one request for `by`. It replaces an earlier pass of theirs."""
    with locked(request):
        decisions.require_decidable(request, by, revision)
        if why := why_not_passed_on(request, by):
            raise NotAllowed(why)
        _require_stand_in(to, by, field="to")
        if to.pk in request.askers:
            raise Invalid("Nobody decides their own request.", field="to")
        if to.pk in {*request.voters, *request.voted_for}:
            raise Invalid(f"{to} has voted on this already.", field="to")
        if request.passes.filter(principal=by, deputy=to).exists():  # A second click.
            return
        request.passes.filter(principal=by).delete()
        request.passes.create(organisation_id=by.organisation_id, principal=by, deputy=to)
        deciders.show_to(request, to)
        deciders.drop_lapsed_passes(request)
        log(request, Kind.PASSED, by=by, details={"members": [to.pk]})
        if comment.strip():
            log(request, Kind.COMMENTED, by=by, comment=comment)


def why_not_passed_on(request: ApprovalRequest, member: Member) -> str | None:
    if request.is_confirmation:
        return "Only you can confirm this."
    if member.pk not in deciders.entitled(request):
        return "You decide this for someone else, so only they can pass it on."
    return deciders.why_no_further_vote(request, member)


def reassign(
    request: ApprovalRequest,
    to: Collection[grants.Holder],
    *,
    by: Member,
    comment: str,
    revision: int | None = None,
) -> None:
    """Let these members and groups decide the request, in place of its queue or those it named."""
    with locked(request):
        if why := why_not_reassigned(request, by):
            raise NotAllowed(why)
        decisions.require_current(request, revision)
        if not comment.strip():
            raise Invalid("Say why you reassign it.", field="comment")
        request.queue, request.code_queue, request.is_named = None, None, True
        deciders.set_named(request, to)
        if len(to) > MAX_NAMES or deciders.lacks_reviewers(request):
            raise Invalid(
                f"Name up to {MAX_NAMES}, among whom {request.reviewers} or more can decide it. "
                "Its requester, auditors and customers cannot.",
                field="to",
            )
        request.revise()
        request.save()
        named = {"members": request.named_members, "groups": request.named_groups}
        log(request, Kind.ASSIGNED, by=by, details=named)
        log(request, Kind.COMMENTED, by=by, comment=comment)
        lifecycle.after_new_terms(request)


def why_not_reassigned(request: ApprovalRequest, member: Member) -> str | None:
    if not member.is_admin:
        return "Only an admin can reassign a request."
    if request.is_confirmation:
        return f"Only {request.requester} can confirm this."
    return "You cannot reassign your own request." if member.pk in request.askers else None


def _require_stand_in(member: Member, principal: Member, *, field: str) -> None:
    if member == principal:
        raise Invalid("Name someone else.", field=field)
    if not deciders.can_stand_in(member):
        raise Invalid(f"{member} cannot decide requests.", field=field)


def _record(action: str, appointment: Deputy, by: Member | None) -> None:
    period = {"starts_at": str(appointment.starts_at), "ends_at": str(appointment.ends_at)}
    record(
        action,
        appointment.organisation_id,
        actor=by,
        user_id=appointment.principal_id,
        facts={"deputy": appointment.deputy_id} | period,
        content={"deputy": appointment.deputy.username},
    )
