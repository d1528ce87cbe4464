"""One approval request, and what can be done with it."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.approvals import (
    deciders,
    decisions,
    deputies,
    duplicates,
    inbox,
    lifecycle,
    standing,
)
from agentstate.approvals.evidence import passages, sources, wording
from agentstate.approvals.evidence.texts import Origin
from agentstate.approvals.models import MAX_COMMENT_LENGTH, Activity, ApprovalRequest
from agentstate.conversations.states import difference
from agentstate.core.refusals import Invalid, Refused
from agentstate.http.errors import status_of
from agentstate.runtime.calls import gates
from agentstate.runtime.control import undos
from agentstate.web.common import transcript
from agentstate.web.common.forms import Form, TypedText
from agentstate.web.common.pages import Request, View, back_to_list, go_to, number, page, render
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


def of_request(view: Callable[[Request, ApprovalRequest], HttpResponse]) -> View:
    """Decorate a view to receive its approval request. If that is gone, show where it moved."""

    def find(request: Request, pk: UUID) -> HttpResponse:
        if found := ApprovalRequest.objects.filter(pk=pk).first():
            return view(request, found)
        if request.htmx:
            raise Http404
        response = render(request, "approvals/gone.html", moved=inbox.moved_to(pk, request.user))
        response.status_code = 404
        return response

    return find


@page("GET", "POST", admins_see_all=True)
@of_request
def detail(request: Request, found: ApprovalRequest) -> HttpResponse:
    if request.method == "GET":
        return _answer_form(request, found) if _is_asked(request, found) else _show(request, found)
    if "answer" in request.POST:
        return _answer_form(request, found)
    try:
        if "decision" not in request.POST:
            decisions.add_comment(found, request.POST.get("comment", ""), by=request.user)
            return go_to(request, request.get_full_path(), "Your comment is in the history.")
        verdict, comment, revision = DecisionForm.of(request).values()
        decisions.decide_once(found, verdict, by=request.user, revision=revision, comment=comment)
    except Refused as refusal:
        if request.htmx:
            raise
        response = _show(request, found, refusal=refusal, typed=request.POST.get("comment", ""))
        response.status_code = status_of(refusal)
        return response
    if request.htmx:  # From the chat, whose stream shows what follows.
        return HttpResponse(status=204)
    news = f"You {PAST[verdict]} {found.tool} for {found.requester}."
    return back_to_list(request, "inbox", f"{news} It {tally(found)}" if found.is_pending else news)


@page("GET", "POST", admins_see_all=True)
@of_request
def edit(request: Request, found: ApprovalRequest) -> HttpResponse:
    here = reverse("approval", args=[found.pk], query=request.GET)
    seen = number(request.POST.get("revision")) or found.revision
    shown = partial(inbox.as_shown_to, request.user, found)
    form = EditForm.of(request, found, shown(inbox.arguments_at(found, seen)))
    if form.submit_edit(partial(gates.edit, found, by=request.user)):
        if not ApprovalRequest.objects.filter(pk=found.pk).exists():
            return back_to_list(
                request,
                "inbox",
                f"Saved. It has moved to {deciders.in_words(found) or found.queue}.",
            )
        return go_to(request, here, "Saved. It needs approving afresh.")
    found.refresh_from_db()
    try:
        decisions.require_editable(found, request.user)
    except Refused as refusal:
        messages.error(request, str(refusal))
        return go_to(request, here)
    if seen == found.revision:
        return render(request, "approvals/edit.html", approval=found, form=form)
    changes = difference(form.arguments, latest := shown(found.arguments))
    context = {"form": form.on_latest_revision(latest), "is_stale": True, "changes": changes}
    response = render(request, "approvals/edit.html", approval=found, **context)
    response.status_code = 409
    return response


def _is_asked(request: Request, found: ApprovalRequest) -> bool:
    return found.is_server_question and found.is_pending and found.requester_id == request.user.pk


def _answer_form(request: Request, found: ApprovalRequest) -> HttpResponse:
    """The form that an MCP server wants filled in."""
    if not found.is_server_question:
        raise Http404
    decisions.require_decidable(found, request.user, None)
    form = EditForm.of(request, found, inbox.as_shown_to(request.user, found, found.arguments))
    form.fields["comment"].widget = forms.HiddenInput()

    def answer(values: dict[str, Any], **unused: Any) -> None:
        decisions.approve_with(found, values, by=request.user)

    if form.submit_edit(answer):
        return go_to(request, reverse("chat", args=[found.conversation_id]), "Your answer is sent.")
    return render(request, "approvals/answer.html", approval=found, form=form)


def tally(pending: ApprovalRequest) -> str:
    return f"has {len(pending.voters)} of {pending.reviewers} approvals."


@page("POST")
def withdraw(request: Request, pk: UUID) -> HttpResponse:
    lifecycle.withdraw(get_object_or_404(ApprovalRequest, pk=pk), by=request.user)
    if request.htmx:
        return HttpResponse(status=204)
    return go_to(request, reverse("approval", args=[pk]), "Withdrawn.")


@page("POST", admins_see_all=True)
@of_request
def retract(request: Request, found: ApprovalRequest) -> HttpResponse:
    comment = request.POST.get("comment", "")[:MAX_COMMENT_LENGTH]
    decisions.retract(found, by=request.user, comment=comment)
    here = reverse("approval", args=[found.pk], query=request.GET)
    return go_to(request, here, "You took your vote back.")


@page(admins_see_all=True)
@of_request
def passage(request: Request, found: ApprovalRequest) -> HttpResponse:
    shown = passages.of(found, request.GET.get("argument", ""), request.user)
    return render(request, "approvals/passage.html", passage=shown)


def _show(request: Request, found: ApprovalRequest, **context: Any) -> HttpResponse:
    background = inbox.background(found, request.user, before=number(request.GET.get("before")))
    shown = partial(inbox.as_shown_to, request.user, found)
    lines = [(line, _difference(line, shown)) for line in inbox.history_of(found, request.user)]
    has_voted = request.user.pk in [*found.voters, *found.voted_for]
    obstacle = deciders.why_not_allowed(found, request.user)
    principal = (
        None if obstacle or found.is_confirmation else deciders.principal_of(found, request.user)
    )
    is_reviewing = deciders.is_reviewing(found, request.user)
    return render(
        request,
        "approvals/detail.html",
        approval=found,
        arguments=shown(found.arguments),
        background=background,
        duplicates=duplicates.of(found, request.user),
        is_left_behind=bool(inbox.left_behind([found])),
        entries=transcript.entries(background.transcript),
        lead_up=transcript.entries(background.lead_up),
        history=lines,
        has_voted=has_voted,
        last_edit=next(((line, changes) for line, changes in reversed(lines) if changes), None),
        obstacle=f"You have approved this. It {tally(found)}" if has_voted else obstacle,
        is_reviewing=is_reviewing,
        standing=standing.behind(found) if is_reviewing else None,
        principal=principal,
        may_pass_on=not (obstacle or deputies.why_not_passed_on(found, request.user)),
        may_reassign=found.is_pending and not deputies.why_not_reassigned(found, request.user),
        may_check=not standing.why_not_checked(found, request.user),
        why_rerouted=next(
            (line.comment for line, _ in reversed(lines) if line.kind == Activity.Kind.REROUTED), ""
        ),
        may_read_chat=bool(background.transcript),
        **_evidence(found, shown(found.arguments), request.user),
        is_stranded=deciders.lacks_reviewers(found),
        **_undo(found, request.user),
        **context,
    )


def _undo(found: ApprovalRequest, viewer: Member) -> dict[str, Any]:
    with scope.of_organisation(found.organisation_id):
        ids = [found.call_id] if found.call_id and not found.is_open else []
        for action in undos.find(ids, found.organisation_id):
            if action.is_worth_showing:
                return {"action": action, "is_approver": undos.may_undo(viewer, action)}
    return {}


def _evidence(found: ApprovalRequest, arguments: Any, viewer: Member) -> dict[str, Any]:
    evidence, values = sources.of(found), dict(sources.values_in(arguments))
    withheld = passages.withheld(found, evidence.sources, viewer)
    rows = [
        (
            source,
            values.get(source.argument),
            wording.WHERE[Origin(source.origin)],
            source in withheld,
        )
        for source in sorted(evidence.sources, key=lambda source: not source.stands_out)
    ]
    return {"evidence": evidence, "sources": rows, "warnings": wording.warnings(evidence)}


def _difference(line: Activity, shown: Callable[[Any], Any]) -> list[tuple[str, Any, Any]]:
    edit = shown(line.details) if line.kind == Activity.Kind.EDITED else None
    return difference(edit["before"], edit["after"]) if edit else []
