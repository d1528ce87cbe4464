"""Retrying a run that failed, was stopped or needs attention."""

from datetime import timedelta

from agentstate.accounts.models import Member
from agentstate.core import database
from agentstate.core.refusals import Conflict, NotAllowed
from agentstate.runtime.calls import stopped_calls
from agentstate.runtime.definitions import access as agent_access
from agentstate.runtime.definitions import registry
from agentstate.runtime.engine import permissions, run_queue, runs, undo_queue
from agentstate.runtime.models import TOKEN_COUNTS, Phase, Run, RunKind, Schedule, Undo
from agentstate.runtime.reporting.run_events import record_run_event
from agentstate.runtime.transitions import CallStatus


def retry(run: Run, *, by: Member) -> None:
    """Go on from the last checkpoint. Nothing that has a result is done again."""
    permissions.require_control(run, by)
    with runs.locked(run):
        require_not_undone(run)
        if not can_retry(run):
            raise Conflict("Only the last run of a branch can be retried, after it failed.")
        if run.paused and not by.is_admin:
            raise NotAllowed("An admin has to resume this run.")
        if lost := permissions.lost_right(run):
            raise Conflict(f"{run.sender} sent this, and {lost}.")
        if not (by.is_admin or permissions.may_use_its_agent(by, run)):
            raise NotAllowed("This run's agent is not open to you.")
        if run.is_triggered and run.finished_at:
            _require_idle_schedule(run)
        is_made = run.version_id or (run.finished_at and not registry.find(run.agent))
        if is_made and not run.parent_id:  # Its version may have been rolled back or withdrawn.
            version = agent_access.version_for(run.conversation, run.sender, run.agent)
            database.update(run, version_id=version and version.pk)
        reopen(run, by=by)


def reopen(run: Run, *, by: Member | None) -> None:
    """`retry` without its checks. A failed run's limits on steps, tokens and time start again."""
    if run.finished_at:
        stopped_calls.reopen(run, by=by)
    if run.phase == Phase.FAILED:
        undo_queue.after_retry(run)
        unspent = dict.fromkeys(["steps", "failures", *TOKEN_COUNTS], 0) | {"worked": timedelta()}
        for relative in run.with_descendants():
            database.update(relative, **unspent)
    not_stopped = {"stop_requested": False, "stopped_by_id": None, "paused": False}
    database.update(run, finished_at=None, crashes=0, **not_stopped)
    runs.resume(run)
    record_run_event(run, "run.retried", by)


def can_retry(run: Run) -> bool:
    # Its program or its parent has had the result, and calls again if it wants to.
    if (run.kind != RunKind.AGENT or run.parent_id) and run.finished_at:
        return False
    if run.phase == Phase.NEEDS_ATTENTION:
        return not run.calls.filter(status=CallStatus.UNKNOWN).exists()
    has_ended_early = run.phase in {Phase.FAILED, Phase.CANCELLED}
    is_last = has_ended_early and run_queue.last_started(run.branch) == run
    return is_last and not _is_taken_back(run)


def require_not_undone(run: Run) -> None:
    if run.phase in {Phase.FAILED, Phase.CANCELLED} and _is_taken_back(run):
        raise Conflict("Its actions have been undone, so it cannot go on. Send a new message.")


def _is_taken_back(run: Run) -> bool:
    """True if it would go on as though an action stood that has been undone, or will be."""
    undos = Undo.objects.filter(conversation=run.conversation_id)
    undos = undos.filter(call__run__in=run.with_descendants())
    return any(undo.is_taken_up or undo.may_have_run for undo in undos)


def _require_idle_schedule(run: Run) -> None:
    for schedule in Schedule.objects.filter(ticks__run=run).select_for_update(of=["self"]):
        schedule.require_idle()
