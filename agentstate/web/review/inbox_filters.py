"""What the inbox's address asks for: which requests, in which order, or in which groups."""

from typing import Any

from django import forms
from django.urls import reverse

from agentstate.approvals import browsing
from agentstate.approvals.actions import as_number
from agentstate.approvals.browsing import Requests
from agentstate.approvals.models import Status
from agentstate.core import exact
from agentstate.core.exact import Json
from agentstate.web.common.forms import Filters
from agentstate.web.common.pages import Request
from agentstate.web.review import condition_rows

TABS = {
    "mine": "For you",
    "check": "To check",
    "pending": "All pending",
    "closed": "Closed",
    "asked": "Your requests",
}
COLUMNS = {
    "queue": "queue__name__iexact",
    "user": "requester__username__iexact",
    "tool": "tool__iexact",
    "status": "status",
    "standing": "standing",
    "stands_out": "stands_out",
}


class InboxFilters(Filters):
    tab = forms.ChoiceField(choices=list(TABS.items()), required=False)
    queue = forms.CharField(required=False)
    tool = forms.CharField(required=False)
    user = forms.CharField(required=False)
    status = forms.ChoiceField(choices=Status, required=False)
    standing = forms.UUIDField(required=False)
    stands_out = forms.BooleanField(required=False)
    sort = forms.CharField(required=False)
    descending = forms.BooleanField(required=False)
    group = forms.CharField(required=False)
    after = forms.UUIDField(required=False)


def narrowed(requests: Requests, chosen: Json, rows: list[condition_rows.Row]) -> Requests:
    lookups = {COLUMNS[name]: value for name, value in chosen.items() if name in COLUMNS}
    return browsing.meeting(requests.filter(**lookups), condition_rows.as_conditions(rows))


def groups(request: Request, requests: Requests, argument: str) -> list[Json]:
    """The groups of like requests, each with a link to its own list."""
    rows = [row for row in condition_rows.given(request.GET) if row[:2] != (argument, "one_of")]
    query: dict[str, Any] = {
        name: value for name, value in request.GET.items() if value and name != "group"
    }
    found = browsing.groups(requests, argument)
    for group in found:
        value = exact.parsed(text := group["value"])
        # A number keeps the database's digits.
        group["value"] = text if as_number(value) is not None else value
        is_scalar = isinstance(value, str | int | float) and value != ""
        own = (
            [condition_rows.Row(argument, "one_of", condition_rows.listed([group["value"]]))]
            if is_scalar
            else []
        )
        wanted = query | {"tool": group["tool"]} | condition_rows.as_query([*rows, *own])
        group["url"] = reverse("inbox", query=wanted)
    return found
