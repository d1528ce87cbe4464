"""Sign-in by OpenID Connect, through django-allauth."""

from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from django.http import HttpRequest

from agentstate.accounts import single_sign_on
from agentstate.core.refusals import Refused
from agentstate.web.common.pages import error_page


class Adapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        told = sociallogin.account.extra_data
        claims = told.get("id_token", {}) | told.get("userinfo", {})
        known = sociallogin.user if sociallogin.is_existing else None
        try:
            member = single_sign_on.member_for(claims, known)
        except Refused as refusal:
            raise _refused(request, str(refusal)) from refusal
        if member != known:
            sociallogin.user = sociallogin.account.user = member
            sociallogin.account.save()

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        raise _refused(request, "The identity provider did not confirm who you are. Try again.")


def _refused(request: HttpRequest, sentence: str) -> ImmediateHttpResponse:
    return ImmediateHttpResponse(error_page(request, 403, "You are not signed in", sentence))
