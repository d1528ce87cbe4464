"""Stopping runs: at a member's request, or because their sender has lost a right."""

from django.db.models import QuerySet

from agentstate.accounts.models import Member
from agentstate.runtime.engine import permissions, runs
from agentstate.runtime.models import Run


def stop(run: Run, *, by: Member) -> None:
    permissions.require_say(run, by, "stop")
    with runs.locked(run):
        runs.halt(run, by=by)


def in_stopping_order(among: QuerySet[Run]) -> QuerySet[Run]:
    """Queued runs come first, because stopping the active run would start them."""
    return among.order_by("conversation", "-created_at")


def halt_unauthorised(among: QuerySet[Run], *, by: Member | None) -> None:
    """Stop the runs whose sender has lost a right that they need."""
    for run in in_stopping_order(among.filter(finished_at=None)):
        if lost := permissions.lost_right(run):
            with runs.locked(run):
                runs.halt(run, by=by, detail=f"Stopped: its sender {lost}.")
