"""What an organisation's models have cost, for its admins, and their monthly budget."""

from dataclasses import dataclass
from datetime import UTC, date
from decimal import Decimal
from typing import Any

from django.db.models import F, Q, QuerySet, Sum

from agentstate.accounts import scope
from agentstate.accounts.models import Member, Organisation
from agentstate.audit.events import record
from agentstate.core import clock
from agentstate.runtime.models import TOKEN_COUNTS, Spending

LISTED = 200  # Of the costliest, in each list.
NEARLY = Decimal("0.8")


@dataclass(frozen=True)
class Report:
    month: date
    budget: Decimal | None
    total: dict[str, Any]
    agents: list[dict[str, Any]]
    members: list[dict[str, Any]]
    models: list[dict[str, Any]]


def this_month() -> date:
    return clock.now().astimezone(UTC).date().replace(day=1)


def months(*, by: Member) -> list[date]:
    """The months that had any usage, and the current month, latest first."""
    used = _ours(by).values_list("month", flat=True).distinct()
    return sorted({this_month(), *used}, reverse=True)


def report(month: date | None, *, by: Member) -> Report:
    month = month or this_month()
    with scope.of_organisation(by.organisation_id):
        rows = _ours(by).filter(month=month)
        lists = (_grouped(rows, column) for column in ("agent", "owner__username", "model"))
        return Report(month, budget_of(by), _plain(rows.aggregate(**_SUMS)), *lists)


def budget_of(member: Member) -> Decimal | None:
    return Organisation.objects.get(pk=member.organisation_id).monthly_budget


def share_spent(*, by: Member) -> Decimal | None:
    """How much of this month's budget is gone, if there is one."""
    if (budget := budget_of(by)) is None:
        return None
    spent = _ours(by).filter(month=this_month()).aggregate(sum=Sum("cost"))["sum"] or 0
    return Decimal(spent) / budget if budget else Decimal(1)


def set_budget(monthly_budget: Decimal | None, *, by: Member) -> None:
    by.require_admin()
    with scope.of_organisation(by.organisation_id):
        Organisation.objects.filter(pk=by.organisation_id).update(monthly_budget=monthly_budget)
        facts = {"monthly_budget": None if monthly_budget is None else str(monthly_budget)}
        record("budget.changed", by.organisation_id, actor=by, facts=facts)


_SUMS = {f"all_{name}": Sum(name, default=0) for name in ("requests", *TOKEN_COUNTS)} | {
    "all_cost": Sum("cost"),
    "all_unpriced_requests": Sum("requests", filter=Q(cost=None), default=0),
}


def _ours(admin: Member) -> QuerySet[Spending]:
    admin.require_admin()
    return Spending.objects.filter(organisation=admin.organisation_id)


def _grouped(rows: QuerySet[Spending], column: str) -> list[dict[str, Any]]:
    sums: Any = rows.values(name=F(column)).annotate(**_SUMS)
    costliest = sums.order_by(F("all_cost").desc(nulls_last=True), "-all_input_tokens")
    return [_plain(row) for row in costliest[:LISTED]]


def _plain(row: dict[str, Any]) -> dict[str, Any]:
    """Drop the prefix `all_`. Django does not let an aggregate have its column's name."""
    return {name.removeprefix("all_"): value for name, value in row.items()}
