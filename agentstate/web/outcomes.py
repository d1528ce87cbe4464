"""Where an admin settles calls whose outcome is unknown."""

from uuid import UUID

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.web.forms import Form, TypedText
from agentstate.web.pages import Request, go_to, page, render
from approvals.models import MAX_COMMENT_LENGTH
from runtime import settlement
from runtime.models import ToolCall


class SettleForm(Form):
    happened = forms.TypedChoiceField(
        label="Did it take effect?",
        choices=[("yes", "Yes, it happened"), ("no", "No, it did not")],
        coerce=lambda answer: answer == "yes",
        widget=forms.RadioSelect,
    )
    result = TypedText(
        label="What the agent is told",
        required=False,
        help_text="Optional: the result, such as a receipt number.",
    )
    comment = TypedText(label="How you know", required=False, max_length=MAX_COMMENT_LENGTH)


@page(admins_only=True)
def unknown(request: Request) -> HttpResponse:
    calls = settlement.unknown_calls(request.user.organisation_id).select_related("run__sender")
    return render(request, "admin/outcomes.html", calls=calls.order_by("started_at")[:200])


@page("GET", "POST", admins_only=True)
def settle(request: Request, pk: UUID) -> HttpResponse:
    call = get_object_or_404(ToolCall, pk=pk)

    def conclude(happened: bool, result: str, comment: str) -> None:
        told = result or None
        settlement.settle(call, happened=happened, result=told, comment=comment, by=request.user)

    form = SettleForm.of(request)
    if form.submit(conclude):
        return go_to(request, reverse("outcomes"), "Settled.")
    return render(request, "admin/settle.html", form.status, call=call, form=form)
