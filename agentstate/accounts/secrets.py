"""Secrets for tools: an organisation's, and each member's own. None is ever shown again."""

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.accounts.members import announce
from agentstate.accounts.models import Member, Secret, require_admin_or_operator, validate_name
from agentstate.core import clock, database, encryption, exact, redaction
from agentstate.core.refusals import Conflict, Invalid, NotAllowed

MIN_LENGTH = 4  # A shorter one would be masked all over ordinary text.
MAX_LENGTH = 65_536
MAX_COUNT = 200  # For an organisation, and for each member.

_WITHIN_REACH = """
SELECT * FROM accounts_secret
WHERE organisation_id = %s AND (owner_id = %s OR owner_id IS NULL) AND name = coalesce(%s, name)
ORDER BY owner_id NULLS LAST
"""


class NoSuchSecret(Invalid, LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"There is no secret called {name}. Set your own under Account, or ask an admin."
        )


def listed(organisation_id: int, owner: Member | None) -> QuerySet[Secret]:
    return Secret.objects.filter(organisation=organisation_id, owner=owner)


def store(
    organisation_id: int, name: str, value: str, *, owner: Member | None, by: Member | None
) -> None:
    """Set or replace a secret of `owner`, or with None, of the organisation."""
    _require_right(owner, by)
    _check(name, value := value.strip())  # Pasted and piped values come with line breaks.
    if owner and not owner.is_active:
        raise Conflict(f"{owner} has been removed.")
    with scope.of_organisation(organisation_id):
        if listed(organisation_id, owner).exclude(name=name).count() >= MAX_COUNT:
            raise Conflict(f"There are {MAX_COUNT} secrets already. Remove one first.")
        stored = {"value": encryption.encrypt(value), "set_at": clock.now()}
        Secret.objects.update_or_create(
            organisation_id=organisation_id, owner=owner, name=name, defaults=stored
        )
        announce("secret.set", organisation_id, by=by, user=owner, name=name)


def remove(organisation_id: int, name: str, *, owner: Member | None, by: Member | None) -> None:
    _require_right(owner, by)
    with scope.of_organisation(organisation_id):
        if not listed(organisation_id, owner).filter(name=exact.clean(name)).delete()[0]:
            raise Invalid(f"There is no secret called {name}.")
        announce("secret.removed", organisation_id, by=by, user=owner, name=name)


def within_reach(member: Member, name: str | None = None) -> list[Secret]:
    """The member's own secrets, then their organisation's. Needs the organisation's scope."""
    return database.fetch_objects(Secret, _WITHIN_REACH, [member.organisation_id, member.pk, name])


def value_for(member: Member, name: str) -> str:
    with scope.of_organisation(member.organisation_id):
        found = within_reach(member, str(exact.clean(name)))
    if not found:
        raise NoSuchSecret(name)
    return value_of(found[0])


def value_of(secret: Secret) -> str:
    value: str = encryption.decrypt(secret.value)
    redaction.keep_out_of_logs(value, label(secret.name))
    return value


def label(name: str) -> str:
    return f"[secret {name}]"


def _require_right(owner: Member | None, by: Member | None) -> None:
    if owner is None:
        require_admin_or_operator(by)
    elif by and by != owner:
        raise NotAllowed("Only its owner can change a member's secret.")


def _check(name: str, value: str) -> None:
    try:
        validate_name(name)
    except ValidationError as error:
        raise Invalid(f"That is no name for a secret. {error.messages[0]}", field="name") from error
    if not MIN_LENGTH <= len(value) <= MAX_LENGTH:
        raise Invalid(f"A secret has {MIN_LENGTH} to {MAX_LENGTH:,} characters.", field="value")
