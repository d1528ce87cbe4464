"""An admin's pages for starting rehearsals, and for reading what they found."""

import uuid
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts.models import Member
from agentstate.conversations.states import difference
from agentstate.core import paging
from agentstate.runtime.control import versions
from agentstate.runtime.definitions import registry
from agentstate.runtime.definitions.agents import Agent
from agentstate.runtime.models import AgentVersion, Rehearsal, RehearsedTurn
from agentstate.runtime.rehearsal import chats, lifecycle, limits
from agentstate.runtime.rehearsal.findings import OF_ACTIONS, SAME, Kind
from agentstate.runtime.rehearsal.reports import Report, findings_of
from agentstate.web.common.forms import Cursor, Form
from agentstate.web.common.pages import Request, go_to, page, render

PAGE = 20
LISTED_VERSIONS = 10  # Of each agent, besides the one that a link names.


class Budget(Form):
    token_budget = forms.IntegerField(
        label="Budget, in tokens",
        min_value=1,
        max_value=limits.MAX_TOKENS,
        initial=limits.DEFAULT_TOKENS,
    )


class StartForm(Budget):
    candidate = forms.ChoiceField(label="Agent")
    chats = forms.ChoiceField()
    last = forms.IntegerField(
        label="At most this many",
        min_value=1,
        max_value=limits.MAX_CHATS,
        initial=limits.DEFAULT_CHATS,
    )
    tries = forms.IntegerField(
        label="Tries at each turn",
        help_text="More than one tells a change from a model's own noise.",
        min_value=1,
        max_value=limits.MAX_TRIES,
        initial=1,
    )
    key = forms.UUIDField(initial=uuid.uuid4, widget=forms.HiddenInput)
    field_order = ["candidate", "chats", "last", "tries"]

    def __init__(self, data: Any, admin: Member, initial: dict[str, str]) -> None:
        super().__init__(data, initial=initial)
        self.admin, self.versions = admin, _versions(admin, (data or initial).get("candidate"))
        in_code = [
            agent
            for agent in registry.agents().values()
            if registry.serves(agent, admin.organisation)
        ]
        fields: dict[str, Any] = self.fields
        fields["candidate"].choices = [
            *(
                (name, f"{version.name}, version {version.number}")
                for name, version in self.versions.items()
            ),
            *((agent.name, f"{agent.name}, as it is deployed") for agent in in_code),
        ]
        fields["chats"].choices = [
            ("all", "Its chats that are handed over, and mine"),
            ("mine", "My own chats with it, and those that I imported"),
            *(
                (chat_set.pk, f"The set “{chat_set}”")
                for chat_set in chats.sets(admin.organisation_id)
            ),
        ]

    def start(self, candidate: str, **terms: Any) -> Rehearsal:
        admin, version, which = self.admin, self.versions.get(candidate), terms.pop("chats")
        agent: Agent = (
            registry.from_version(version, admin.organisation)
            if version
            else registry.agents()[candidate]
        )
        if which == "all":
            chosen = chats.with_agent(agent.name)
        elif which == "mine":
            chosen = chats.with_agent(agent.name, imported=True) & Q(owner=admin)
        else:
            chosen = chats.in_set(int(which))
        return lifecycle.start(
            agent, chosen, organisation_id=admin.organisation_id, by=admin, version=version, **terms
        )


@page(admins_only=True)
def all_rehearsals(request: Request) -> HttpResponse:
    ours = Rehearsal.objects.filter(organisation=request.user.organisation_id)
    after = Cursor.chosen(request).get("after")
    listed, following = paging.page(ours.select_related("started_by"), "-created_at", after, PAGE)
    turns = RehearsedTurn.objects.filter(chat__rehearsal__in=listed).values("chat__rehearsal")
    counted = turns.annotate(
        turns=Count("pk"),
        acting=Count("pk", filter=Q(kinds__overlap=OF_ACTIONS)),
        failed=Count("pk", filter=Q(kinds__contains=[Kind.FAILURE])),
    )
    counts = {row["chat__rehearsal"]: row for row in counted}
    rows = [(rehearsal, counts.get(rehearsal.pk)) for rehearsal in listed]
    return render(request, "rehearsals/list.html", rows=rows, following=following)


