"""Sample records, which are created for each user when a tool first needs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agentstate import ToolContext
from agentstate.accounts.models import Member
from agentstate.demo.models import Document, Order

ORDERS = [
    ("1017", "Desk lamp", "34.50", "delivered"),
    ("1042", "Wireless headphones", "59.00", "delayed at the carrier's depot"),
]
DOCUMENTS = {
    "identity": {"verified": True},
    "payslip": {"monthly_income": 6200},
    "bank statement": {"monthly_outgoings": 3100, "missed_payments": 0},
}


@contextmanager
def customer(ctx: ToolContext) -> Iterator[dict[str, Any]]:
    """Open a transaction in the user's scope, and yield the fields that make a row theirs."""
    with ctx.database():
        member = Member.objects.get(username=ctx.user)
        mine = {"organisation_id": member.organisation_id, "owner": member}
        if not Order.objects.exists():
            orders = [Order(number=n, item=i, total=t, status=s, **mine) for n, i, t, s in ORDERS]
            documents = [Document(kind=k, facts=facts, **mine) for k, facts in DOCUMENTS.items()]
            Order.objects.bulk_create(orders, ignore_conflicts=True)
            Document.objects.bulk_create(documents, ignore_conflicts=True)
        yield mine
