"""Naming a deputy, passing one request on, and an admin's reassignment."""

from datetime import date, timedelta
from functools import partial

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import grants
from agentstate.accounts.models import Member
from agentstate.approvals import deputies
from agentstate.approvals.models import MAX_COMMENT_LENGTH, ApprovalRequest
from agentstate.web.common.forms import (
    DayField,
    Form,
    HoldersField,
    MemberField,
    TypedText,
    start_of,
)
from agentstate.web.common.pages import Request, back_to_list, go_to, page, render
from agentstate.web.review.approvals import of_request
from agentstate.web.review.inbox_filters import TABS


class DeputyForm(Form):
    deputy = MemberField()
    starts_at = DayField(
        label="First day", required=False, help_text="Leave it empty to start now."
    )
    ends_at = DayField(label="Last day")


class PassForm(Form):
    to = MemberField(label="Member")
    comment = TypedText(label="A note for reviewers", required=False, max_length=MAX_COMMENT_LENGTH)
    revision = forms.IntegerField(widget=forms.HiddenInput)


class ReassignForm(Form):
    to = HoldersField()
    comment = TypedText(label="Why", max_length=MAX_COMMENT_LENGTH)
    revision = forms.IntegerField(widget=forms.HiddenInput)


@page("GET", "POST", admins_see_all=True)
def appointments(request: Request) -> HttpResponse:
    def name(deputy: Member, starts_at: date | None, ends_at: date) -> None:
        start = start_of(starts_at) if starts_at else None
        end = start_of(ends_at + timedelta(days=1))
        deputies.name(deputy, by=request.user, starts_at=start, ends_at=end)

    if (form := DeputyForm.of(request)).submit(name):
        return go_to(
            request, request.path, f"{form.cleaned_data['deputy']} is your deputy for that period."
        )
    context = {"appointments": deputies.appointments(), "members": grants.member_names()}
    return render(
        request, "approvals/deputies.html", form=form, tab="deputies", tabs=TABS, **context
    )


@page("POST", admins_see_all=True)
def end(request: Request, pk: int) -> HttpResponse:
    deputies.end(get_object_or_404(deputies.appointments(), pk=pk), by=request.user)
    return go_to(request, reverse("deputies"), "Ended.")


@page("GET", "POST", admins_see_all=True)
@of_request
def pass_on(request: Request, found: ApprovalRequest) -> HttpResponse:
    form = PassForm.of(request, initial={"revision": found.revision})
    if form.submit(partial(deputies.pass_on, found, by=request.user)):
        return back_to_list(request, "inbox", f"Passed on to {form.cleaned_data['to']}.")
    return render(
        request, "approvals/handing.html", form=form, approval=found, names=grants.member_names()
    )


@page("GET", "POST", admins_only=True)
@of_request
def reassign(request: Request, found: ApprovalRequest) -> HttpResponse:
    form = ReassignForm.of(request, initial={"revision": found.revision})
    if form.submit(partial(deputies.reassign, found, by=request.user)):
        return go_to(
            request, reverse("approval", args=[found.pk], query=request.GET), "Reassigned."
        )
    context = {"approval": found, "is_reassigning": True, "names": grants.suggestions()}
    return render(request, "approvals/handing.html", form=form, **context)
