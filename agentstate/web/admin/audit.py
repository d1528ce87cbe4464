from datetime import timedelta
from functools import partial

from django import forms
from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone

from agentstate.approvals import statistics as approval_statistics
from agentstate.audit import chain, explorer, export, statistics
from agentstate.audit.chain import Head
from agentstate.audit.models import Event
from agentstate.core import clock
from agentstate.http import downloads
from agentstate.http.audit_query import NAMES, QueryForm
from agentstate.runtime.control import undos, verification
from agentstate.web.admin.charts import scaled
from agentstate.web.common.forms import Form
from agentstate.web.common.pages import Request, go_to, number, page, render

PAGE = 25
PERIODS = [1, 7, 30]
IN_SENTENCES = {"decisions", "edits"}


@page(admins_only=True, auditors_too=True)
def events(request: Request) -> HttpResponse:
    organisation_id, given = request.user.organisation_id, request.GET.dict()
    if given.pop("today", None):
        given |= {"since": f"{timezone.localtime(clock.now()):%Y-%m-%d}T00:00", "until": ""}
        return go_to(request, reverse("audit", query=given))
    form = QueryForm(shown := {"action": "tool.called"} | given, organisation_id)
    form.is_valid()
    for name in NAMES:
        shown[name] = form.cleaned_data.get(name, "")
        values = sorted({*explorer.distinct(organisation_id, name), shown[name]} - {""})
        form.fields[name].widget = forms.Select(choices=[("", "Any"), *((v, v) for v in values)])
    for name in ("since", "until"):
        form.fields[name].widget = forms.DateTimeInput({"type": "datetime-local"})
    after = Event.objects.filter(pk=number(request.GET.get("after")) or 0).first()
    found = form.query().page(PAGE + 1, after=after) if form.is_valid() else []
    _add_actions(request, found)
    return render(
        request,
        "audit/events.html",
        form=form,
        events=found[:PAGE],
        following=found[PAGE - 1].pk if found[PAGE:] else None,
    )


@page(admins_only=True, auditors_too=True)
def event(request: Request, pk: int) -> HttpResponse:
    found = get_object_or_404(Event, pk=pk)
    explorer.add_sequels([found])
    explorer.mark_undone([found])
    _add_actions(request, [found])
    shown = {name: value for name, value in found.body.items() if name not in IN_SENTENCES}
    facts = {name: value for name, value in found.facts.items() if name != "reviewers"}
    raw = export.described(found)
    return render(request, "audit/event.html", event=found, content=shown, facts=facts, raw=raw)


@page(admins_only=True, auditors_too=True)
def download(request: Request, form: str) -> HttpResponseBase:
    if form not in export.FORMATS:
        raise Http404
    query = QueryForm(request.GET, request.user.organisation_id).checked()
    chunks = export.export(query, form, by=request.user)
    return downloads.streamed(chunks, f"audit.{form}", export.FORMATS[form])


@page(admins_only=True, auditors_too=True)
def charts(request: Request) -> HttpResponse:
    days = next((days for days in PERIODS if str(days) == request.GET.get("days")), 7)
    organisation_id, now, period = request.user.organisation_id, clock.now(), timedelta(days=days)
    moments = [now - period * step / 24 for step in range(24, -1, -1)]
    backlog = approval_statistics.backlog(organisation_id, moments)
    tools = statistics.by_tool(organisation_id, now - period)
    timed = [row for row in tools if row["p95"] is not None]
    waits = approval_statistics.time_to_decision(organisation_id, now - period)
    return render(
        request,
        "audit/charts.html",
        days=days,
        periods=PERIODS,
        tools=scaled(tools, "calls", "failures"),
        latencies=scaled(timed, "p95", "median"),
        waits=scaled(waits, "p95", "median"),
        backlog=scaled(
            [{"at": m, "count": n} for m, n in zip(moments, backlog, strict=True)], "count"
        ),
        peak=max(backlog),
        waiting_now=backlog[-1],
    )


def _add_actions(request: Request, events: list[Event]) -> None:
    """For an admin, attach `undoable` to the events of calls that have an undo."""
    calls = [event for event in events if event.action == "tool.called" and event.call_id]
    if calls and request.user.is_admin:
        found = undos.find(
            [event.call_id for event in calls if event.call_id], calls[0].organisation_id
        )
        shown = {action.id: action for action in found if action.is_worth_showing}
        for event in calls:
            vars(event)["undoable"] = event.call_id and shown.get(event.call_id)


class VerifyForm(Form):
    head = forms.CharField(
        label="A head that you saved earlier",
        required=False,
        help_text="Optional. With it, a cut tail or a rewritten chain shows too.",
    )


@page("GET", "POST", admins_only=True, auditors_too=True)
def verify(request: Request) -> HttpResponse:
    organisation_id, form = request.user.organisation_id, VerifyForm.of(request)
    check = partial(verification.verify, organisation_id, by=request.user)
    form.submit(lambda head: check(known=Head.parse(head) if head else None))
    context = {"form": form, "head": chain.head(organisation_id), "verdict": form.result}
    return render(request, "audit/verify.html", **context)
