"""Where an admin says why they read someone else's chat."""

from functools import partial
from uuid import UUID

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.conversations import readings
from agentstate.conversations.models import Conversation
from agentstate.web.common.forms import Form
from agentstate.web.common.pages import Request, go_to, page, render


class ReasonForm(Form):
    reason = forms.CharField(label="Why do you need to read it?", max_length=readings.MAX_REASON)


@page("GET", "POST", admins_only=True)
def give_reason(request: Request, pk: UUID) -> HttpResponse:
    conversation, form = get_object_or_404(Conversation, pk=pk), ReasonForm.of(request)
    chat, wanted = reverse("chat", args=[pk]), request.GET.get("next", "")
    if not readings.needs_reason(request.user, conversation) or form.submit(
        partial(readings.give_reason, conversation, by=request.user)
    ):
        return go_to(request, wanted if wanted.startswith(chat) else chat)
    latest_run = conversation.runs.filter(parent=None).order_by("created_at").last()
    return render(request, "chat/reason.html", form=form, chat=conversation, latest_run=latest_run)
