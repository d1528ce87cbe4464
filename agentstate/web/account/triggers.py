"""A member's schedules and inbound hooks."""

import uuid
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.timezone import make_naive, override

from agentstate.core import paging
from agentstate.runtime.definitions import access
from agentstate.runtime.models import Hook, Schedule
from agentstate.runtime.triggers import cron, hooks, ownership, schedules
from agentstate.web.common.forms import ChangeForm, Form, TypedText
from agentstate.web.common.pages import (
    Request,
    go_to,
    go_with_secret,
    number,
    page,
    render,
    time_zone,
)

PAGE = 30
UPCOMING = 3
COPY_IT = "Copy its secret now. It will not be shown again."


class WallTime(forms.DateTimeField):
    """A time with no zone: the schedule's applies, and not the browser's."""

    widget = forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")

    def to_python(self, value: Any) -> datetime | None:
        with override(UTC):
            moment: datetime | None = super().to_python(value)
        return moment and moment.replace(tzinfo=None)


class Timing(forms.Form):
    content = TypedText(label="Message", widget=forms.Textarea({"rows": 3, "dir": "auto"}))
    cron = forms.CharField(
        label="When, as cron",
        max_length=200,
        required=False,
        widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "off"}),
        help_text="Five fields: minute, hour, day, month and weekday. A * stands for any.",
    )
    at = WallTime(label="Or once, at", required=False, help_text="For this, clear the cron above.")
    timezone = forms.CharField(
        label="Time zone", max_length=64, widget=forms.TextInput({"list": "zones"})
    )


class ForAnAgent(Form):
    field_order = ["agent"]
    agent = forms.CharField(max_length=64, widget=forms.Select)

    @classmethod
    def of(cls, request: Any, *args: Any, **options: Any) -> Any:
        form = super().of(request, *args, **options)
        form.fields["agent"].widget.choices = [
            (name, name) for name in access.open_to(request.user)
        ]
        return form


class NewSchedule(ForAnAgent, Timing):
    key = forms.CharField(max_length=255, required=False, widget=forms.HiddenInput)


class ScheduleChange(ChangeForm, Timing):
    pass


class NewHook(ForAnAgent):
    content = TypedText(label="What the agent is to do with each payload", required=False)
    event = forms.CharField(
        label="Or deliver an event of this name",
        required=False,
        max_length=200,
        help_text="It then starts no run, but ends a wait in the chat that the payload names.",
    )


@page("GET", "POST")
def all_schedules(request: Request) -> HttpResponse:
    usual = {"cron": "0 9 * * MON-FRI", "timezone": time_zone(request).key, "key": uuid.uuid4().hex}
    form = NewSchedule.of(request, initial=usual)
    if form.submit(partial(schedules.create, by=request.user)):
        return go_to(request, reverse("schedule", args=[form.result.pk]), "Scheduled.")
    listed = request.user.schedules.order_by("-created_at")
    return render(
        request, "triggers/schedules.html", form=form, schedules=listed, zones=cron.zones()
    )


@page("GET", "POST")
def schedule(request: Request, pk: UUID) -> HttpResponse:
    found = get_object_or_404(Schedule, pk=pk)
    at = found.at and make_naive(found.at, cron.zone(found.timezone))
    form = ScheduleChange.of(request, initial=forms.model_to_dict(found) | {"at": at})
    if form.submit(partial(schedules.change, found, by=request.user)):
        return go_to(request, request.path, "Saved.")
    found.refresh_from_db()
    later = schedules.times_after(found, found.next_at) if found.next_at else []
    return render(
        request,
        "triggers/schedule.html",
        form=form,
        schedule=found,
        later=list(islice(later, UPCOMING - 1)),
        zones=cron.zones(),
        **_history(request, found.ticks),
    )


@page("POST", admins_see_all=True)
def pause(request: Request, pk: UUID) -> HttpResponse:
    schedules.pause(found := get_object_or_404(Schedule, pk=pk), by=request.user)
    return _done(request, found, reverse("schedule", args=[pk]), "Paused.")


@page("POST")
def resume(request: Request, pk: UUID) -> HttpResponse:
    schedules.resume(get_object_or_404(Schedule, pk=pk), by=request.user)
    return go_to(request, reverse("schedule", args=[pk]), "Resumed.")


@page("POST")
def run_now(request: Request, pk: UUID) -> HttpResponse:
    run = schedules.run_now(get_object_or_404(Schedule, pk=pk), by=request.user)
    return go_to(request, reverse("chat", args=[run.conversation_id]))


@page("POST", admins_see_all=True)
def delete_schedule(request: Request, pk: UUID) -> HttpResponse:
    ownership.delete(found := get_object_or_404(Schedule, pk=pk), by=request.user)
    return _done(request, found, reverse("schedules"), "Deleted.")


@page("GET", "POST")
def all_hooks(request: Request) -> HttpResponse:
    form = NewHook.of(request)
    if form.submit(partial(hooks.create, by=request.user)):
        made, secret = form.result
        return go_with_secret(request, reverse("hook", args=[made.pk]), COPY_IT, secret)
    listed = request.user.hooks.order_by("-created_at")
    closed = {
        trigger.agent for trigger in listed if not access.may_use(request.user, trigger.agent)
    }
    return render(request, "triggers/hooks.html", form=form, hooks=listed, closed=closed)


@page()
def hook(request: Request, pk: UUID) -> HttpResponse:
    found = get_object_or_404(Hook, pk=pk)
    is_closed = not access.may_use(request.user, found.agent)
    history = _history(request, found.deliveries)
    return render(request, "triggers/hook.html", hook=found, is_closed=is_closed, **history)


@page("POST")
def replace_secret(request: Request, pk: UUID) -> HttpResponse:
    secret = hooks.replace_secret(get_object_or_404(Hook, pk=pk), by=request.user)
    return go_with_secret(request, reverse("hook", args=[pk]), COPY_IT, secret)


@page("POST", admins_see_all=True)
def delete_hook(request: Request, pk: UUID) -> HttpResponse:
    ownership.delete(found := get_object_or_404(Hook, pk=pk), by=request.user)
    return _done(request, found, reverse("hooks"), "Deleted.")


def _history(request: Request, entries: Any) -> dict[str, Any]:
    after = number(request.GET.get("after"))
    rows, following = paging.page(entries.select_related("run"), "-id", after, PAGE)
    return {"history": rows, "following": following}


def _done(request: Request, trigger: ownership.Trigger, url: str, news: str) -> HttpResponse:
    """Redirect after a change. An admin who changed someone else's returns to the agent's page."""
    is_own = trigger.owner_id == request.user.pk
    return go_to(request, url if is_own else reverse("agent", args=[trigger.agent]), news)
