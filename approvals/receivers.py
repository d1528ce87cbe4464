from typing import Any

from django.db.models import Q
from django.dispatch import receiver

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.accounts.signals import account_changed
from agentstate.approvals import alerts, decisions, lifecycle, signals
from agentstate.approvals.models import ApprovalRequest, Queue


@receiver(signals.reviewers_changed)
def recount_queue(queue: Queue, **kwargs: Any) -> None:
    ours = ApprovalRequest.objects.filter(organisation=queue.organisation_id)
    decisions.recount(ours.filter(Q(queue=queue) | Q(code_queue=queue)))
    with scope.of_organisation(queue.organisation_id):
        alerts.reviewers_changed(queue.organisation_id)


@receiver(account_changed)
def recount_members_votes(action: str, user: Member, **kwargs: Any) -> None:
    if action in {"member.changed", "member.removed", "member.erased"}:
        ours = ApprovalRequest.objects.filter(organisation=user.organisation_id)
        decisions.recount(ours.filter(voters__contains=[user.pk]))
        with scope.of_organisation(user.organisation_id):
            alerts.reviewers_changed(user.organisation_id)


@receiver(signals.tool_blocked)
def close_blocked_requests(tool: str, by: Member, **kwargs: Any) -> None:
    lifecycle.close_blocked(tool, by=by)
