"""Giving a standing approval, and the ways in which one ends."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Case, Count, F, Q, QuerySet, Value, When

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import conditions, covering, deciders, lifecycle, outbox, queues, rules
from agentstate.approvals.actions import as_number
from agentstate.approvals.lifecycle import Kind, locked, log
from agentstate.approvals.models import ApprovalRequest, Queue, SpotCheck, StandingApproval
from agentstate.approvals.policy import Approval
from agentstate.audit.events import record
from agentstate.core import clock
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid, NotAllowed

State = StandingApproval.State
USUAL_PERIOD, LONGEST = timedelta(days=30), timedelta(days=366)
MAX_PER_DAY = 5000
MAX_ACTIVE = 100  # For one reviewer.


def listed() -> QuerySet[StandingApproval]:
    """The scope's standing approvals, each with its `status` and how often it was used."""
    is_over = Q(state=State.ACTIVE, until__lte=clock.Now())
    return StandingApproval.objects.select_related("reviewer").annotate(
        status=Case(When(is_over, then=Value(State.EXPIRED.value)), default=F("state")),
        used=Count("uses"),
        used_today=Count("uses", filter=Q(uses__created_at__gt=clock.after(-covering.DAY))),
    )


def propose(
    tool: str,
    when: Json,
    per_day: int,
    *,
    by: Member,
    sum_per_day: Json | None = None,
    until: datetime | None = None,
    coded: Approval | None = None,
) -> StandingApproval:
    """Check the terms, and return them unsaved. `coded` is what the tool's code always asks for."""
    conditions.check(when)
    _check_sums(sum_per_day or {})
    with scope.of_organisation(by.organisation_id):
        now = clock.now()
        if not now < (until := until or now + USUAL_PERIOD) <= now + LONGEST:
            raise Invalid(f"It must end in the future, within {LONGEST.days} days.", field="until")
        queues.ensure_queue(by.organisation_id)
        levels = {str(queue.pk): level for queue, level in queues.levels_of(by).items()}
        _require_right(by, tool, coded, holds_a_level=bool(levels))
    return StandingApproval(
        organisation_id=by.organisation_id,
        reviewer=by,
        tool=tool,
        when=when,
        per_day=per_day,
        sum_per_day=sum_per_day or {},
        until=until,
        levels=levels,
    )


def give(standing: StandingApproval) -> StandingApproval:
    """Save what `propose` has returned. The same terms twice are refused: limits would add up."""
    with scope.of_organisation(standing.organisation_id):
        Member.objects.select_for_update(no_key=True).get(pk=standing.reviewer_id)
        own = [*StandingApproval.objects.active().filter(reviewer=standing.reviewer)]
        if any((other.tool, other.when) == (standing.tool, standing.when) for other in own):
            raise Conflict(
                "You have a standing approval with these conditions. Revoke that one first."
            )
        if len(own) >= MAX_ACTIVE:
            raise Conflict(f"You have {MAX_ACTIVE} standing approvals. Revoke one first.")
        standing.save(force_insert=True)
        terms = {name: getattr(standing, name) for name in ("when", "per_day", "sum_per_day")}
        _record("given", standing, standing.reviewer, **terms, until=standing.until.isoformat())
    return standing


def revoke(standing: StandingApproval, *, by: Member) -> None:
    if standing.reviewer_id != by.pk:
        by.require_admin()
    with scope.of_organisation(standing.organisation_id):
        _end(standing, State.REVOKED, by)


def lapse_without_a_right(among: QuerySet[StandingApproval]) -> None:
    """End those whose reviewer has lost a level that they held. Getting it back revives none."""
    for standing in among.select_related("reviewer").order_by("created_at", "pk"):
        held = {
            str(queue.pk): level for queue, level in queues.levels_of(standing.reviewer).items()
        }
        has_less = any(held.get(queue_id, 0) < level for queue_id, level in standing.levels.items())
        if has_less or not deciders.can_stand_in(standing.reviewer):
            _end(standing, State.LAPSED, None)


def erase_those_of(member: Member) -> None:
    StandingApproval.objects.filter(reviewer=member).update(when={}, sum_per_day={})


