"""Members who come from an identity provider. Its groups give their role, at every sign-in."""

from typing import Any

from django.conf import settings

from agentstate.accounts import directory, members
from agentstate.accounts.models import Member, Role
from agentstate.core.refusals import NotAllowed


def member_for(claims: dict[str, Any], known: Member | None) -> Member:
    """The member who signs in. `known` is the one who has signed in with this identity before."""
    is_settled = known and not directory.was_deleted(known)
    provisioned = None if is_settled else directory.provisioned_for(claims)
    if member := provisioned or known:
        _update(member, claims)
        return member
    return _add(claims)


def _update(member: Member, claims: dict[str, Any]) -> None:
    role = _role(claims) if member.is_active else None
    if member.is_active:
        members.set_role(member, role or Role.USER)  # Their keys lose the old role too.
    _require(role)


def _add(claims: dict[str, Any]) -> Member:
    """Create a member. No other is reused: a name or an email proves no identity."""
    role = _require(_role(claims))
    email = str(claims.get("email") or "")
    wanted = str(claims.get("preferred_username") or email.partition("@")[0] or claims["sub"])
    name = members.free_name(wanted)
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
