"""Figures for the charts, from the record alone. They need the organisation's scope."""

from datetime import datetime
from typing import Any

from django.db.models import Aggregate, Count, FloatField, Q
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from agentstate.audit.explorer import SEQUELS
from agentstate.audit.models import Event


class Percentile(Aggregate):
    function = "percentile_cont"
    template = "%(function)s(%(fraction)s) WITHIN GROUP (ORDER BY %(expressions)s)"


def by_tool(organisation_id: int, since: datetime) -> list[dict[str, Any]]:
    calls = Event.objects.filter(organisation=organisation_id, action="tool.called", at__gte=since)
    duration = Cast(KT("facts__duration_ms"), FloatField())
    settled = Event.objects.filter(organisation=organisation_id, action__in=SEQUELS, at__gte=since)
    no_failure = settled.exclude(outcome="failed").values("call_id")
    is_failure = Q(outcome="failed") | (Q(outcome="unknown") & ~Q(call_id__in=no_failure))
    figures = calls.values("tool").annotate(
        calls=Count("*"),
        failures=Count("pk", filter=is_failure),
        median=Percentile(duration, fraction=0.5),
        p95=Percentile(duration, fraction=0.95),
    )
    return [dict(row) for row in figures.order_by("-calls", "tool")[:20]]
