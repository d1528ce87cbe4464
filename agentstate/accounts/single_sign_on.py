"""Members who come from an identity provider. Its groups give their role, at every sign-in."""

import re
import secrets
from typing import Any

from django.conf import settings

from agentstate.accounts import members
from agentstate.accounts.models import Member, Role
from agentstate.core.refusals import NotAllowed


def update(member: Member, claims: dict[str, Any]) -> None:
    role = _role(claims) if member.is_active else None
    if member.is_active:
        members.set_role(member, role or Role.USER)  # Their keys lose the old role too.
    _require(role)


def add(claims: dict[str, Any]) -> Member:
    """Create a member. An existing one is never reused: a name or an email proves no identity."""
    role = _require(_role(claims))
    email = str(claims.get("email") or "")
    wanted = str(claims.get("preferred_username") or email.partition("@")[0] or claims["sub"])
    name = re.sub(r"[^\w.+-]", "-", wanted)[:100]
    if Member.objects.filter(username__iexact=name).exists():
        name = f"{name}-{secrets.token_hex(3)}"
    organisation = members.ensure_organisation(settings.AGENTSTATE_OIDC_ORGANISATION)
    return members.add_member(organisation, name, role=role, password=None, email=email)


def _require(role: str | None) -> str:
    if role is None:
        raise NotAllowed("Your account has no access here. Ask an admin for it.")
    return role


def _role(claims: dict[str, Any]) -> str | None:
    named = claims.get(settings.AGENTSTATE_OIDC_GROUPS_CLAIM) or []
    groups = {"*", *map(str, named if isinstance(named, list) else [named])}
    held = {role for role, group in settings.AGENTSTATE_OIDC_ROLES if group in groups}
    return next((role for role in reversed(Role.values) if role in held), None)
