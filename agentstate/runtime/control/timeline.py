"""Where a run's time went: its requests to models, its tools' attempts and its waits."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.audit.models import Event
from agentstate.conversations import access
from agentstate.conversations.models import Checkpoint
from agentstate.core import clock
from agentstate.runtime.definitions import builtin
from agentstate.runtime.models import ModelCall, Run, ToolCall

MAX_SPANS = 500
NOTICEABLE = timedelta(milliseconds=500)  # A shorter pause is no wait.

_WAITS = {
    builtin.ask_user.name: "Waiting for an answer",
    builtin.sleep.name: "Sleeping",
    builtin.wait_for_event.name: "Waiting for an event",
}


@dataclass
class Span:
    kind: Literal["model", "step", "tool", "agent", "wait"]
    name: str
    start: datetime
    end: datetime
    run: Run
    status: str = ""
    model_call: ModelCall | None = None
    call: ToolCall | None = None
    result: str | None = None
    traceback: str = ""

    @property
    def duration(self) -> timedelta:
        return max(self.end - self.start, timedelta())


def of(run: Run, *, by: Member) -> list[Span]:
    """The spans of a run and its sub-agents, in order, up to `MAX_SPANS`.

    An admin's access is audited, as for the chat. Only admins get tracebacks.
    """
    access.open_for(by, run.conversation, only_calls=True)
    with scope.of_organisation(run.organisation_id):
        end = run.finished_at or clock.now()
        spans = [span for descendant in run.with_descendants() for span in _spans(descendant, end)]
    spans.sort(key=lambda span: span.start)
    spans += _gaps(run, spans, end)
    for span in spans:
        span.traceback = span.traceback if by.is_admin else ""
    return sorted(spans, key=lambda span: span.start)[:MAX_SPANS]


def _spans(run: Run, end: datetime) -> Iterator[Span]:
    checkpoints = list(
        run.branch.checkpoints.filter(run_id=run.pk).order_by("position")[: 2 * MAX_SPANS]
    )
    results = {checkpoint.position: checkpoint.message.content for checkpoint in checkpoints}
    requests = list(run.model_calls.order_by("started_at")[:MAX_SPANS])
    for request in requests:
        status = "failed" if request.has_failed else ""
        yield Span(
            "model",
            request.model,
            request.started_at,
            request.finished_at,
            run,
            status,
            model_call=request,
        )
    calls = run.calls.select_related("approval__queue", "confirmation", "child", "undo").order_by(
        "position"
    )
    for call in calls[:MAX_SPANS]:
        yield from _of_call(run, call, results.get(call.position), end)
    if not requests:
        yield from _steps(run, checkpoints)


def _steps(run: Run, checkpoints: list[Checkpoint]) -> Iterator[Span]:
    """Spans for a step function's work: from each message to the reply that follows it."""
    for before, checkpoint in pairwise(checkpoints):
        if checkpoint.message.role == "assistant":
            yield Span("step", run.agent, before.created_at, checkpoint.created_at, run)


def _of_call(run: Run, call: ToolCall, result: str | None, end: datetime) -> Iterator[Span]:
    for request in call.requests():
        reviewer = f"a reviewer in {request.queue}" if request.queue else "a named reviewer"
        who = "the user to confirm" if request.is_confirmation else reviewer
        yield Span("wait", f"Waiting for {who}", request.created_at, request.decided_at or end, run)
    yield from _earlier_attempts(run, call) if call.attempts > 1 else []
    if start := call.started_at or call.finished_at:  # One that was refused never started.
        span = Span("tool", call.tool, start, call.finished_at or end, run, call.status, call=call)
        span.result, span.traceback = result, call.traceback
        if call.child:
            span.kind, span.start = "agent", call.child.created_at
        elif call.tool in _WAITS and not call.attempts:
            span.kind, span.name = "wait", _WAITS[call.tool]
        yield span


def _earlier_attempts(run: Run, call: ToolCall) -> Iterator[Span]:
    retried = Event.objects.filter(
        organisation=run.organisation_id,
        action="tool.retried",
        at__range=(call.created_at, call.started_at),
        call_id=call.pk,
    )
    for event in retried.order_by("at")[:MAX_SPANS]:
        start = event.at - timedelta(milliseconds=event.facts["duration_ms"] or 0)
        yield Span("tool", call.tool, start, event.at, run, "failed")


def _gaps(run: Run, in_order: list[Span], end: datetime) -> list[Span]:
    """Spans for the time that no other span covers: queueing, a pause, or a wait before a retry."""
    gaps, reached = list[Span](), run.created_at
    for start, stop in [*((span.start, span.end) for span in in_order), (end, end)]:
        if start - reached > NOTICEABLE:
            name = "Waiting" if gaps or reached > run.created_at else "Queued"
            gaps.append(Span("wait", name, reached, start, run))
        reached = max(reached, stop)
    return gaps
