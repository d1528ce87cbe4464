"""An admin's page of the organisation's runs."""

from uuid import UUID

from django import forms
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from accounts.paging import following
from agentstate.web.pages import Request, go_to, page, render
from runtime import oversight, runs
from runtime.models import Run

PAGE = 30
COUNTED = 1000
TABS = ["running", "waiting", "stuck", "failed", "all"]
ACTIONS = {
    "pause": (oversight.pause, "Paused. It stops at its next checkpoint."),
    "resume": (oversight.resume, "Resumed."),
    "retry": (runs.retry, "It is going on from its last checkpoint."),
    "cancel": (runs.stop, "Cancelled."),
}


class Filters(forms.Form):
    tab = forms.ChoiceField(choices=[(name, name) for name in TABS], required=False)
    after = forms.UUIDField(required=False)


@page(admins_only=True)
def overview(request: Request) -> HttpResponse:
    form = Filters(request.GET)
    form.is_valid()
    tab = form.cleaned_data.get("tab") or "running"
    last = Run.objects.filter(pk__in=[form.cleaned_data.get("after")]).first()
    listed = following(oversight.of(request.user, tab), "-created_at", last)
    rows = list(listed.prefetch_related("sender", "branch").defer("input")[: PAGE + 1])
    counts = {name: oversight.of(request.user, name)[:COUNTED].count() for name in TABS[:3]}
    return render(
        request,
        "admin/runs.html",
        tab=tab,
        tabs={name: counts.get(name) for name in TABS},
        counted=COUNTED,
        rows=[(run, runs.can_retry(run)) for run in rows[:PAGE]],
        following=rows[PAGE - 1].pk if rows[PAGE:] else None,
    )


@page("POST", admins_only=True)
def control(request: Request, pk: UUID) -> HttpResponse:
    run = get_object_or_404(Run, pk=pk)
    if request.POST.get("do") not in ACTIONS:
        raise Http404
    act, news = ACTIONS[request.POST["do"]]
    act(run, by=request.user)
    return go_to(request, f"{reverse('runs')}?{request.GET.urlencode()}".rstrip("?"), news)