@page("GET", "POST", admins_only=True)
def start(request: Request) -> HttpResponse:
    named = {name: request.GET[name] for name in ("candidate", "chats") if name in request.GET}
    form = StartForm.of(request, request.user, named)
    if form.submit(form.start):
        return go_to(request, reverse("rehearsal", args=[form.result.pk]))
    return render(request, "rehearsals/start.html", form=form, back="rehearsals")


@page("GET", "POST", admins_only=True)
def report(request: Request, pk: UUID) -> HttpResponse:
    admin, found = request.user, Report(rehearsal := get_object_or_404(Rehearsal, pk=pk))
    more = max(rehearsal.token_budget, 2 * rehearsal.tokens)
    form = Budget.of(request, initial={"token_budget": more})
    if form.submit(partial(lifecycle.resume, rehearsal, by=admin)):
        return go_to(request, request.path)
    turns, kind = found.turns_for(admin), request.GET.get("kind", "")
    withheld = found.totals["turns"] - turns.count()
    if kind in Kind.values:
        turns = turns.filter(kinds__contains=[kind])
    elif kind != "all":
        turns = turns.exclude(rank=SAME)
    shown = Paginator(turns, PAGE).get_page(request.GET.get("page"))
    return render(
        request,
        "rehearsals/report.html",
        back="rehearsals",
        rehearsal=rehearsal,
        report=found,
        form=form,
        kind=kind,
        withheld=withheld,
        page=shown,
        turns=[(turn, _findings(turn)) for turn in shown],
    )


@page(admins_only=True)
def progress(request: Request, pk: UUID) -> HttpResponse:
    """The progress fragment of a report. It makes the page reload when the rehearsal has ended."""
    rehearsal = Rehearsal.objects.filter(pk=pk).first()
    if not rehearsal or rehearsal.has_ended:
        return HttpResponse(status=204 if rehearsal else 404, headers={"HX-Refresh": "true"})
    return render(
        request, "rehearsals/progress.html", rehearsal=rehearsal, report=Report(rehearsal)
    )


@page("POST", admins_only=True)
def stop(request: Request, pk: UUID) -> HttpResponse:
    lifecycle.stop(get_object_or_404(Rehearsal, pk=pk), by=request.user)
    return go_to(request, reverse("rehearsal", args=[pk]))


@page("POST", admins_only=True)
def delete(request: Request, pk: UUID) -> HttpResponse:
    lifecycle.delete(get_object_or_404(Rehearsal, pk=pk), by=request.user)
    return go_to(request, reverse("rehearsals"), "The rehearsal is deleted.")


def _versions(admin: Member, named: str | None) -> dict[str, AgentVersion]:
    """The versions to offer, by their value in the form, such as `returns:3`."""
    found: dict[str, AgentVersion] = {}
    for agent in versions.made_agents(by=admin):
        numbers = agent.versions.order_by("-number").values_list("number", flat=True)
        wanted = [
            n for i, n in enumerate(numbers) if i < LISTED_VERSIONS or f"{agent.name}:{n}" == named
        ]
        listed = agent.versions.filter(number__in=wanted).defer("instructions").order_by("-number")
        found |= {f"{version.name}:{version.number}": version for version in listed}
    return found


def _findings(turn: RehearsedTurn) -> list[dict[str, Any]]:
    """A turn's findings for the template, each with the arguments that differ."""
    shown = []
    for finding in findings_of(turn):
        are_calls = isinstance(finding.recorded, dict) and isinstance(finding.candidate, dict)
        changes = difference(finding.recorded, finding.candidate) if are_calls else []
        arguments = finding.recorded if finding.candidate is None else finding.candidate
        about = {
            "headline": finding.headline,
            "is_of_action": finding.is_of_action,
            "changes": changes,
        }
        shown.append(vars(finding) | about | {"arguments": arguments if finding.tool else None})
    return shown
