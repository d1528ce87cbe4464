"""A member's own API keys."""

from functools import partial

from django import forms
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from agentstate.accounts import keys
from agentstate.accounts.models import ApiKey, KeyScope
from agentstate.web.common.forms import Days, Form
from agentstate.web.common.pages import Request, go_to, go_with_secret, page, render


class KeyForm(Form):
    label = forms.CharField(label="What it is for", max_length=64)
    scopes = forms.MultipleChoiceField(
        label="It may reach",
        choices=KeyScope,
        initial=KeyScope.values,
        widget=forms.CheckboxSelectMultiple,
    )
    lifetime = Days(label="It expires after this many days", required=False)
    is_service = forms.BooleanField(
        label="A service key, which acts for any end user", required=False
    )


@page("GET", "POST", auditors_too=True)
def own_keys(request: Request) -> HttpResponse:
    member, form = request.user, KeyForm.of(request)
    if form.submit(partial(keys.create_key, member, by=member)):
        news = "Copy your new key now. It will not be shown again."
        return go_with_secret(request, request.path, news, form.result)
    if not member.is_admin:
        del form.fields["is_service"]
        form.fields["scopes"].choices = KeyScope.choices[:-1]
    listed = member.keys.order_by("-pk")
    return render(request, "account/keys.html", form=form, keys=listed)


@page("POST", admins_see_all=True, auditors_too=True)
def revoke_key(request: Request, pk: int) -> HttpResponse:
    keys.revoke_key(key := get_object_or_404(ApiKey, pk=pk), by=request.user)
    return go_to(request, reverse("keys" if key.owner == request.user else "all_keys"), "Revoked.")
