"""Finds the standing approval that covers a new request, within its limits."""

import secrets
from datetime import timedelta
from decimal import Decimal

from agentstate.approvals import conditions, deciders
from agentstate.approvals.actions import as_number
from agentstate.approvals.models import ApprovalRequest, SpotCheck, StandingApproval
from agentstate.core import clock
from agentstate.core.exact import Json

DAY = timedelta(hours=24)  # Any 24 hours, so that a limit holds in every time zone.
CHECK_ONE_IN = 10


def find(request: ApprovalRequest) -> StandingApproval | None:
    """The caller's transaction keeps its lock, so that calls at once count one another."""
    if not is_open_to_standing(request):
        return None
    active = StandingApproval.objects.active().filter(
        organisation=request.organisation_id, tool=request.tool
    )
    for standing in active.select_for_update(no_key=True).order_by("created_at", "pk"):
        if not (
            conditions.are_met(standing.when, request.arguments) and _has_right(standing, request)
        ):
            continue
        day, uses = Day(standing), standing.uses.filter(created_at__gt=clock.after(-DAY))
        for arguments in uses.values_list("arguments", flat=True):
            day.add(arguments)
        if day.has_room_for(request.arguments):
            return standing
    return None


def is_open_to_standing(request: ApprovalRequest) -> bool:
    """Whether one reviewer's approval in advance could be enough for it."""
    is_action = not (request.is_graph_question or request.is_graph_breakpoint)
    is_review = not (request.is_confirmation or request.is_with_admins)
    return request.allows_standing and request.reviewers == 1 and is_review and is_action


class Day:
    """What a standing approval has approved within a day, against its limits."""

    def __init__(self, standing: StandingApproval) -> None:
        self._calls_left = standing.per_day
        self._left = {
            argument: Decimal(str(most)) for argument, most in standing.sum_per_day.items()
        }

    def has_room_for(self, arguments: Json) -> bool:
        fits = (_amount(arguments, argument) <= left for argument, left in self._left.items())
        return self._calls_left > 0 and all(fits)

    def add(self, arguments: Json, times: int = 1) -> None:
        self._calls_left -= times
        for argument in self._left:
            self._left[argument] -= times * _amount(arguments, argument)

    def remove(self, arguments: Json) -> None:
        self.add(arguments, -1)


def _amount(arguments: Json, argument: str) -> Decimal:
    """No sum has room for an unknown amount, or for a negative one, which would make room."""
    amount = as_number(conditions.value_at(arguments, argument))
    return Decimal("Infinity") if amount is None or amount < 0 else amount


def spot_check_for(standing: StandingApproval | None) -> str:
    """A standing approval's first use is checked, and then a share that nobody can foresee."""
    if standing and (secrets.randbelow(CHECK_ONE_IN) == 0 or not standing.uses.exists()):
        return SpotCheck.DUE
    return ""


def _has_right(standing: StandingApproval, request: ApprovalRequest) -> bool:
    had_levels = all(
        standing.levels.get(str(queue.pk), 0) >= level for queue, level in request.needed_levels
    )
    return had_levels and standing.reviewer_id in deciders.entitled(request)
