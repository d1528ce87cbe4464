"""Signing in, and the link that makes the first admin."""

from typing import Any

from allauth.account import views as allauth
from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.auth_backends import AuthenticationBackend
from django import forms
from django.contrib.auth import login
from django.contrib.auth.password_validation import validate_password
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac

from accounts import members, scope
from accounts.models import Member
from agentstate.web.forms import Form


class Backend(AuthenticationBackend):
    def get_user(self, user_id: int) -> Member | None:
        with scope.everywhere():  # The session says who it is, and only they say where.
            return Member.objects.filter(pk=user_id, is_active=True).first()


class Adapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """The page that follows shows well enough that it worked."""


def sign_in(request: HttpRequest) -> Any:
    with scope.everywhere():
        return allauth.login(request)


sign_out = allauth.logout


class NewPassword(forms.CharField):
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})
    default_validators = [validate_password]

    def __init__(self, **options: Any) -> None:
        super().__init__(strip=False, help_text="At least 10 characters.", **options)


class FirstAdminForm(Form):
    name = forms.CharField(max_length=150, widget=forms.TextInput({"autocomplete": "username"}))
    password = NewPassword()


def first_admin_path() -> str:
    return reverse("first_admin", args=[_first_admin_token()])


def first_admin(request: HttpRequest, token: str) -> HttpResponse:
    if members.has_admin() or not constant_time_compare(token, _first_admin_token()):
        raise Http404

    def create(name: str, password: str) -> None:
        admin = members.add_first_admin(name, password=password)
        with scope.of_member(admin):
            login(request, admin, backend="agentstate.web.sign_in.Backend")

    form = FirstAdminForm.of(request)
    if form.submit(create):
        return redirect("members")
    return render(request, "account/first_admin.html", {"form": form}, status=form.status)


def _first_admin_token() -> str:
    return salted_hmac("agentstate.first-admin", "", algorithm="sha256").hexdigest()[:40]
