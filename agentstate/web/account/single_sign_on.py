"""Sign-in by OpenID Connect. The provider's groups give the role, at every sign-in."""

import re
import secrets
from typing import Any

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from django.conf import settings
from django.http import HttpRequest
from django.shortcuts import render

from agentstate.accounts import members
from agentstate.accounts.models import Member, Role
from agentstate.core.refusals import NotAllowed, Refused


class Adapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> None:
        told = sociallogin.account.extra_data
        claims = told.get("id_token", {}) | told.get("userinfo", {})
        try:
            if sociallogin.is_existing:
                _update(sociallogin.user, _role(claims))
            else:  # Never an existing member with the same name or address: that is no proof.
                sociallogin.user = sociallogin.account.user = _added(claims, _role(claims))
                sociallogin.account.save()
        except Refused as refusal:
            raise _refused(request, str(refusal)) from refusal

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        raise _refused(request, "The identity provider did not confirm who you are. Try again.")


def _role(claims: dict[str, Any]) -> str | None:
    named = claims.get(settings.AGENTSTATE_OIDC_GROUPS_CLAIM) or []
    groups = {"*", *map(str, named if isinstance(named, list) else [named])}
    held = {role for role, group in settings.AGENTSTATE_OIDC_ROLES if group in groups}
    return next((role for role in reversed(Role.values) if role in held), None)


def _update(member: Member, role: str | None) -> None:
    if member.is_active:
        members.set_role(member, role or Role.USER)  # Their keys lose the old role too.
    _require(role if member.is_active else None)


def _added(claims: dict[str, Any], role: str | None) -> Member:
    email = str(claims.get("email") or "")
    wanted = str(claims.get("preferred_username") or email.partition("@")[0] or claims["sub"])
    name = re.sub(r"[^\w.+-]", "-", wanted)[:100]
    if Member.objects.filter(username__iexact=name).exists():
        name = f"{name}-{secrets.token_hex(3)}"
    organisation = members.ensure_organisation(settings.AGENTSTATE_OIDC_ORGANISATION)
    return members.add_member(organisation, name, role=_require(role), password=None, email=email)


def _require(role: str | None) -> str:
    if role is None:
        raise NotAllowed("Your account has no access here. Ask an admin for it.")
    return role


def _refused(request: HttpRequest, sentence: str) -> ImmediateHttpResponse:
    context = {"title": "You are not signed in", "sentence": sentence}
    return ImmediateHttpResponse(render(request, "error.html", context, status=403))
