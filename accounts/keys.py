"""API keys. Only a digest is stored; a key is random enough to need no slow hash."""

import hashlib
import secrets

from django.db import transaction

from accounts import scope
from accounts.clock import Now
from accounts.errors import NotAllowed
from accounts.members import announce
from accounts.models import ApiKey, Member


@transaction.atomic
def create_key(owner: Member, *, label: str, by: Member | None) -> str:
    if by and by != owner:
        raise NotAllowed("You can make keys only for yourself.")
    secret = f"as_{secrets.token_urlsafe(32)}"
    key = owner.keys.create(
        organisation_id=owner.organisation_id, label=label, prefix=secret[:9], digest=_hash(secret)
    )
    announce("key.created", owner.organisation_id, by=by, user=owner, label=label, key=key.prefix)
    return secret


@transaction.atomic
def revoke_key(key: ApiKey, *, by: Member) -> None:
    if key.owner != by:
        by.require_admin()
    if ApiKey.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=Now()):
        announce("key.revoked", key.organisation_id, by=by, user=key.owner, key=key.prefix)


def holder_of(secret: str) -> Member | None:
    with scope.everywhere():
        return Member.objects.filter(
            keys__digest=_hash(secret), keys__revoked_at=None, is_active=True
        ).first()


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
