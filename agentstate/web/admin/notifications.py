from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import OuterRef, Subquery
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.approvals import outbox, webhooks
from agentstate.approvals.models import Attempt, Notification, Topic, Webhook
from agentstate.web.common.forms import ChangeForm, Form
from agentstate.web.common.pages import Request, go_to, page, render


def _topics(**options: Any) -> forms.Field:
    return forms.MultipleChoiceField(
        label="Tell it when",
        choices=Topic,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Tick at least one."},
        **options,
    )


class WebhookForm(Form):
    url = forms.CharField(label="Webhook URL", max_length=2000, widget=forms.URLInput)
    kind = forms.ChoiceField(label="It goes to", choices=Webhook.Kind, required=False)
    topics = _topics(initial=[Topic.APPROVALS])


class TopicsForm(ChangeForm):
    topics = _topics()


@page("GET", "POST", admins_only=True)
def overview(request: Request) -> HttpResponse:
    form = WebhookForm.of(request)
    if form.submit(partial(webhooks.add_webhook, by=request.user)):
        is_signed = form.result.kind == Webhook.Kind.STANDARD
        advice = " Give its secret to the receiver." if is_signed else ""
        return go_to(request, request.path, f"Webhook added.{advice}")
    log = Notification.objects.filter(organisation=request.user.organisation_id)
    if undelivered := "undelivered" in request.GET:
        log = log.exclude(job=None)
    errors = Attempt.objects.filter(notification=OuterRef("pk")).exclude(error="").order_by("-pk")
    log = log.annotate(last_error=Subquery(errors.values("error")[:1]))
    return render(
        request,
        "admin/notifications.html",
        form=form,
        webhooks=request.user.organisation.webhooks.all(),
        log=log.select_related("webhook", "recipient", "job").order_by("-created_at")[:100],
        undelivered=undelivered,
        mail_server=settings.EMAIL_HOST,
    )


@page("GET", "POST", admins_only=True)
def change_webhook(request: Request, pk: int) -> HttpResponse:
    webhook = get_object_or_404(Webhook, pk=pk)
    form = TopicsForm.of(request, initial={"topics": webhook.topics})
    if form.submit(partial(webhooks.change_webhook, webhook, by=request.user)):
        return go_to(request, reverse("notifications"), "Saved.")
    title = f"The webhook at {webhook.host}"
    return render(request, "admin/form.html", form=form, title=title, back="notifications")


@page("POST", admins_only=True)
def remove_webhook(request: Request, pk: int) -> HttpResponse:
    webhooks.remove_webhook(get_object_or_404(Webhook, pk=pk), by=request.user)
    return go_to(request, reverse("notifications"), "Webhook removed.")


@page("POST", admins_only=True)
def retry(request: Request) -> HttpResponse:
    count = outbox.retry_now(by=request.user)
    return go_to(request, reverse("notifications"), f"Trying {count} again now.")
