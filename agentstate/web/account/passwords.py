import threading

from allauth.core import ratelimit
from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from agentstate.accounts import passwords, scope
from agentstate.web.common.forms import Form, NewPassword
from agentstate.web.common.pages import error_page, render


class AddressForm(Form):
    email = forms.EmailField()


class PasswordForm(Form):
    password = NewPassword(label="New password")


@require_http_methods(["GET", "POST"])
def forgotten(request: HttpRequest) -> HttpResponse:
    form = AddressForm.of(request)
    if form.is_valid():
        email = form.cleaned_data["email"]
        with scope.everywhere():
            limited = ratelimit.consume_or_429(request, action="reset_password", key=email.lower())
        if limited:
            return HttpResponse(limited.content, status=429)
        for member, link in passwords.links_by_address(email):
            # In the background, or the wait would tell who is a member.
            threading.Thread(target=passwords.mail_link, args=[member, link]).start()
        return redirect(f"{request.path}?sent")  # A reload would make a link that voids this one.
    has_mail, is_sent = bool(settings.EMAIL_HOST), "sent" in request.GET
    return render(request, "account/forgotten.html", form=form, is_sent=is_sent, has_mail=has_mail)


@never_cache
@require_http_methods(["GET", "POST"])
def choose(request: HttpRequest, token: str) -> HttpResponse:
    if not (member := passwords.member_with(token)):
        sentence = (
            "It has been used, a newer one has been made, or it is more than three days old. "
            "Use the newest, or ask for another."
        )
        return error_page(request, 404, "This link no longer works", sentence)
    form = PasswordForm.of(request)
    if form.submit(lambda password: passwords.set_password(token, password)):
        return redirect(f"{reverse('account_login')}?ready")
    return render(request, "account/password.html", form=form, member=member)
