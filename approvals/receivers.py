from typing import Any

from django.db.models import Q, QuerySet
from django.dispatch import receiver

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.accounts.signals import account_changed
from agentstate.approvals import alerts, deciders, decisions, deputies, lifecycle, signals, standing
from agentstate.approvals.evidence import sources
from agentstate.approvals.models import (
    ADMINS,
    Activity,
    ApprovalRequest,
    Deputy,
    Queue,
    StandingApproval,
)
from agentstate.approvals.slack import delivery, users


@receiver(signals.reviewers_changed)
def apply_queues_reviewers(queue: Queue, **kwargs: Any) -> None:
    with scope.of_organisation(queue.organisation_id):
        _apply_rights(queue.organisation_id, Q(queue=queue) | Q(code_queue=queue))
        given_under_it = StandingApproval.objects.active().filter(levels__has_key=str(queue.pk))
        standing.lapse_without_a_right(given_under_it)


@receiver(account_changed)
def apply_members_rights(action: str, user: Member, **kwargs: Any) -> None:
    if action not in {"member.changed", "member.removed", "member.erased"}:
        return
    with scope.of_organisation(user.organisation_id):
        voted = Q(voters__contains=[user.pk]) | Q(voted_for__contains=[user.pk])
        passed = Deputy.objects.filter(Q(principal=user) | Q(deputy=user)).values("request")
        _apply_rights(user.organisation_id, voted | Q(pk__in=passed))
        standing.lapse_without_a_right(StandingApproval.objects.active().filter(reviewer=user))
        if not deciders.can_stand_in(user):
            deputies.end_all_of(user)
            users.disconnect(user)
        if action == "member.erased":
            standing.erase_those_of(user)


def _apply_rights(organisation_id: int, concerned: Q) -> None:
    decisions.recount(ApprovalRequest.objects.filter(concerned, organisation=organisation_id))
    for alike, _ in [*deciders.short_of_reviewers(organisation_id)]:
        named = alike.filter(is_named=True).exclude(named_groups__contains=[ADMINS])
        for request in named.order_by("conversation", "pk"):
            with lifecycle.locked(request):
                lifecycle.reroute_if_short(request)
        for request in alike.order_by("due_at")[:1]:
            alerts.warn_if_stranded(request)


@receiver(signals.tool_blocked)
def close_blocked_requests(tool: str, by: Member, **kwargs: Any) -> None:
    lifecycle.close_blocked(tool, by=by)


@receiver(signals.request_changed)
def follow_request(request: ApprovalRequest, kind: Activity.Kind, **kwargs: Any) -> None:
    if kind in {Activity.Kind.REQUESTED, Activity.Kind.EDITED}:
        sources.trace_soon(request)
    if not (request.is_confirmation or request.standing_id):
        delivery.update_soon(request)


@receiver(signals.requests_redacted)
def follow_redaction(requests: QuerySet[ApprovalRequest], **kwargs: Any) -> None:
    for request in requests.filter(Q(status="pending") | Q(slack_messages__isnull=False)).distinct(
        "pk"
    ):
        sources.trace_soon(request)
        delivery.update_soon(request)


@receiver(signals.deputy_named)
def tell_deputy_in_slack(deputy: Deputy, **kwargs: Any) -> None:
    delivery.send_backlog_soon(deputy.deputy, at=deputy.starts_at)
