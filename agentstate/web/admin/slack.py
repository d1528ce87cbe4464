"""An admin's pages for the organisation's Slack app, and each queue's channel."""

from functools import partial

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.approvals import queues
from agentstate.approvals.models import Queue, SlackUser
from agentstate.approvals.slack import connection
from agentstate.web.common.forms import ChangeForm, Form
from agentstate.web.common.pages import Request, go_to, page, render

_HIDDEN = forms.PasswordInput({"autocomplete": "new-password"})


class AppForm(Form):
    bot_token = forms.CharField(
        max_length=500, widget=_HIDDEN, help_text="Under OAuth & Permissions."
    )
    signing_secret = forms.CharField(
        max_length=500, widget=_HIDDEN, help_text="Under Basic Information."
    )


class ChannelForm(ChangeForm):
    channel = forms.CharField(
        label="Channel\u2019s id",
        required=False,
        help_text="Invite the app to it first. Everyone in it sees each request\u2019s arguments. "
        "With none, reviewers get direct messages.",
    )


@page("GET", "POST", admins_only=True)
def app(request: Request) -> HttpResponse:
    organisation = request.user.organisation
    if (form := AppForm.of(request)).submit(partial(connection.connect, by=request.user)):
        return go_to(
            request,
            request.path,
            "Connected. Each reviewer now connects their own user, under Account.",
        )
    queues.ensure_queue(organisation.pk)
    return render(
        request,
        "admin/slack.html",
        form=form,
        app=connection.app_of(organisation.pk),
        manifest=connection.manifest(),
        queues=organisation.queues.all(),
        users=SlackUser.objects.exclude(slack_id="").count(),
    )


@page("POST", admins_only=True)
def disconnect(request: Request) -> HttpResponse:
    connection.disconnect(by=request.user)
    return go_to(request, reverse("slack"), "Disconnected.")


@page("GET", "POST", admins_only=True)
def channel(request: Request, pk: int) -> HttpResponse:
    queue = get_object_or_404(Queue, pk=pk)
    form = ChannelForm.of(request, initial={"channel": queue.slack_channel})
    if form.submit(partial(connection.set_channel, queue, by=request.user)):
        return go_to(request, reverse("slack"), "Saved.")
    return render(
        request, "admin/form.html", form=form, title=f"The Slack channel of {queue}", back="slack"
    )
