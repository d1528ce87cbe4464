"""An admin's page of the organisation's runs."""

from functools import partial
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404

from agentstate.core import clock, paging
from agentstate.core.refusals import Conflict
from agentstate.runtime.control import oversight
from agentstate.runtime.engine import retrying, stopping
from agentstate.runtime.models import Run
from agentstate.web.common import consequences, selections
from agentstate.web.common.forms import Filters
from agentstate.web.common.pages import Request, back_to_list, page, render

PAGE = 30
COUNTED = 1000
TABS = ["running", "waiting", "stuck", "paused", "failed", "all"]
ACTIONS = {
    "pause": (oversight.pause, "Paused. It stops at its next checkpoint."),
    "resume": (oversight.resume, "Resumed."),
    "retry": (retrying.retry, "It is going on from its last checkpoint."),
    "cancel": (oversight.cancel, "Cancelled."),
}
IN_BULK = {
    "resume": (oversight.resume_or_retry, "resumed"),
    "cancel": (oversight.cancel, "cancelled"),
}


class RunFilters(Filters):
    tab = forms.ChoiceField(choices=[(name, name) for name in TABS], required=False)
    after = forms.UUIDField(required=False)


class AllStuck(forms.Form):
    before = forms.DateTimeField()


@page(admins_only=True)
def overview(request: Request) -> HttpResponse:
    chosen = RunFilters.chosen(request)
    tab = chosen.get("tab", "running")
    listed = oversight.of(request.user, tab).defer("input")
    listed = listed.prefetch_related("sender", "branch", oversight.open_calls())
    rows, following = paging.page(listed, "-created_at", chosen.get("after"), PAGE)
    counts = {name: oversight.of(request.user, name)[:COUNTED].count() for name in TABS[:4]}
    return render(
        request,
        "admin/runs.html",
        tab=tab,
        tabs={name: counts.get(name) for name in TABS},
        counted=COUNTED,
        resumable=oversight.resumable(request.user)[:COUNTED].count() if tab == "stuck" else 0,
        now=clock.now().isoformat(),
        rows=[(run, retrying.can_retry(run)) for run in rows],
        following=following,
    )


@page("POST", admins_only=True)
def control(request: Request, pk: UUID) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    if request.POST.get("do") not in ACTIONS:
        raise Http404
    act, news = ACTIONS[request.POST["do"]]
    try:
        with consequences.confirmed(request, "Cancelling it"):
            act(run, by=request.user)
    except Conflict as refusal:  # The list was out of date.
        messages.error(request, str(refusal))
        return back_to_list(request, "runs")
    if run.stop_requested and not run.finished_at:
        news = "It stops once its current action has a result."
    return back_to_list(request, "runs", news)


@page("POST", admins_only=True)
def control_several(request: Request) -> HttpResponse:
    """Act on the ticked runs or, with `before`, on all that were stuck when the page was made."""
    if request.POST.get("do") not in IN_BULK:
        raise Http404
    act, done_to = IN_BULK[request.POST["do"]]
    if (form := AllStuck(request.POST)).is_valid():
        chosen = oversight.resumable(request.user).filter(
            created_at__lte=form.cleaned_data["before"]
        )
    else:
        chosen = Run.objects.filter(pk__in=selections.ticked(request, "run", PAGE))
    ordered = stopping.in_stopping_order(chosen)[:COUNTED]
    with consequences.confirmed(request, "Cancelling them"):
        each = partial(act, by=request.user)
        done = selections.act_on_each(request, ordered, each, f"not {done_to}")
    return back_to_list(request, "runs", f"You {done_to} {done:,}." if done else "")
