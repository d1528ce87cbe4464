"""API keys. Only a digest is stored; a key is random enough to need no slow hash."""

import hashlib
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction

from agentstate.accounts.members import announce
from agentstate.accounts.models import ApiKey, KeyScope, Member, Role
from agentstate.core import clock, prepared
from agentstate.core.refusals import Invalid, NotAllowed

_MEMBER = ["id", "username", "is_active", "organisation_id", "role", "legal_hold", "memory_paused"]
PERSONAL = [KeyScope.CONVERSATIONS, KeyScope.MEMORY, KeyScope.APPROVALS]  # An end user's scopes.


@dataclass(frozen=True)
class Access:
    """The member that an API key acts as, and what the key may do."""

    member: Member
    scopes: frozenset[str]
    max_requests: int | None

    def require(self, scope: str) -> None:
        if scope not in self.scopes:
            raise NotAllowed(f"This API key lacks the scope {scope}.")


@transaction.atomic
def create_key(
    owner: Member,
    *,
    label: str,
    by: Member | None,
    scopes: Collection[str] = tuple(KeyScope.values),
    lifetime: timedelta | None = None,
    is_service: bool = False,
) -> str:
    if by and by != owner:
        raise NotAllowed("You can make keys only for yourself.")
    if is_service and not owner.is_admin:
        raise NotAllowed("Only an admin can have a service key.")
    if not scopes or not {*scopes} <= {*KeyScope.values}:
        raise Invalid(f"Choose scopes among {', '.join(KeyScope.values)}.", field="scopes")
    secret = f"as_{secrets.token_urlsafe(32)}"
    terms = {"label": label, "scopes": sorted(scopes), "is_service": is_service}
    key = owner.keys.create(
        organisation_id=owner.organisation_id,
        prefix=secret[:9],
        digest=_hash(secret),
        expires_at=clock.now() + lifetime if lifetime else None,
        **terms,
    )
    announce("key.created", owner.organisation_id, by=by, user=owner, key=key.prefix, **terms)
    return secret


@transaction.atomic
def revoke_key(key: ApiKey, *, by: Member) -> None:
    if key.owner != by:
        by.require_admin()
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=clock.Now()):
        announce("key.revoked", key.organisation_id, by=by, user=key.owner, key=key.prefix)


def access_of(secret: str, user: str = "") -> Access | None:
    """What a key may do, or None. A service key acts for `user`, with an end user's rights."""
    row = prepared.call("key_holder", _hash(secret), user.replace("\0", " "))
    if row is None:
        return None
    *columns, scopes, is_service, max_requests = row
    if user and not is_service:
        raise NotAllowed("Only a service key can act for another member.")
    if columns[0] is None:
        raise NotAllowed(f"This organisation has no member called {user}.")
    member = Member.from_db("default", _MEMBER, columns)
    scopes = frozenset(scopes).intersection(PERSONAL) if user else frozenset(scopes)
    if KeyScope.ADMIN not in scopes and member.is_admin:
        member.role = Role.REVIEWER  # For this request.
    return Access(member, scopes, max_requests)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
