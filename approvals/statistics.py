"""Figures for the charts. They need the organisation's scope."""

from datetime import datetime
from typing import Any

from django.db.models import Count, F, Q, Value
from django.db.models.functions import Coalesce, TruncDate

from agentstate.approvals.models import CONFIRMATIONS, ApprovalRequest, Status
from agentstate.audit.statistics import Percentile


def time_to_decision(organisation_id: int, since: datetime) -> list[dict[str, Any]]:
    return _waits(organisation_id, since, name=Coalesce("queue__name", Value("Named reviewers")))


def waits_by_day(organisation_id: int, since: datetime) -> list[dict[str, Any]]:
    return _waits(organisation_id, since, day=TruncDate("decided_at"))


def _waits(organisation_id: int, since: datetime, **group: Any) -> list[dict[str, Any]]:
    decided = ApprovalRequest.objects.filter(
        ~CONFIRMATIONS, organisation=organisation_id, standing=None, decided_at__gte=since
    ).exclude(status__in=[Status.EXPIRED, Status.CANCELLED])
    wait = F("decided_at") - F("created_at")
    figures = decided.values(**group).annotate(
        decisions=Count("*"),
        median=Percentile(wait, fraction=0.5),
        p95=Percentile(wait, fraction=0.95),
    )
    return [dict(row) for row in figures.order_by(*group)]


def backlog(organisation_id: int, moments: list[datetime]) -> list[int]:
    """How many requests were waiting for a reviewer at each moment."""

    def open_at(moment: datetime) -> Q:
        return Q(decided_at=None) | Q(decided_at__gt=moment)

    requests = ApprovalRequest.objects.filter(
        ~CONFIRMATIONS, open_at(min(moments)), organisation=organisation_id
    )
    counts = {
        f"at_{number}": Count("pk", filter=open_at(moment) & Q(created_at__lte=moment))
        for number, moment in enumerate(moments)
    }
    return list(requests.aggregate(**counts).values())
