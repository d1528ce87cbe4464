"""Members whom an identity provider provisions, and how their sign-ins are recognised."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db.models import Q, QuerySet

from agentstate.accounts import members, scope
from agentstate.accounts.models import DirectoryEntry, Member, Role
from agentstate.core import clock
from agentstate.core.refusals import Conflict

ID_PREFIX = "member-"  # So that an employee's number is never taken for an id of ours.
_ID_CLAIMS = ["sub", "oid"]  # Entra's `sub` differs for each application, and its `oid` does not.


class NameTaken(Conflict):
    pass


@dataclass(frozen=True)
class Profile:
    """A person, as the provider describes them."""

    user_name: str
    external_id: str
    email: str
    manager_reference: str
    is_active: bool | None  # None leaves it as it is.
    attributes: dict[str, Any]


def listed() -> QuerySet[Member]:
    """The members that the provider sees. Those whom it did not add are among them."""
    ours = Member.objects.filter(erased=False, external_id="").select_related("directory_entry")
    return ours.exclude(directory_entry__is_deleted=True).order_by("pk")


def id_of(member_id: int) -> str:
    return f"{ID_PREFIX}{member_id}"


def row_id(public_id: str, prefix: str = ID_PREFIX) -> int:
    """The key behind an id of ours. For any other text it is 0, which no row has."""
    digits = public_id.removeprefix(prefix)
    is_ours = digits != public_id and digits.isascii() and digits.isdigit() and len(digits) < 16
    return int(digits) if is_ours else 0


def entry_of(member: Member) -> DirectoryEntry | None:
    return getattr(member, "directory_entry", None)


def add(profile: Profile, *, by: Member) -> Member:
    """Provision a person. If they are a member already, the provider takes that member over."""
    _require_free(profile.user_name)
    member = _existing(profile) or members.add_member(
        by.organisation, members.free_name(profile.user_name), role=Role.USER, password=None, by=by
    )
    update(member, profile, by=by)
    return member


def update(member: Member, profile: Profile, *, by: Member) -> None:
    by.require_admin()
    _require_free(profile.user_name, but=member)
    entry = entry_of(member) or DirectoryEntry(member=member, organisation=by.organisation)
    entry.user_name, entry.external_id = profile.user_name, profile.external_id
    entry.attributes, entry.changed_at = profile.attributes, clock.now()
    members.set_email(member, profile.email, by=by)
    if profile.is_active is not None:
        _set_active(entry, profile.is_active, by)
    if profile.manager_reference != entry.manager_reference:  # Or an admin's choice stays.
        entry.manager_reference = profile.manager_reference
        _follow_manager_reference(entry, by)
    entry.save()
    names = [profile.user_name, profile.external_id, profile.email]
    for waiting in _entries_of_reports(names).filter(member__manager=None):
        _follow_manager_reference(waiting, by)


def delete(member: Member, *, by: Member) -> None:
    """Remove the member, and hide them from the provider. What they wrote stays."""
    by.require_admin()
    if member.is_active:
        members.remove(member, by=by)
    member.groups.clear()
    entry = entry_of(member) or DirectoryEntry(
        member=member, organisation=by.organisation, user_name=member.username
    )
    entry.is_deleted, entry.attributes = True, {}
    entry.save()


def erase(member: Member) -> None:
    DirectoryEntry.objects.filter(member=member).delete()
    DirectoryEntry.objects.filter(member__manager=member).update(manager_reference="")
    member.reports.update(manager=None)


def was_deleted(member: Member) -> bool:
    return DirectoryEntry.objects.filter(member=member, is_deleted=True).exists()


def provisioned_for(claims: dict[str, Any]) -> Member | None:
    """The provisioned member whom a first sign-in is for. It may be one who has been removed."""
    ids = [str(claims[name]) for name in _ID_CLAIMS if claims.get(name)]
    same = Q(external_id__in=ids) | Q(user_name__iexact=str(claims.get("preferred_username", "")))
    if claims.get("email_verified") is True:
        same |= Q(user_name__iexact=str(claims.get("email", "")))
    with scope.everywhere():
        unclaimed = DirectoryEntry.objects.filter(
            Q(member__socialaccount=None) | Q(is_deleted=True),
            organisation__name=settings.AGENTSTATE_OIDC_ORGANISATION,
        )
        entry = unclaimed.filter(same).select_related("member").order_by("is_deleted", "pk").first()
    return entry.member if entry else None


def _existing(profile: Profile) -> Member | None:
    """The one member who is this person: by their single sign-on, or an address set by an admin."""
    same = Q()
    for source in ("id_token", "userinfo"):
        claim = f"socialaccount__extra_data__{source}__"
        same |= Q(**{f"{claim}preferred_username__iexact": profile.user_name})
        same |= Q(**{f"{claim}email__iexact": profile.user_name, f"{claim}email_verified": True})
        for name in _ID_CLAIMS if profile.external_id else []:
            same |= Q(**{f"{claim}{name}": profile.external_id})
    unmanaged = listed().filter(directory_entry=None, is_active=True)
    by_address = unmanaged.filter(socialaccount=None, email__iexact=profile.email).exclude(email="")
    found = [*unmanaged.filter(same).distinct()[:2]] or [*by_address[:2]]
    if len(found) > 1:
        raise Conflict(
            f"{profile.user_name} could be the member {found[0]} or the member {found[1]}. "
            "Remove one of them, or change their email address."
        )
    return found[0] if found else None


def _require_free(user_name: str, but: Member | None = None) -> None:
    has_name = Q(directory_entry__user_name__iexact=user_name)
    has_name |= Q(directory_entry=None, username__iexact=user_name)
    if listed().filter(has_name).exclude(pk=but.pk if but else 0).exists():
        raise NameTaken(f"There is a user called {user_name} already.")


def _set_active(entry: DirectoryEntry, is_active: bool, by: Member) -> None:
    member = entry.member
    if member.is_active and not is_active:
        # A provider does not send the groups again when it reactivates someone.
        groups = [*member.groups.filter(group__follows_role=False)]
        members.remove(member, by=by)
        member.groups.set(groups)
    elif is_active and not member.is_active:
        if not entry.is_suspended:  # A routine update must not undo an admin's decision.
            raise Conflict(
                f"An admin has removed {member}. To let them in again, deactivate them in the "
                "identity provider, and then activate them."
            )
        members.restore(member, by=by)
    entry.is_suspended = not is_active


def _follow_manager_reference(entry: DirectoryEntry, by: Member) -> None:
    """Entra sends our id for the manager. Okta sends whatever its profile has."""
    found: list[Member] = []
    if reference := entry.manager_reference:
        names = Q(pk=row_id(reference)) | Q(directory_entry__external_id=reference)
        names |= Q(directory_entry__user_name__iexact=reference)
        names |= Q(directory_entry__isnull=False, email__iexact=reference)
        found = [*listed().filter(names).exclude(pk=entry.member_id)[:2]]
    members.set_manager(entry.member, found[0] if len(found) == 1 else None, by=by)


def _entries_of_reports(names: list[str]) -> QuerySet[DirectoryEntry]:
    named = (Q(manager_reference__iexact=name) for name in names if name)
    return DirectoryEntry.objects.filter(Q(*named, _connector=Q.OR), is_deleted=False)
