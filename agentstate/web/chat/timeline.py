"""A run's timeline."""

from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple
from uuid import UUID

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.runtime.control import timeline
from agentstate.runtime.control.timeline import Span
from agentstate.runtime.engine import run_queue
from agentstate.runtime.models import Run
from agentstate.web.chat.chats import branch_of, chat_url
from agentstate.web.common.pages import Request, go_to, page, render

THINNEST = 0.4  # Per cent.


class Bar(NamedTuple):
    span: Span
    left: float
    width: float


@page(admins_see_all=True)
def of_run(request: Request, pk: UUID) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    spans = timeline.of(run, by=request.user)
    bars, is_shortened = _bars(spans)
    neighbours = run.branch.runs.order_by("created_at").values_list("pk", flat=True)
    return render(
        request,
        "travel/timeline.html",
        run=run,
        conversation=run.conversation,
        chat_url=chat_url(run.branch),
        bars=bars,
        is_shortened=is_shortened,
        is_cut=len(bars) == timeline.MAX_SPANS,
        took=run.finished_at and run.finished_at - run.created_at,
        earlier=neighbours.filter(created_at__lt=run.created_at).last(),
        later=neighbours.filter(created_at__gt=run.created_at).first(),
    )


@page(admins_see_all=True)
def latest(request: Request, pk: UUID) -> HttpResponse:
    if run := run_queue.last_started(branch := branch_of(request, pk)):
        return go_to(request, reverse("timeline", args=[run.pk]))
    return go_to(request, chat_url(branch), "No agent has run on this branch yet.")


def _bars(spans: list[Span]) -> tuple[list[Bar], bool]:
    """The timeline's bars, and whether long waits were shortened to leave room for the work."""
    moments = sorted({moment for span in spans for moment in (span.start, span.end)})
    work = [span for span in spans if span.kind not in {"wait", "agent"}]
    longest_wait = max(sum(span.duration.total_seconds() for span in work) / 3, 0.01)

    def length(start: datetime, end: datetime) -> float:
        is_work = any(span.start <= start and end <= span.end for span in work)
        seconds = (end - start).total_seconds()
        return seconds if is_work else min(seconds, longest_wait)

    places = dict(
        zip(
            moments,
            accumulate((length(*pair) for pair in pairwise(moments)), initial=0.0),
            strict=False,
        )
    )
    whole = max(places.values(), default=0) or 1
    scale = (100 - THINNEST) / whole
    bars = [
        Bar(
            span,
            places[span.start] * scale,
            max((places[span.end] - places[span.start]) * scale, THINNEST),
        )
        for span in spans
    ]
    real = (moments[-1] - moments[0]).total_seconds() if moments else 0
    return bars, real > 1.5 * whole
