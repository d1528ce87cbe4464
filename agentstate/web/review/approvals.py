"""One approval request, and what can be done with it."""

from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.approvals import decisions, inbox, lifecycle, queues
from agentstate.approvals.models import MAX_COMMENT_LENGTH, Activity, ApprovalRequest
from agentstate.conversations.states import difference
from agentstate.core.refusals import Invalid, Refused
from agentstate.http.errors import status_of
from agentstate.runtime.calls import gates
from agentstate.web.common import transcript
from agentstate.web.common.forms import Form, TypedText
from agentstate.web.common.pages import Request, go_to, number, page, render
from agentstate.web.review.edit_form import EditForm

PAST = {"approve": "approved", "reject": "rejected"}


class DecisionForm(Form):
    decision = forms.ChoiceField(choices=[(name, name) for name in decisions.DECISIONS])
    comment = TypedText(required=False, max_length=MAX_COMMENT_LENGTH)
    revision = forms.IntegerField(required=False)

    def values(self) -> tuple[str, str, int | None]:
        if not self.is_valid():
            name, problems = next(iter(self.errors.items()))
            raise Invalid(f"{name.capitalize()}: {problems[0]}")
        data = self.cleaned_data
        return data["decision"], data["comment"], data["revision"]


@page("GET", "POST", admins_see_all=True)
def detail(request: Request, pk: UUID) -> HttpResponse:
    found = get_object_or_404(ApprovalRequest, pk=pk)
    if request.method == "GET":
        return _show(request, found)
    try:
        if "decision" not in request.POST:
            decisions.add_comment(found, request.POST.get("comment", ""), by=request.user)
            return go_to(request, request.path)
        verdict, comment, revision = DecisionForm.of(request).values()
        decisions.DECISIONS[verdict](found, by=request.user, revision=revision, comment=comment)
    except Refused as refusal:
        if request.htmx:
            raise
        response = _show(request, found, refusal=refusal, typed=request.POST.get("comment", ""))
        response.status_code = status_of(refusal)
        return response
    if request.htmx:  # From the chat, whose stream shows what follows.
        return HttpResponse(status=204)
    news = f"You {PAST[verdict]} {found.tool} for {found.requester}."
    if found.is_pending:
        news += f" It has {len(found.voters)} of {found.reviewers} approvals."
    return go_to(request, reverse("inbox"), news)


@page("GET", "POST", admins_see_all=True)
def edit(request: Request, pk: UUID) -> HttpResponse:
    found = get_object_or_404(ApprovalRequest, pk=pk)
    form = EditForm.of(request, found)
    if form.submit_edit(partial(gates.edit, found, by=request.user)):
        if not ApprovalRequest.objects.filter(pk=pk).exists():
            return go_to(request, reverse("inbox"), f"Saved. It has moved to {found.queue}.")
        return go_to(request, reverse("approval", args=[pk]), "Saved. It needs approving afresh.")
    found.refresh_from_db()
    return render(request, "approvals/edit.html", approval=found, form=form)


@page("POST")
def withdraw(request: Request, pk: UUID) -> HttpResponse:
    lifecycle.withdraw(get_object_or_404(ApprovalRequest, pk=pk), by=request.user)
    if request.htmx:
        return HttpResponse(status=204)
    return go_to(request, reverse("approval", args=[pk]), "Withdrawn.")


@page("POST", admins_see_all=True)
def retract(request: Request, pk: UUID) -> HttpResponse:
    comment = request.POST.get("comment", "")[:MAX_COMMENT_LENGTH]
    decisions.retract(get_object_or_404(ApprovalRequest, pk=pk), by=request.user, comment=comment)
    return go_to(request, reverse("approval", args=[pk]), "You took your vote back.")


def _show(request: Request, found: ApprovalRequest, **context: Any) -> HttpResponse:
    background = inbox.background(found, request.user, before=number(request.GET.get("before")))
    lines = [(line, _difference(line)) for line in inbox.history_of(found, request.user)]
    has_voted = request.user.pk in found.voters
    obstacle = decisions.why_not_allowed(found, request.user)
    return render(
        request,
        "approvals/detail.html",
        approval=found,
        background=background,
        entries=transcript.entries(background.transcript),
        history=lines,
        has_voted=has_voted,
        last_edit=next(((line, changes) for line, changes in reversed(lines) if changes), None),
        obstacle="You have approved this." if has_voted else obstacle,
        is_reviewing=decisions.is_reviewing(found, request.user),
        is_stranded=queues.lacks_reviewers(found),
        **context,
    )


def _difference(line: Activity) -> list[tuple[str, Any, Any]]:
    is_edit = line.kind == Activity.Kind.EDITED and line.details
    return difference(line.details["before"], line.details["after"]) if is_edit else []
