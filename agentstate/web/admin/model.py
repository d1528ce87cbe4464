"""Where an admin connects a model."""

import time
from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpResponse
from django.urls import reverse

from agentstate.accounts import model_connections
from agentstate.accounts.models import ModelConnection
from agentstate.core.refusals import Invalid
from agentstate.runtime.errors import StepFailed, TryLater
from agentstate.web.common.forms import ChangeForm
from agentstate.web.common.pages import Request, go_to, page, render


class ModelForm(ChangeForm):
    provider = forms.ChoiceField(choices=ModelConnection.Provider)
    name = forms.CharField(label="Model", max_length=200, help_text="As its provider names it.")
    api_key = forms.CharField(
        label="API key",
        required=False,
        max_length=4000,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="It is stored encrypted, and never shown again.",
    )
    needs_no_key = forms.BooleanField(label="This server needs no key", required=False)
    base_url = forms.CharField(
        label="Address",
        required=False,
        max_length=2000,
        widget=forms.URLInput({"placeholder": "http://localhost:11434/v1"}),
        help_text="Only for a gateway, or a server of your own.",
    )


@page("GET", "POST", admins_only=True)
def connect(request: Request) -> HttpResponse:
    connected = model_connections.of(request.user.organisation_id)
    form = _form(request, connected)
    if form.submit(partial(model_connections.connect, by=request.user)):
        return go_to(request, request.path, "Saved.")
    if has_key := connected and model_connections.has_key(connected):
        kept = "Leave it empty to keep the one that is stored. A new address needs it again."
        form.fields["api_key"].help_text = kept
    else:
        del form.fields["needs_no_key"]
    context = {"form": form, "connected": connected, "has_key": has_key}
    context["variable"] = settings.AGENTSTATE_MODEL
    return render(request, "admin/model.html", **context)


@page("POST", admins_only=True, holds_transaction=False)
def try_out(request: Request) -> HttpResponse:
    """Ask the model that the form describes, without saving it."""
    from agentstate.runtime.llm import failures, providers  # Slow to import, and large.

    def ask(**terms: Any) -> dict[str, Any]:
        proposed, began = model_connections.propose(by=request.user, **terms), time.monotonic()
        try:
            answer = providers.try_out(proposed)
        except (StepFailed, TryLater, failures.TooLong) as problem:
            raise Invalid(str(problem) or "The model refused the request.") from problem
        return {"answer": answer, "milliseconds": 1000 * (time.monotonic() - began)}

    form = _form(request, model_connections.of(request.user.organisation_id))
    form.submit(ask)
    return render(request, "admin/model_trial.html", tried=form)


@page("POST", admins_only=True)
def disconnect(request: Request) -> HttpResponse:
    model_connections.disconnect(by=request.user)
    return go_to(request, reverse("model"), "Disconnected.")


def _form(request: Request, connected: ModelConnection | None) -> Any:
    shown = forms.model_to_dict(connected, exclude=["api_key"]) if connected else None
    return ModelForm.of(request, initial=shown)