def to_check(member: Member, levels: dict[Queue, int] | None = None) -> QuerySet[ApprovalRequest]:
    """The uses that wait for the member's spot check. An admin may check any but their own."""
    due = ApprovalRequest.objects.filter(
        organisation=member.organisation_id, spot_check=SpotCheck.DUE
    )
    if member.is_admin:
        return due.exclude(requester=member)
    if not due.exists():  # Far cheaper to ask than who may check which.
        return due.none()
    return due.filter(
        deciders.decidable_by(member, queues.levels_of(member) if levels is None else levels)
    )


def behind(request: ApprovalRequest) -> StandingApproval | None:
    """The standing approval that approved the request, which may be another reviewer's."""
    with scope.of_organisation(request.organisation_id, atomic=False):
        return (
            StandingApproval.objects.filter(uses=request).first() if request.standing_id else None
        )


def why_not_checked(request: ApprovalRequest, member: Member) -> str | None:
    if not request.standing_id:
        return "No standing approval has approved this."
    if request.requester_id == member.pk:
        return "You cannot check your own request."
    if not (member.is_admin or member.pk in deciders.entitled(request)):
        return "Only an admin, or someone who could have decided this, can check it."
    return (
        "Someone has objected to this already."
        if request.spot_check == SpotCheck.OBJECTED
        else None
    )


def check_use(request: ApprovalRequest, verdict: str, *, by: Member, comment: str = "") -> None:
    """Judge a use. The verdict `objected` suspends the standing approval."""
    with locked(request):
        if why := why_not_checked(request, by):
            raise NotAllowed(why)
        is_objection = verdict == SpotCheck.OBJECTED
        if is_objection and not comment.strip():
            raise Invalid("Say why you object.", field="comment")
        if request.spot_check == verdict:  # A second click.
            return
        request.spot_check = verdict
        request.save(update_fields=["spot_check"])
        log(request, Kind.OBJECTED if is_objection else Kind.CHECKED, by=by, comment=comment)
        if is_objection and (standing := request.standing) and _end(standing, State.SUSPENDED, by):
            about = {
                "tool": request.tool,
                "requester": request.requester.username,
                "url": request.link,
            }
            to = outbox.by_email({standing.reviewer} - {by})
            outbox.enqueue(to, "standing.suspended", about, "", request=request)


def _check_sums(sums: Json) -> None:
    if len(sums) > conditions.MAX_ARGUMENTS:
        raise Invalid(f"Limit at most {conditions.MAX_ARGUMENTS} sums.", field="sum_per_day")
    for argument, most in sums.items():
        conditions.path_of(argument)
        if (as_number(most) or 0) <= 0:
            raise Invalid(f"The sum of {argument} must be a number above 0.", field="sum_per_day")


def _require_right(
    member: Member, tool: str, coded: Approval | None, *, holds_a_level: bool
) -> None:
    """Refuse what could never apply. Each use checks the right again, on that request's terms."""
    # Of a policy that is a function, nothing is known but what an admin's rule adds.
    assumed = coded or Approval(by=[member.username])
    terms = rules.tightened(member.organisation_id, tool, assumed) or assumed
    if terms.confirm or not terms.standing:
        raise NotAllowed(f"The code or a rule says that a person must decide each call of {tool}.")
    if terms.reviewers > 1:
        raise NotAllowed(
            f"{tool} needs {terms.reviewers} reviewers, so you cannot approve it alone."
        )
    if coded:
        example = ApprovalRequest(organisation_id=member.organisation_id, requester_id=0)
        lifecycle.apply_terms(example, terms)
        decides = member.pk in deciders.entitled(example)
    else:
        decides = holds_a_level or member.reports.exists() or _was_named_for(tool, member)
    if not decides:
        raise NotAllowed(
            f"You do not decide calls of {tool}, so you cannot approve them in advance."
        )


def _was_named_for(tool: str, member: Member) -> bool:
    theirs = ApprovalRequest.objects.filter(deciders.decidable_by(member, {}))
    return theirs.filter(organisation=member.organisation_id, tool=tool).exists()


def _end(standing: StandingApproval, state: str, by: Member | None) -> bool:
    if has_ended := bool(
        StandingApproval.objects.active().filter(pk=standing.pk).update(state=state)
    ):
        _record(state, standing, by)
    return has_ended


def _record(what: str, standing: StandingApproval, by: Member | None, **content: Any) -> None:
    record(
        f"standing_approval.{what}",
        standing.organisation_id,
        actor=by,
        user_id=standing.reviewer_id,
        tool=standing.tool,
        facts={"standing_approval": str(standing.pk)},
        content=content,
    )
