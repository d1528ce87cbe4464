"""Where an admin settles calls whose outcome is unknown."""

from functools import partial
from uuid import UUID

from django import forms
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.approvals.models import MAX_COMMENT_LENGTH
from agentstate.core.refusals import Invalid
from agentstate.runtime.control import oversight
from agentstate.runtime.engine import settlement
from agentstate.runtime.models import ToolCall
from agentstate.web.common import selections
from agentstate.web.common.forms import Form, TypedText
from agentstate.web.common.pages import Request, back_to_list, go_to, page, render

PAGE = 500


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
    calls = settlement.unknown_calls(request.user.organisation_id)
    counts = dict(calls.values_list("tool").annotate(count=Count("*")).order_by("tool"))
    tool = chosen if (chosen := request.GET.get("tool")) in counts else None
    listed = (calls.filter(tool=tool) if tool else calls).select_related("run__sender")
    return render(
        request,
        "admin/outcomes.html",
        calls=listed.order_by("started_at")[:PAGE],
        counts=counts.items(),
        tool=tool,
        paused=oversight.cut_off_in_paused_runs(request.user).select_related("run__sender")[:PAGE],
        unlisted=max(0, (counts[tool] if tool else sum(counts.values())) - PAGE),
    )


@page("POST", admins_only=True)
def settle_several(request: Request) -> HttpResponse:
    chosen = ToolCall.objects.filter(pk__in=selections.ticked(request, "call", PAGE))
    if not (form := SettleForm.of(request)).is_valid():
        raise Invalid(f"Say whether they took effect, in up to {MAX_COMMENT_LENGTH:,} characters.")
    verdict = {name: form.cleaned_data[name] for name in ("happened", "comment")}
    act = partial(settlement.settle, by=request.user, **verdict)
    done = selections.act_on_each(request, chosen.order_by("conversation"), act, "not settled")
    return back_to_list(request, "outcomes", f"You settled {done:,}." if done else "")


@page("GET", "POST", admins_only=True)
def settle(request: Request, pk: UUID) -> HttpResponse:
    call = get_object_or_404(ToolCall, pk=pk)

    def conclude(happened: bool, result: str, comment: str) -> None:
        told = result or None
        settlement.settle(call, happened=happened, result=told, comment=comment, by=request.user)

    form = SettleForm.of(request)
    if form.submit(conclude):
        return go_to(request, reverse("outcomes"), "Settled.")
    return render(request, "admin/settle.html", call=call, form=form)
