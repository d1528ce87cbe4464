"""Asking for undos, and how one stands: for an action's sender, its approvers and admins."""

from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import scope
from agentstate.approvals.models import MAX_COMMENT_LENGTH, ApprovalRequest
from agentstate.audit.models import Event
from agentstate.core.refusals import Invalid
from agentstate.runtime.calls import actions
from agentstate.runtime.calls.actions import Action
from agentstate.runtime.control import oversight, undos
from agentstate.runtime.models import Run
from agentstate.web.common import undo_preview
from agentstate.web.common.forms import Form, TypedText
from agentstate.web.common.pages import Request, came_from, go_to, own_address, page, render


class Cancellation(Form):
    reason = TypedText(label="Why", max_length=MAX_COMMENT_LENGTH)


class Postponement(Cancellation):
    until = forms.DateTimeField(widget=forms.DateTimeInput({"type": "datetime-local"}))
    field_order = ["until"]


@page("GET", "POST", admins_see_all=True)
def new(request: Request) -> HttpResponse:
    if request.method == "GET":
        return undo_preview.show(request, _chosen(request), came_from(request) or "")
    batch, queued = undos.ask_for_several(
        undo_preview.ids_in(request.POST.get("calls", "").split()), by=request.user
    )
    back = own_address(request, request.POST.get("back", ""))
    if not back and queued and request.user.is_admin:
        back = reverse("undos", query={"tab": "all", "batch": str(batch)})
    return go_to(request, back or reverse("home"), undo_preview.news_of(len(queued)))


@page("GET", "POST", admins_see_all=True)
def detail(request: Request, pk: UUID) -> HttpResponse:
    if not (found := undos.open_to(request.user, [pk])):
        raise Http404
    (action,), wanted = found, request.POST.get("do")
    if wanted == "undo":
        undos.ask(pk, by=request.user, is_checked="is_checked" in request.POST)
        return go_to(request, request.path)
    if wanted == "resume":
        oversight.resume_or_retry(get_object_or_404(Run, pk=action.undo.run_id), by=request.user)
        return go_to(request, request.path)
    if wanted and not action.status:
        raise Invalid("This action has no undo to change.")
    put_off = Postponement(request.POST if wanted == "put_off" else None, prefix="put_off")
    cancel = Cancellation(request.POST if wanted == "cancel" else None, prefix="cancel")
    if put_off.submit(partial(undos.put_off, action.undo, by=request.user)):
        return go_to(request, request.path, "It has been put off.")
    if cancel.submit(partial(undos.cancel, action.undo, by=request.user)):
        return go_to(request, request.path, "Cancelled. The action stands.")
    context = {
        "put_off": put_off,
        "cancel": cancel,
        "form": put_off if wanted == "put_off" else cancel,
    }
    return render(request, "undo/detail.html", action=action, **context, **_links(request, action))


def _chosen(request: Request) -> list[UUID]:
    """The calls that the URL names, or the actions of the run that it names."""
    for run_id in undo_preview.ids_in(request.GET.getlist("run")):
        calls = actions.calls_of_run(get_object_or_404(Run, pk=run_id))
        return [*calls.values_list("pk", flat=True)]
    return undo_preview.ids_in(request.GET.getlist("call"))


def _links(request: Request, action: Action) -> dict[str, Any]:
    """What is related to the action, as far as the viewer's scope shows it."""
    undo = action.undo
    latest_try = Run.objects.filter(pk__in=[undo.run_id])
    run = latest_try.first()
    with scope.of_organisation(undo.organisation_id):
        chat_id = latest_try.values_list("conversation", flat=True).first()
    asked = ApprovalRequest.objects.filter(conversation=chat_id, undoes=undo.pk)
    history = Event.objects.filter(
        organisation=undo.organisation_id,
        action__in=["undo.put_off", "undo.cancelled"],
        call_id=undo.pk,
    )
    return {
        "may_read_chat": action.call and request.user.pk == undo.sender_id,
        "review": undo.review(),
        "run": run,
        "unsettled": run and run.calls.filter(status="unknown").first(),
        "undo_request": asked.order_by("created_at").last() if chat_id else None,
        "changes": history.select_related("actor", "content").order_by("pk")
        if request.user.is_admin
        else [],
    }
