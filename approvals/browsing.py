"""Filtering, sorting and grouping requests by their arguments, as those are stored: masked."""

from typing import Any
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db.models import Count, F, Func, JSONField, Min, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Cast
from django.db.models.lookups import In, Range

from agentstate.approvals import conditions
from agentstate.approvals.actions import as_number
from agentstate.approvals.models import ApprovalRequest
from agentstate.core import exact, paging
from agentstate.core.exact import Json

MAX_GROUPS = 100
Requests = QuerySet[ApprovalRequest]


def meeting(requests: Requests, when: Json) -> Requests:
    """The requests whose arguments meet conditions that have been checked."""
    for argument, tests in when.items():
        value = _argument(argument)
        if "one_of" in tests:
            requests = requests.filter(In(value, [*map(_jsonb, tests["one_of"])]))
        lowest, highest = conditions.bounds(tests)
        if lowest is not None or highest is not None:
            # jsonb sorts text below every number, and all else above.
            within = (
                f"{'-1e999' if lowest is None else lowest}",
                f"{'1e999' if highest is None else highest}",
            )
            requests = requests.filter(Range(value, [*map(_parsed, within)]))
    return requests


def sorted_page(
    requests: Requests, argument: str, *, descending: bool, after: UUID | None, size: int
) -> tuple[list[ApprovalRequest], Any]:
    """A page in the order of an argument. The requests that lack it come last."""
    key = _argument(argument, missing="null" if descending else "{}")
    last = ApprovalRequest.objects.filter(pk=after).only("pk").first() if after else None
    if last:  # Read by the database, since a float would lose digits.
        vars(last)["key"] = Subquery(ApprovalRequest.objects.filter(pk=last.pk).values(key=key))
    ordered = paging.following(requests.annotate(key=key), "-key" if descending else "key", last)
    return paging.first(ordered, size)


def groups(requests: Requests, argument: str) -> list[Json]:
    """For each tool and value of the argument: a count of requests, and their first deadline."""
    found = requests.values("tool", value=Cast(_argument(argument), TextField()))
    counted = found.annotate(count=Count("*"), due_at=Min("due_at"))
    return [dict(group) for group in counted.order_by("-count", "tool", "value")[:MAX_GROUPS]]


def _argument(argument: str, missing: str = "null") -> Func:
    path = Cast(Value(conditions.path_of(argument)), ArrayField(TextField()))
    return Func(
        F("arguments"), path, _parsed(missing), function="argument_at", output_field=JSONField()
    )


def _jsonb(option: Any) -> Cast:
    number = as_number(option)
    is_boolean = option in ("true", "false")
    return _parsed(
        str(option) if number is not None or is_boolean else exact.dumps(exact.clean(option))
    )


def _parsed(json: str) -> Cast:
    return Cast(Value(json, TextField()), JSONField())
